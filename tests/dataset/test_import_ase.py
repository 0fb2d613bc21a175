import gzip
import random

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixedPlane

from ocdata.campaign.folder import Campaign
from ocdata.dataset.export import export_lmdb
from ocdata.dataset.export_xyz import export_xyz
from ocdata.dataset.importing.composition import adsorbate_name
from ocdata.dataset.importing.importer import import_calculations
from ocdata.dataset.reader import open_dataset
from ocdata.errors import OcdataError
from ocdata.frames import Frames
from ocdata.structures.adsorbates import shipped_adsorbates
from tests.dataset.helpers import adslab, labelled, relaxation, rows_of, save, slab, tree
from tests.support.cli import ocdata, refusal

OUR_TAGS = [0] * 8 + [1] * 4 + [2]
REAL_ADSORBATES = {100: "*O", 110: "*CH3", 138: "*N2", 142: "*H", 151: "*OCH3", 169: "*CH2OH", 170: "*NO"}


@pytest.fixture(scope="module")
def oxygen():
    return relaxation(adslab())


@pytest.fixture
def bring(tmp_path):
    """Save calculations under these names, and import them."""

    def bring(level=None, **files):
        paths = [save(tmp_path / "files" / name.replace("_", "."), images) for name, images in files.items()]
        return import_calculations(paths, tmp_path / "campaign", level=level)

    bring.path = tmp_path / "campaign"
    return bring


def systems_of(path):
    return {system.info.source: system for system in Campaign.open(path).systems.select()}


def gas(name):
    return relaxation(molecule(name, vacuum=6, pbc=True))


def test_real_relaxations_come_back_unchanged(real, reference_data, tmp_path):
    export_xyz(real, tmp_path / "frames.extxyz", "frames")
    images, infos = ase.io.read(tmp_path / "frames.extxyz", ":"), list(real.systems.infos())
    names = {adsorbate.name: adsorbate.formula for adsorbate in shipped_adsorbates()}
    assert len(infos) == 20
    for info in infos:
        originals = ase.io.read(reference_data / "oc20_trajectories" / info.source, ":")
        ours = [atoms for atoms in images if atoms.info["source"] == info.source]
        organic = np.isin(originals[0].numbers, [1, 6, 7, 8])
        assert names[info.adsorbate] == originals[0][organic].get_chemical_formula()
        assert info.adsorbate == REAL_ADSORBATES.get(int(info.source[10:13]), info.adsorbate)
        for mine, theirs in zip(ours, originals, strict=True):
            assert mine.get_potential_energy() == theirs.get_potential_energy()
            assert (mine.calc.results["forces"] == theirs.calc.results["forces"]).all()
            assert (mine.positions == theirs.positions).all() and (mine.cell == theirs.cell).all()
            assert ((mine.get_tags() == 2) == organic).all()
            assert mine.constraints[0].index.tolist() == sorted(theirs.constraints[0].index)
    with pytest.raises(OcdataError, match=r"bare slab.*--energy total"):
        export_lmdb(real, tmp_path / "lmdb")
    manifest = export_lmdb(real, tmp_path / "lmdb", energy="total").manifest
    assert sum(manifest.counts["s2ef"].values()) + sum(manifest.left_out["s2ef"].values()) == len(images)
    assert (
        all(counts["val_id"] for counts in manifest.counts.values()) and manifest.level.gas_energies is None
    )


def test_vouching_for_a_level_checks_what_the_file_does_record(reference_data, tmp_path):
    path = reference_data / "oc20_trajectories/random1000163.traj"
    import_calculations([path], tmp_path / "a", level="vasp")
    assert Campaign.open(tmp_path / "a").choose_level().level.gas_energies["H"] == -3.477
    other = Campaign.prepare(tmp_path / "b", {"vasp": {"encut": 400}})
    assert "encut" in import_calculations([path], other, level="vasp").problems[str(path)]


def test_every_shipped_adsorbate_is_recognised_in_any_order():
    for adsorbate in shipped_adsorbates():
        atoms = slab().repeat((2, 2, 1))
        count = len(atoms)
        atoms += Atoms(
            adsorbate.numbers, np.add(adsorbate.positions, [0, 0, atoms.positions[:, 2].max() + 2])
        )
        atoms.set_tags([1] * count + [2] * len(adsorbate.numbers))
        atoms = atoms[np.random.default_rng(0).permutation(len(atoms))]
        atoms.wrap()
        assert adsorbate_name(Frames.of(atoms, [atoms.positions], [0], [atoms.positions])) == adsorbate.name


