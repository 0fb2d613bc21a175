"""`screen`, with ASE's EMT as the engine."""

import csv

import ase.io
import numpy as np
import pytest
from ase.build import fcc111
from ase.calculators.emt import EMT as Emt

from ocdata.campaign.folder import Campaign
from ocdata.campaign.plan import Plan
from ocdata.dataset.export import export_lmdb
from ocdata.dataset.reader import open_dataset
from ocdata.errors import OcdataError
from ocdata.frames import Frames, fixed_mask, make_atoms
from ocdata.screening.minima import final_site, is_same_minimum
from ocdata.screening.pairs import batch_forces, find_minima
from ocdata.screening.screen import screen
from ocdata.screening.search import SearchSettings, candidates, search
from ocdata.structures.bulks import shipped_bulks
from ocdata.structures.molecules import get_adsorbate
from ocdata.structures.own_slabs import prepare_slab
from tests.support.campaigns import EMT, run_here, small_system
from tests.support.cli import ocdata, ocdata_json, refusal

OTHER = "tests.support.calculators:Troubled"


def doped_slab():
    slab = fcc111("Cu", (3, 3, 2), vacuum=8, periodic=True)
    slab.info, slab.numbers[[10, 14]] = {}, [28, 79]
    slab.set_tags(0)
    return slab


def unlabelled(atoms):
    return Frames.of(atoms, [atoms.positions], [0.0], [0 * atoms.positions])


@pytest.fixture(scope="module")
def screened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screen")
    ase.io.write(folder / "doped.cif", doped_slab())
    options = {
        "slabs": [folder / "doped.cif"],
        "campaign": folder / "c",
        "engine": EMT,
        "random": 4,
        "top": 2,
    }
    return options, screen(["*O"], **options)


def test_the_search_finds_the_exhaustive_minimum_with_fewer_calls():
    settings = SearchSettings(random=6)
    systems = candidates(prepare_slab(doped_slab()), get_adsorbate("*N"), settings)
    quick = search(systems, batch_forces(Emt()), None, settings)
    full = search(systems, batch_forces(Emt()), None, SearchSettings(thorough=True))
    assert quick.minima[0].promise == pytest.approx(full.minima[0].promise, abs=0.02)
    assert quick.force_calls < 0.7 * full.force_calls
    assert len(quick.minima) + quick.dropped.total() == quick.placements == len(systems)


def test_the_table_holds_true_adsorption_energies_in_order(screened):
    options, found = screened
    store = Campaign.open(options["campaign"]).choose_level()
    energy = {key.partition(".")[0]: summary.energy for key, summary in store.survey().summaries.items()}
    (slab,) = [value for key, value in energy.items() if key.startswith("slab-")]
    structures = ase.io.read(found.folder / "minima.extxyz", ":")
    with (found.folder / "minima.csv").open() as stream:
        listed = [float(row["adsorption_energy"]) for row in csv.DictReader(stream)]
    assert listed == sorted(listed) and len(listed) == len(found.minima) > 1
    for atoms, value in zip(structures, listed, strict=True):
        atoms.calc = Emt()
        expected = atoms.get_potential_energy() - slab - (energy["gas-H2O"] - energy["gas-H2"])
        assert value == pytest.approx(expected, abs=1e-5)
        assert np.linalg.norm(atoms.get_forces(), axis=1).max() < 0.03
    assert len(list(found.folder.glob("*.png"))) == 2


def test_minima_are_ordinary_results_and_leave_nothing_to_run(screened, tmp_path):
    options, found = screened
    assert Plan(Campaign.open(options["campaign"]), EMT).unfinished() == {}
    export = export_lmdb(options["campaign"], tmp_path / "out", level="emt")
    labels = [sample.energy for split in (export.path / "is2re").iterdir() for sample in open_dataset(split)]
    assert sorted(labels) == pytest.approx([minimum.adsorption_energy for minimum in found.minima], abs=1e-5)


def test_a_repeated_screen_searches_nothing_again(screened, monkeypatch):
    options, found = screened
    monkeypatch.setattr("ocdata.screening.screen.search_pair", lambda work: pytest.fail("searched again"))
    assert screen(["*O"], **options).minima == found.minima


def test_single_points_confirm_only_the_top(screened):
    options, _ = screened
    checked = screen(["*O"], **options, verify=OTHER, verify_by="single_point").minima
    assert [m.verified_energy for m in checked[:2]] == pytest.approx(
        [m.adsorption_energy for m in checked[:2]]
    )
    assert {minimum.verified_energy for minimum in checked[2:]} == {None}


def test_queued_relaxations_fill_in_the_table_later(tmp_path):
    command = ["screen", "-C", tmp_path, "--bulk", "mp-30", "--miller", "1,0,0", "--adsorbate", "*O"]
    command += ["--engine", EMT, "--random", 0, "--top", 1, "--verify", OTHER, "--queue"]
    assert ocdata_json(*command)["queued"] == len(list((tmp_path / "fireworks").iterdir())) == 1 + 1 + 4
    plan = run_here(Campaign.open(tmp_path), OTHER)
    best = ocdata_json(*command)["minima"][0]
    assert best["site"] == "O on Cu-Cu-Cu-Cu"
    assert best["verified_energy"] == pytest.approx(best["adsorption_energy"], abs=1e-6)
    assert "Cu mp-30 (1 0 0)" in ocdata(*command).stdout
    (split,) = (export_lmdb(tmp_path, level=plan.level.id).path / "is2re").iterdir()
    assert open_dataset(split)[0].energy == pytest.approx(best["verified_energy"], abs=1e-5)


