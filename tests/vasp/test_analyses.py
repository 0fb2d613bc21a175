"""The readers of Bader and LOBSTER output, on files from the real programs."""

import shutil

import ase.io
import numpy as np
import pytest
from pymatgen.core import Structure
from pymatgen.electronic_structure.core import Spin
from pymatgen.io.lobster import Doscar

from ocdata.engines.bader import read_acf
from ocdata.engines.vasp import lobster_files
from ocdata.engines.vasp.lobster import bond_translations
from ocdata.errors import CalculationError


@pytest.mark.parametrize(
    ("name", "count", "first", "total"),
    [
        ("H_Cu111", 3, 29.053082, 59.0003),
        ("H_Al111", 3, 12.899612, 26.9998),
        ("elec_cube", 9, 13.106706, 89.2105),
    ],
)
def test_bader_tables(real, name, count, first, total):
    electrons, volumes = read_acf(real / "bader" / f"ACF.{name}.dat")
    assert (len(electrons), len(volumes), electrons[0]) == (count, count, first)
    assert electrons.sum() == pytest.approx(total, abs=1e-3)


def test_lobster_5(real):
    folder = real / "lobster_v51"
    bonds, cohp = (
        lobster_files.read_bonds(folder / "ICOHPLIST.lobster"),
        lobster_files.read_cohp(folder / "COHPCAR.lobster"),
    )
    assert bonds["icohp"].shape == (24, 1) and (bonds["bond_lengths"][0], bonds["icohp"][0, 0]) == (
        2.84731,
        -0.56501,
    )
    assert cohp["cohp"].shape == (24, 1, 11)
    charges = lobster_files.read_charges(folder / "CHARGE.lobster")
    assert charges["mulliken_charges"].tolist() == [0.78] * 4 + [-0.78] * 4
    assert charges["loewdin_charges"].tolist() == [0.67] * 4 + [-0.67] * 4
    assert lobster_files.read_spilling(folder / "lobsterout") == pytest.approx([0.003])


@pytest.mark.filterwarnings("ignore")
def test_cohp_curves_agree_with_pymatgen(real):
    from pymatgen.io.lobster import Cohpcar

    path = real / "lobster_v51/COHPCAR.lobster"
    ours, theirs = lobster_files.read_cohp(path), Cohpcar(filename=path)
    np.testing.assert_allclose(ours["cohp_energies"], theirs.energies)
    for index, curves in enumerate(ours["cohp"]):
        np.testing.assert_allclose(curves, list(theirs.cohp_data[str(index + 1)]["COHP"].values()), atol=1e-6)


def test_lobster_4_with_spin(real):
    folder = real / "lobster_old"
    bonds = lobster_files.read_bonds(folder / "ICOHPLIST.lobster")
    assert bonds["icohp"].shape == (146, 2) and bonds["icohp"][0].tolist() == [-0.00013, -0.00013]
    assert bonds["bond_lengths"][0] == 5.77484
    assert lobster_files.read_charges(folder / "CHARGE.lobster")["mulliken_charges"].tolist() == [0.71, -0.71]
    assert lobster_files.read_spilling(folder / "lobsterout") == pytest.approx([0.0101, 0.0101])


def test_bonds_follow_atoms_out_of_the_cell(real):
    name = "lobster_v51"
    atoms, bonds = (
        ase.io.read(real / name / "CONTCAR"),
        lobster_files.read_bonds(real / name / "ICOHPLIST.lobster"),
    )
    np.testing.assert_array_equal(bond_translations(atoms, bonds), bonds["bond_translations"])
    first, second = bonds["bond_atoms"].T
    vectors = atoms.positions[second] + bonds["bond_translations"] @ atoms.cell - atoms.positions[first]
    atoms.positions += np.random.default_rng(0).integers(-2, 3, (len(atoms), 3)) @ atoms.cell
    moved = atoms.positions[second] + bond_translations(atoms, bonds) @ atoms.cell - atoms.positions[first]
    np.testing.assert_allclose(moved, vectors, atol=1e-8)
    with pytest.raises(CalculationError, match="not those of this structure"):
        bond_translations(ase.io.read(real / "lobster_old/CONTCAR"), bonds)


def test_bad_lobster_runs(real):
    assert lobster_files.read_spilling(real / "lobster_bad/lobsterout.largespilling") == pytest.approx(
        [0.0728] * 2
    )
    with pytest.raises(CalculationError, match="LOBSTER did not finish"):
        lobster_files.read_spilling(real / "lobster_bad/lobsterout.unfinished")


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("bader/ACF.elec_cube.dat", read_acf),
        ("lobster_v51/CHARGE.lobster", lobster_files.read_charges),
        ("lobster_v51/COHPCAR.lobster", lobster_files.read_cohp),
        ("lobster_v51/ICOHPLIST.lobster", lobster_files.read_bonds),
        ("lobster_v51/lobsterout", lobster_files.read_spilling),
        ("lobster_v51/COHPCAR.lobster", lobster_files.read_pdos),
    ],
)
def test_damage_gives_numbers_or_a_message(real, tmp_path, name, reader):
    path, random = shutil.copy(real / name, tmp_path / "damaged.lobster"), np.random.default_rng(0)
    content, refused = path.read_bytes(), 0
    for start in random.integers(len(content), size=60):
        path.write_bytes(content[:start] + [b"", random.bytes(9) + content[start + 9 :]][start % 2])
        try:
            reader(path)
        except CalculationError:
            refused += 1
    assert refused


def test_projected_states_of_two_spins_are_read_as_pymatgen_reads_them(tmp_path):
    """No real DOSCAR.lobster is at hand, so this one is made up, and another reader is the judge."""
    orbitals, rng = ["3s 4s 3p_y 3p_z 3p_x 3d_xy", "2s 2p_y 2p_z 2p_x"], np.random.default_rng(0)
    text = f"2 2 1 2\n1 1 1 1 0\n0\nCAR\n{'word ' * 17}0 eV\n"
    for names in ["", *orbitals]:
        text += " 5.0 -35.0 3 1.5 1.0" + (f"; Z= 8; {names} \n" if names else "\n")
        rows = [[energy, *rng.random(2 * len(names.split()) or 4)] for energy in (-35, -15, 5)]
        text += "".join(" ".join(f"{value:.5f}" for value in row) + "\n" for row in rows)
    (path := tmp_path / "DOSCAR.lobster").write_text(text)
    structure = Structure(4 * np.eye(3), ["Ti", "O"], [[0, 0, 0], [0.5, 0.5, 0.5]])
    expected = np.zeros((2, 4, 2, 3))
    for atom, curves in enumerate(Doscar(path, structure_file=None, structure=structure).pdos):
        for orbital, by_spin in curves.items():
            expected[atom, "spdf".index(orbital[1])] += [by_spin[Spin.up], by_spin[Spin.down]]
    np.testing.assert_allclose(lobster_files.read_pdos(path)["pdos"], expected, atol=1e-6)