@pytest.mark.parametrize("order", ["together", "slab first", "slab last"])
def test_adslabs_meet_their_slab_and_molecules_whenever_those_come(bring, oxygen, order):
    bare = relaxation(slab()[::-1])
    on_relaxed = bare[-1].copy()
    add_adsorbate(on_relaxed, "H", 1.6, (0, 0))
    references = {"slab_traj": bare, "h2_traj": gas("H2"), "water_traj": gas("H2O")}
    adslabs = {"o_traj": oxygen, "h_traj": relaxation(on_relaxed), "pt_traj": relaxation(adslab(metal="Pt"))}
    steps = {
        "together": [references | adslabs],
        "slab first": [references, adslabs],
        "slab last": [adslabs, references],
    }
    for files in steps[order]:
        assert not bring(**files).problems
    last = {name: images[-1].get_potential_energy() for name, images in (references | adslabs).items()}
    rows = rows_of(bring.path)
    assert rows["h.traj"].label == pytest.approx(last["h_traj"] - last["slab_traj"] - last["h2_traj"] / 2)
    oxygen_atom = last["water_traj"] - last["h2_traj"]
    assert rows["o.traj"].label == pytest.approx(last["o_traj"] - last["slab_traj"] - oxygen_atom)
    assert rows["pt.traj"].missing == "no bare slab"
    assert export_lmdb(bring.path).manifest.left_out["is2re"] == {"no bare slab": 1}
    before = tree(bring.path)
    again = bring(**references, **adslabs)
    assert (again.known, again.frames, again.problems) == (6, 0, {}) and tree(bring.path) == before


@pytest.mark.parametrize("layers", [2, 3, 4])
@pytest.mark.parametrize("fixed", [True, False])
def test_layer_tags_are_not_taken_for_ours(bring, layers, fixed):
    report = bring(
        ads_extxyz=labelled(adslab(layers=layers, fixed=fixed)),
        bare_extxyz=labelled(slab("Ni", layers, fixed)),
    )
    assert (report.systems, report.slabs, report.problems) == (1, 1, {})
    assert systems_of(bring.path)["ads.extxyz"].atoms.get_tags().tolist() == [0] * 4 * (layers - 1) + [
        1
    ] * 4 + [2]


def nitride(adsorbate=None, height=1.8):
    atoms = bulk("CuN", "rocksalt", 4.2, cubic=True).repeat((1, 1, 2))
    atoms.center(vacuum=8, axis=2)
    atoms.set_constraint(FixAtoms(mask=atoms.positions[:, 2] < 11))
    top = atoms.positions[:, 2] > atoms.positions[:, 2].max() - 0.1
    if adsorbate:
        below = atoms.positions[top & (atoms.symbols == ("N" if adsorbate == "H" else "Cu"))][0]
        atoms += Atoms(adsorbate, [below + np.array([0, 0, height])])
    return labelled(atoms)


def test_an_element_of_the_slab_needs_a_partner_or_tags(bring):
    files = {"n_traj": nitride("N"), "h_traj": nitride("H", 1.0), "o_traj": nitride("O")}
    report = bring(n_traj=files["n_traj"], h_traj=files["h_traj"])
    assert len(report.problems) == 2 and all("cannot be told" in why for why in report.problems.values())
    assert not bring(**files, bare_traj=nitride()).problems
    assert {name: system.info.adsorbate for name, system in systems_of(bring.path).items()} == {
        **{"n.traj": "*N", "h.traj": "*H", "o.traj": "*O"}
    }
    assert len({system.info.slab_id for system in systems_of(bring.path).values()}) == 1


def test_an_adslab_is_never_the_bare_slab_of_another(bring):
    hydroxyl = adslab()
    hydroxyl += Atoms("H", [hydroxyl.positions[-1] + [0, 0, 1]])
    report = bring(o_traj=labelled(adslab()), oh_traj=labelled(hydroxyl))
    assert report.slabs == 0 and systems_of(bring.path)["oh.traj"].info.adsorbate == "*OH"