def test_a_molecule_that_falls_apart_is_dropped():
    class Splitting(Emt):
        def calculate(self, atoms, *args):
            super().calculate(atoms, *args)
            bond = atoms.positions[-1] - atoms.positions[-2]
            self.results["forces"][:-2] = 0
            self.results["forces"][-2:] = np.array([-bond, bond]) / np.linalg.norm(bond)
            self.results["energy"] = -np.linalg.norm(bond)

    settings = SearchSettings(random=0, max_steps=20)
    systems = candidates(prepare_slab(doped_slab()), get_adsorbate("*CO"), settings)[:2]
    found = search(systems, batch_forces(Splitting()), None, settings)
    assert (found.minima, found.dropped) == ([], {"dissociated": 2})


def test_equal_minima_are_recognised_under_symmetry_but_fcc_is_not_hcp():
    fcc, hcp = small_system(site="fcc").atoms, small_system(site="hcp").atoms
    positions = fcc.positions.copy()
    positions[-1] += fcc.cell[0] / 2
    elsewhere = make_atoms(fcc.numbers, positions, fcc.cell, fcc.get_tags(), fcc.get_tags() == 0)
    assert is_same_minimum(unlabelled(fcc), unlabelled(elsewhere))
    assert not is_same_minimum(unlabelled(fcc), unlabelled(hcp))
    assert final_site(unlabelled(small_system(site="ontop").atoms)) == "O on Cu"


def test_find_minima_works_on_plain_atoms_and_refuses_a_model_without_energies():
    slab = fcc111("Pt", (3, 3, 2), vacuum=8, periodic=True)
    best = find_minima(slab, "*O", Emt(), SearchSettings(random=0))[0]
    assert best.info["site"] in ("O on Pt-Pt-Pt (fcc)", "O on Pt-Pt-Pt (hcp)")
    calculator = Emt()
    calculator.energy_kind = "none"
    with pytest.raises(OcdataError, match="cannot rank"):
        find_minima(slab, "*O", calculator)


def test_bad_requests_are_refused_before_anything_is_written(tmp_path):
    base = ["screen", "-C", tmp_path / "c", "--adsorbate", "*O"]
    assert "--bulk or a --slab" in refusal(*base)
    assert "--verify vasp" in refusal(*base, "--bulk", "mp-30", "--engine", "vasp")
    assert "needs --verify" in refusal(*base, "--bulk", "mp-30", "--queue")
    assert not (tmp_path / "c").exists()


def test_other_files_in_the_output_folder_are_kept(screened, tmp_path):
    options, _ = screened
    screen("*O", **options, output=tmp_path)
    (tmp_path / "plot.py").write_text("mine")
    screen("*O", **options, output=tmp_path)
    assert (tmp_path / "plot.py").read_text() == "mine"
    (tmp_path / "minima.csv").write_text("my own table")
    with pytest.raises(OcdataError, match="left alone"):
        screen("*O", **options, output=tmp_path)


def test_sites_are_named_by_their_shortest_bonds_and_what_lies_under_them():
    for site in ("fcc", "hcp"):
        assert final_site(unlabelled(small_system(site=site).atoms)) == f"O on Cu-Cu-Cu ({site})"
    leaning = small_system(element="S", site="bridge").atoms
    leaning.positions[-1] += [0, 0.03, 0.3]
    bonds = np.sort(leaning.get_distances(-1, range(12), mic=True))
    assert bonds[2] < 1.25 * (1.05 + 1.32)  # by covalent radii alone it would be a hollow
    assert final_site(unlabelled(leaning)) == "S on Cu-Cu"


def test_screen_says_what_it_did_to_a_slab_and_can_leave_it_all_free(tmp_path):
    ase.io.write(tmp_path / "thin.vasp", fcc111("Cu", (1, 1, 2), vacuum=8, periodic=True))
    options = {"slabs": [tmp_path / "thin.vasp"], "engine": EMT, "random": 0, "top": 1, "jobs": 1}
    found = screen("*H", campaign=tmp_path / "a", **options)
    assert "thin.vasp: tiled 4×4" in found.notes[0] and "the lower 1 of 2 are fixed" in found.notes[0]
    found = screen("*H", campaign=tmp_path / "b", settings={"sampling": {"surface_depth": 100}}, **options)
    assert "fixed" not in found.notes[0]
    assert not fixed_mask(ase.io.read(found.folder / "minima.extxyz")).any()
    assert found.minima[0].slab_energy is not None


def test_find_minima_explains_its_mistakes(tmp_path):
    ase.io.write(tmp_path / "POSCAR", doped_slab())
    with pytest.raises(OcdataError, match="make_adsorbate"):
        find_minima(tmp_path / "POSCAR", ase.Atoms("O"), Emt())
    with pytest.raises(OcdataError, match="takes an ASE calculator"):
        find_minima(doped_slab(), "*O", "chgnet")
    with pytest.raises(OcdataError, match=r"No placement.*not converged"):
        find_minima(tmp_path / "POSCAR", "*O", Emt(), SearchSettings(random=0, max_steps=1))
    with pytest.raises(OcdataError, match="save them or use find_minima"):
        screen("*O", slabs=[doped_slab()], campaign=tmp_path / "c")


def test_too_many_pairs_are_refused_before_any_slab_is_built(tmp_path, monkeypatch):
    built = []
    monkeypatch.setattr("ocdata.structures.population.build_slab", lambda *given: built.append(given))
    with pytest.raises(OcdataError, match="over 100,000 pairs"):
        screen("*O", bulks=shipped_bulks().ids[::4], campaign=tmp_path / "c", engine=EMT)
    assert not built
    assert not (tmp_path / "c").exists()