@pytest.mark.parametrize(
    ("change", "cause"), [({"vacuum": 9}, "cell differs"), ({"fixed": False}, "fixed atoms")]
)
def test_a_near_miss_names_both_files(bring, oxygen, change, cause):
    (message,) = bring(ads_traj=oxygen, bare_traj=relaxation(slab(**change))).problems.values()
    assert "ads.traj" in message and "bare.traj" in message and cause in message
    assert rows_of(bring.path)["ads.traj"].slab is None


@pytest.mark.parametrize("imports", [["abc"], ["cab"], ["a", "b", "c"], ["a", "ab", "abc"], ["ab", "bc"]])
def test_restarts_are_stitched_in_one_import_or_several(bring, oxygen, imports):
    parts = {"a": oxygen[:3], "b": oxygen[2:4], "c": oxygen[3:]}
    for names in imports:
        assert not bring(**{f"{name}_traj": parts[name] for name in names}).problems
    assert not bring(b_traj=parts["b"], whole_traj=oxygen).frames
    campaign = Campaign.open(bring.path)
    (info,) = campaign.systems.infos()
    result = campaign.choose_level().load(f"{info.id}.relax")
    assert result.converged and result.frames.energies.tolist() == [a.get_potential_energy() for a in oxygen]


def test_a_file_of_relaxed_structures_is_not_a_trajectory(bring, oxygen):
    ends = [relaxation(adslab(site=site))[-1] for site in ("fcc", "hcp", "ontop")]
    assert bring(ends_extxyz=ends).systems == 3
    manifest = export_lmdb(bring.path, energy="total").manifest
    assert manifest.left_out["is2re"] == {"no unrelaxed structure": 3}


def test_unrelated_files_are_kept_apart_by_name(bring, oxygen):
    bring("pbe", ads_extxyz=oxygen)
    (message,) = bring("scan", bare_extxyz=relaxation(slab())).problems.values()
    assert (
        "'scan'" in message and "'pbe'" in message and rows_of(bring.path, "pbe")["ads.extxyz"].slab is None
    )


def test_our_own_xyz_and_text_release_come_back(finished, tmp_path):
    def labels(campaign, output, **options):
        root = export_lmdb(campaign, tmp_path / output, **options).path / "s2ef"
        folders = [
            folder for folder in root.iterdir() if "_md" not in folder.name and "_rat" not in folder.name
        ]
        return sorted(
            (round(s.energy, 9), s.fid, s.forces.tobytes())
            for f in folders
            for s in open_dataset(f)
            if s.fid < 10**6
        )

    export_xyz(finished, tmp_path / "all.extxyz.xz", "frames")
    report = import_calculations([tmp_path / "all.extxyz.xz"], tmp_path / "xyz")
    assert (report.systems, report.adslabs, report.problems) == (10, 30, {})
    assert labels(tmp_path / "xyz", "a", energy="total") == labels(finished, "b", energy="total")

    release = export_lmdb(finished, tmp_path / "text", format="extxyz", frame_subsets=[7])
    assert ase.io.read(release.path / "s2ef/train/0.extxyz.xz", 0).get_tags().tolist() == OUR_TAGS
    assert import_calculations([release.path / "s2ef/train_7"], tmp_path / "back").frames == 7
    report = import_calculations([release.path], tmp_path / "back")
    assert report.frames == sum(release.manifest.counts["s2ef"].values()) - 14 and not report.problems
    assert labels(tmp_path / "back", "c") == labels(finished, "d")
    assert {i.sid for i in Campaign.open(tmp_path / "back").systems.infos()} == {
        i.sid for i in finished.systems.infos()
    }


@pytest.mark.parametrize(
    ("listing", "cause"),
    [
        ("random5,frame0,-1.5\n", "different numbers"),
        ("random5,frame0,-1.5\nrandom5,frame1,-2.5\n", "different atoms or reference"),
        ("random5,frame0,-1,5\nrandom5,frame1,-1,5\n", "line 1"),
        ("random5,frame0,nan\nrandom5,frame1,nan\n", "line 1"),
    ],
)
def test_a_list_that_does_not_fit_its_frames_is_refused(tmp_path, oxygen, listing, cause):
    save(tmp_path / "0.extxyz", oxygen[:2])
    (tmp_path / "0.txt").write_text(listing)
    (message,) = import_calculations([tmp_path], tmp_path / "campaign").problems.values()
    assert cause in message and "0.txt" in message


def test_one_bad_file_stops_no_other(tmp_path, oxygen):
    good = save(tmp_path / "in/good.extxyz", oxygen).read_text()
    planar = oxygen[0].copy()
    planar.set_constraint(FixedPlane([12], [0, 0, 1]))
    save(tmp_path / "in/planar.traj", labelled(planar))
    save(tmp_path / "in/bulk.traj", labelled(bulk("Cu")))
    save(tmp_path / "in/bare.traj", adslab())
    save(tmp_path / "in/methane.traj", labelled(molecule("CH4", vacuum=6)))
    texts = {
        "cut.xyz": good[: len(good) // 2],
        "digits.xyz": good.rstrip()[:-3],
        "nan.xyz": good.replace("energy=", "energy=nan was=", 1),
        "empty.traj": "",
        "huge.xyz": "999999999\n",
    }
    for name, text in texts.items():
        (tmp_path / "in" / name).write_text(text)
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    errors = refusal("import", tmp_path / "in", "-C", tmp_path / "campaign")
    bad = {*texts, "planar.traj", "bulk.traj", "bare.traj", "methane.traj"}
    assert all(name in errors for name in bad) and len(errors.splitlines()) == len(bad)
    assert rows_of(tmp_path / "campaign")["good.extxyz"].frames == len(oxygen)
    assert (
        "--energy total" in ocdata("import", tmp_path / "in/good.extxyz", "-C", tmp_path / "campaign").stdout
    )


def test_xyz_as_editors_and_other_programs_save_it(tmp_path, oxygen):
    text = save(tmp_path / "plain.extxyz", oxygen).read_text()
    forms = {
        "windows.XYZ": ("\ufeff" + text.replace("\n", "\r\n")).encode(),
        "gaps.xyz": ("\n" + text.replace("\n13\n", "\n\n13\n") + "\n\n").encode(),
        "mace.xyz": text.replace("energy=", "REF_energy=").replace("forces:", "REF_forces:").encode(),
        "packed.extxyz.gz": gzip.compress(text.rstrip().encode()),
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
        assert import_calculations([tmp_path / name], tmp_path / f"{name}.out").frames == len(oxygen)
        assert import_calculations([tmp_path / "plain.extxyz"], tmp_path / f"{name}.out").known == 1


@pytest.mark.parametrize("name", ["in.extxyz", "in.traj"])
def test_damage_is_reported_and_never_crashes(tmp_path, oxygen, name):
    content, generator = save(tmp_path / name, oxygen[:2]).read_bytes(), random.Random(0)
    refused = 0
    for attempt in range(60):
        damaged = bytearray(content)
        start = generator.randrange(len(content))
        damaged[start : start + generator.choice([0, 1, 8, 200])] = generator.randbytes(
            generator.choice([0, 1, 8])
        )
        (tmp_path / name).write_bytes(damaged)
        problems = import_calculations([tmp_path / name], tmp_path / str(attempt)).problems
        assert all(name in message for message in problems.values())
        refused += bool(problems)
    assert refused > 20


def test_shuffled_frames_of_one_relaxation_share_a_split(bring, oxygen):
    other = relaxation(adslab())
    for atoms in other:
        results = atoms.calc.results
        atoms.numbers[-1] = 7
        atoms.calc = SinglePointCalculator(atoms, **results)
    frames = [atoms for pair in zip(oxygen[::-1], other, strict=True) for atoms in pair]
    assert bring(shuffled_extxyz=frames).systems > 6
    infos = list(Campaign.open(bring.path).systems.infos())
    assert len({(info.adsorbate_formula, info.split) for info in infos}) == 2


def test_status_leads_to_total_energies_where_there_is_no_bare_slab(bring, oxygen):
    bring(o_traj=oxygen)
    assert "export-lmdb --energy total" in ocdata("status", "-C", bring.path).stdout


def test_a_tagged_adslab_with_voids_in_every_direction_is_no_cluster(bring):
    atoms = adslab()
    atoms.set_tags(OUR_TAGS)
    atoms.cell[:2] *= 3  # a few of OC20's bulks are as open as this
    report = bring(open_traj=relaxation(atoms))
    assert (report.adslabs, report.problems) == (1, {})
