import csv
import os
import pickle
import resource
import signal
import subprocess
import sys

import ase.db
import ase.io
import lmdb
import numpy as np
import pytest

from ocdata.calculations.gas import gas_task_id
from ocdata.calculations.result import Result
from ocdata.calculations.run import Limits
from ocdata.campaign.folder import Campaign
from ocdata.dataset import export, export_plan
from ocdata.dataset.energies import energy_rows
from ocdata.dataset.export import export_lmdb
from ocdata.dataset.export_csv import export_csv
from ocdata.dataset.export_xyz import export_xyz
from ocdata.dataset.inspection import inspect_dataset
from ocdata.dataset.reader import find_datasets, open_dataset
from ocdata.dataset.tables import write_csv
from ocdata.engines.base import Level
from ocdata.errors import OcdataError
from ocdata.frames import wrapped
from ocdata.leases import exclusive
from tests.dataset.helpers import file_of, rewrite, tree
from tests.support.campaigns import run_here, small_campaign
from tests.support.cli import ocdata, ocdata_json, refusal


def ids(folder):
    return [(sample.sid, sample.fid) for sample in open_dataset(folder)]


def in_split(campaign, split="train"):
    return [info for info in campaign.systems.infos() if info.split == split]


def reference(store, info):
    """E_slab + E_gas, from the stored results alone."""
    h2, h2o, co, n2 = (
        store.load(gas_task_id(name)).frames.energies[-1] for name in ("H2", "H2O", "CO", "N2")
    )
    gas = {"H": h2 / 2, "O": h2o - h2, "C": co - h2o + h2, "N": n2 / 2}[info.adsorbate_formula]
    return store.load(f"{info.slab_id}.relax").frames.energies[-1] + gas


def with_quality(campaign, **quality):
    return Campaign.prepare(campaign.path, {"quality": quality})


@pytest.mark.parametrize("format", ["oc20", "aselmdb"])
@pytest.mark.parametrize("energy", ["adsorption", "total"])
def test_every_label_is_the_stored_one_less_its_references(finished, tmp_path, format, energy):
    done = export_lmdb(finished, tmp_path / "out", format=format, energy=energy)
    store, infos = finished.choose_level(), {info.sid: info for info in finished.systems.infos()}
    assert set(done.manifest.counts["s2ef"]) == {"train", "train_md", "train_rattled", "val_id", "test_id"}
    seen = []
    for folder in find_datasets(tmp_path / "out"):
        dataset = open_dataset(folder)
        assert (dataset.task, dataset.energy_kind, dataset.level) == (folder.parent.name, energy, store.level)
        assert dataset.natoms.tolist() == [len(sample.numbers) for sample in dataset]
        for sample in dataset:
            info = infos[sample.sid]
            source, index = divmod(sample.fid, 1_000_000)
            assert folder.name == info.split + ("", "_md", "_rattled")[source]
            frames = store.load(f"{info.id}.{('relax', 'md', 'rattle')[source]}").frames
            labels = frames.energies - (reference(store, info) if energy == "adsorption" else 0)
            assert np.abs(wrapped(sample.positions - frames.positions[index], sample.cell)).max() < 1e-5
            for name in ("numbers", "tags", "fixed"):
                assert getattr(sample, name).tolist() == getattr(frames, name).tolist()
            if dataset.task == "s2ef":
                seen.append((sample.sid, sample.fid))
                assert sample.energy == pytest.approx(labels[index], abs=1e-12)
                np.testing.assert_allclose(sample.forces, frames.forces[index], rtol=1e-6, atol=1e-12)
            else:
                assert (sample.initial_energy, sample.energy) == pytest.approx(labels[[0, -1]], abs=1e-12)
                moved = frames.positions[-1] - frames.positions[0]
                np.testing.assert_allclose(sample.relaxed_positions - sample.positions, moved, atol=1e-5)
    stored = sum(s.frames for s in store.survey().summaries.values() if s.role == "adslab")
    assert len(set(seen)) == len(seen) == stored - sum(done.manifest.left_out["s2ef"].values())
    assert not inspect_dataset(tmp_path / "out").problems


def test_plain_libraries_open_the_exports(finished, tmp_path):
    from torch_geometric.data import Batch

    export_lmdb(finished, tmp_path / "oc20")
    sample = open_dataset(tmp_path / "oc20/s2ef/train")[1]
    path = str(tmp_path / "oc20/s2ef/train/data.0000.lmdb")
    with lmdb.open(path, subdir=False, readonly=True, lock=False) as database, database.begin() as reading:
        batch = Batch.from_data_list([pickle.loads(reading.get(key)) for key in (b"0", b"1")])
        assert pickle.loads(reading.get(b"length")) == database.stat()["entries"] - 1
    assert batch.y[1].item() == pytest.approx(sample.energy) and batch.sid[1].item() == sample.sid
    assert batch.cell.shape == (2, 3, 3) and (batch.force[13:].numpy() == sample.forces).all()

    export_lmdb(finished, tmp_path / "ase", format="aselmdb")
    row = ase.db.connect(tmp_path / "ase/s2ef/train/data.0000.aselmdb", readonly=True).get(2)
    atoms = row.toatoms()
    assert (row.energy, row.data["sid"], row.data["fid"]) == (sample.energy, sample.sid, sample.fid)
    assert atoms.get_tags().tolist() == sample.tags.tolist() and len(atoms.constraints[0].index) == 8
    np.testing.assert_allclose(atoms.get_forces(apply_constraint=False), sample.forces, atol=1e-6)


def test_the_command_needs_no_torch_and_workers_change_nothing(finished, tmp_path, monkeypatch):
    program = (
        "import sys; from ocdata.dataset.export import export_lmdb; from ocdata.dataset.reader import *; "
        "open_dataset(export_lmdb(*sys.argv[1:], jobs=2).path / 's2ef/train')[0]; "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, finished.path, tmp_path / "two"], check=True)
    export_lmdb(finished, tmp_path / "one", jobs=1)
    assert tree(tmp_path / "one") == tree(tmp_path / "two")
    monkeypatch.setitem(export_plan._PART_FRAMES, "oc20", 1)
    export_lmdb(finished, tmp_path / "shards", jobs=1)
    assert len(open_dataset(tmp_path / "shards/s2ef/train").files) == len(in_split(finished))
    assert ids(tmp_path / "shards/s2ef/train") == ids(tmp_path / "one/s2ef/train")


def test_unfit_frames_and_relaxations_are_left_out_and_counted(campaign):
    store = campaign.choose_level()
    first, second, third = in_split(campaign)[:3]
    frames = store.load(f"{first.id}.relax").frames
    energies, forces, scf = frames.energies.copy(), frames.forces.copy(), frames.scf_converged.copy()
    scf[0], energies[1], forces[2, -1] = False, energies[1] + 30, [30, 30, 30]
    rewrite(store, f"{first.id}.relax", {"energies": energies, "forces": forces, "scf_converged": scf})
    rewrite(store, f"{second.id}.relax", converged=False)
    rewrite(store, f"{third.id}.relax", deviation="ismear was 1 and is now 0")
    done = export_lmdb(campaign)
    left_out = done.manifest.left_out
    assert [
        left_out["s2ef"][why] for why in ("SCF not converged", "energy out of range", "force too large")
    ] == [1] * 3
    assert left_out["is2re"] == {"not converged": 1, "left its level of theory": 1}
    s2ef = ids(done.path / "s2ef/train")
    assert min(fid for sid, fid in s2ef if sid == first.sid) == 3
    assert second.sid in dict(s2ef) and third.sid not in dict(s2ef)
    is2re = {sample.sid: sample for sample in open_dataset(done.path / "is2re/train")}
    assert is2re[first.sid].initial_energy is None and not {second.sid, third.sid} & is2re.keys()

    done = export_lmdb(with_quality(campaign, max_frame_force=60, max_adsorption_energy=40))
    assert (first.sid, 1) in ids(done.path / "s2ef/train") and (first.sid, 2) in ids(done.path / "s2ef/train")


def test_an_anomaly_serves_s2ef_only(campaign):
    store, info = campaign.choose_level(), in_split(campaign)[0]
    positions = store.load(f"{info.id}.relax").frames.positions.copy()
    positions[-1, -1, 2] += 5
    rewrite(store, f"{info.id}.relax", {"positions": positions})
    done = export_lmdb(campaign)
    assert done.manifest.left_out["is2re"] == {"desorbed": 1} and info.sid in dict(
        ids(done.path / "s2ef/train")
    )
    assert next(energy_rows(campaign, infos=[info], anomalies=True)).anomalies == ("desorbed",)
    assert not export_lmdb(with_quality(campaign, exclude_anomalies=False)).manifest.left_out["is2re"]


def test_references_must_be_converged_and_of_the_level(campaign):
    store, infos = campaign.choose_level(), list(campaign.systems.infos())
    slabs = list(dict.fromkeys(info.slab_id for info in infos))
    rewrite(store, f"{slabs[0]}.relax", converged=False, finished=False)
    rewrite(store, f"{slabs[1]}.relax", deviation="sigma was 0.2 and is now 0.1")
    rewrite(store, gas_task_id("N2"), converged=False)
    rewrite(store, gas_task_id("H2"), deviation="changed")
    assert {row.missing for row in energy_rows(campaign)} == {
        *("bare slab not converged", "bare slab left its level of theory", "no gas reference")
    }
    with pytest.raises(OcdataError, match="--energy total"):
        export_lmdb(campaign)
    assert not (campaign.path / "lmdb").exists()
    assert sum(export_lmdb(campaign, energy="total").manifest.counts["is2re"].values()) == len(infos)


def test_paused_relaxations_serve_s2ef(tmp_path):
    campaign = small_campaign(tmp_path / "campaign", 3)
    with pytest.raises(OcdataError, match="ocdata run"):
        export_lmdb(campaign)
    run_here(campaign, limits=Limits(max_steps=2))
    manifest = export_lmdb(campaign, energy="total").manifest
    assert manifest.counts == {"s2ef": {"train": 4, "val_id": 2}}
    assert manifest.left_out["is2re"] == {"not converged": 3}


@pytest.mark.parametrize("kind", ["adsorption", "none"])
def test_nothing_is_subtracted_from_a_model_of_adsorption_energies_or_of_forces(campaign, kind):
    earlier = campaign.choose_level()
    level = Level(**earlier.level.model_dump() | {"energy_kind": kind})
    (earlier.folder / "level.json").unlink()
    store = campaign.store(earlier.folder.rename(earlier.folder.with_name(level.id)).name)
    store.register(level, None)
    done = export_lmdb(campaign)
    dataset, row = open_dataset(done.path / "s2ef/train"), next(energy_rows(campaign))
    energies = store.load(f"{row.info.id}.relax").frames.energies
    assert dataset.energy_kind == kind and dataset[0].forces is not None and row.total is None
    if kind == "none":
        assert dataset[0].energy is None and row.adsorption is None and "is2re" not in done.manifest.counts
    else:
        assert (dataset[0].energy, row.label) == (energies[0], energies[-1])
        with pytest.raises(OcdataError, match="adsorption energies only"):
            export_lmdb(campaign, energy="total")


def test_subsets_are_exact_and_nested_and_the_cap_is_seeded(finished, tmp_path):
    options = {"frame_subsets": [20, 5, 10**6], "system_subsets": [1, 3], "max_eval_frames": 4}
    counts = export_lmdb(finished, tmp_path / "a", **options).manifest.counts
    assert "train_1M" not in counts["s2ef"] and counts["s2ef"]["val_id"] == counts["s2ef"]["test_id"] == 4
    for task, sizes in (("s2ef", (5, 20)), ("is2re", (1, 3))):
        small, large = (set(ids(tmp_path / f"a/{task}/train_{size}")) for size in sizes)
        assert (len(small), len(large)) == sizes and small < large < set(ids(tmp_path / f"a/{task}/train"))
    assert ids(tmp_path / "a/s2ef/train_20") != ids(tmp_path / "a/s2ef/train")[:20]
    export_lmdb(finished, tmp_path / "b", max_eval_frames=4)
    assert ids(tmp_path / "a/s2ef/val_id") == ids(tmp_path / "b/s2ef/val_id")


@pytest.mark.parametrize("format", ["oc20", "aselmdb"])
def test_withheld_labels_are_nowhere_in_the_export(finished, tmp_path, format):
    done = export_lmdb(finished, tmp_path / "out", format=format, withhold_test_labels=True)
    assert done.labels_path == tmp_path / "out-test-labels"
    for task in ("s2ef", "is2re"):
        public, private = (open_dataset(root / task / "test_id") for root in (done.path, done.labels_path))
        assert public.task == task and ids(public.path) == ids(private.path)
        assert all(s.energy is s.forces is s.relaxed_positions is s.initial_energy is None for s in public)
        assert all(sample.energy is not None for sample in private)
    assert "test_id" not in (done.path / "adsorption_energies.csv").read_text()
    assert "test_id" in (done.path / "systems.csv").read_text()
    assert not inspect_dataset(done.labels_path).problems


@pytest.mark.parametrize(("victim", "offset"), [("id", 100), ("id", -900), ("slab_id", -900)])
def test_a_corrupt_result_is_named_and_never_exported(campaign, victim, offset):
    info = in_split(campaign)[0]
    path = file_of(campaign.choose_level(), f"{getattr(info, victim)}.relax")
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)
    done = export_lmdb(campaign)
    assert str(path) in "".join(done.manifest.corrupt.values())
    assert info.sid not in dict(ids(done.path / "s2ef/train") + ids(done.path / "is2re/train"))
    assert str(path) in "".join(export_csv(campaign).corrupt.values())
    if victim == "id":
        assert str(path) in "".join(export_xyz(campaign, campaign.path / "out.xyz").corrupt.values())
    else:
        assert str(path) in refusal("export-lmdb", "-C", campaign.path)


def test_an_export_appears_whole_or_not_at_all(finished, tmp_path, monkeypatch):
    output = tmp_path / "out"
    export_lmdb(finished, output)
    before = tree(output)
    with exclusive(output), pytest.raises(OcdataError, match="being written"):
        export_lmdb(finished, output)

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "could not be written" in refusal(
        "export-lmdb", "-C", finished.path, "-o", output, preexec_fn=small_disk
    )
    if (child := os.fork()) == 0:
        monkeypatch.setattr(export, "write_energies", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        export_lmdb(finished, output, energy="total")
    os.waitpid(child, 0)
    assert tree(output) == before
    export_lmdb(finished, output, energy="total")
    assert open_dataset(output / "s2ef/train").energy_kind == "total" and list(tmp_path.iterdir()) == [output]


def test_other_peoples_files_are_never_replaced(finished, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/manifest.json").write_text('{"name": "a web page"}')
    export_lmdb(finished, tmp_path / "out")
    (tmp_path / "out/s2ef/notes.txt").write_text("mine")
    before = tree(tmp_path)
    for attempt in (
        lambda: export_lmdb(finished, tmp_path / "site"),
        lambda: export_lmdb(finished, tmp_path / "out"),
        lambda: export_xyz(finished, tmp_path / "out/s2ef/notes.txt"),
        lambda: export_csv(finished, tmp_path / "out/s2ef/notes.txt"),
    ):
        with pytest.raises(OcdataError, match="-o"):
            attempt()
    assert tree(tmp_path) == before


def test_tables_and_analyses(campaign):
    store, info = campaign.choose_level(), in_split(campaign)[0]
    parent = store.load(f"{info.id}.md")
    task = parent.task.model_copy(update={"id": f"{info.id}.md.bader", "kind": "bader", "parent_frames": [2]})
    store.publish(Result(task, parent.frames[2:3], True, True, arrays={"bader_charges": np.arange(13.0)}))
    output = ocdata_json("export-lmdb", "-C", campaign.path)["path"]
    with np.load(f"{output}/bader.npz") as bader:
        assert bader[f"{info.sid}_1000002/bader_charges"].tolist() == list(range(13))
        assert (bader[f"{info.sid}_1000002/positions"] == parent.frames.positions[2]).all()
    ocdata("export-csv", "-C", campaign.path)
    text = (campaign.path / "adsorption_energies.csv").read_text()
    assert text == (campaign.path / "lmdb/adsorption_energies.csv").read_text()
    row = next(row for row in csv.DictReader(text.splitlines()) if row["sid"] == str(info.sid))
    expected = store.load(f"{info.id}.relax").frames.energies[-1] - reference(store, info)
    assert float(row["adsorption_energy"]) == pytest.approx(expected, abs=1e-12)
    assert (row["miller"], row["adsorbate"], row["site"]) == ("(1 1 1)", info.adsorbate, info.site)


def test_text_cells_never_become_formulas(tmp_path):
    write_csv(tmp_path / "a.csv", ["a"], [["=cmd|x"], [" @sum"], ["-1+1"], [-1.5], [None], ["*CO"]])
    assert (tmp_path / "a.csv").read_text().splitlines() == [
        "a",
        "'=cmd|x",
        "' @sum",
        "'-1+1",
        "-1.5",
        '""',
        "*CO",
    ]


def test_xyz_holds_what_is_stored(finished, tmp_path):
    store, systems = finished.choose_level(), {system.info.id: system for system in finished.systems.select()}
    for what in ("initial", "relaxed"):
        ocdata("export-xyz", "-C", finished.path, "--what", what, "-o", tmp_path / "out.extxyz.gz")
        images = ase.io.read(tmp_path / "out.extxyz.gz", ":")
        assert [atoms.info["system_id"] for atoms in images] == list(systems)
        for atoms in images:
            system = systems[atoms.info["system_id"]]
            frames = store.load(f"{system.info.id}.relax").frames
            assert (atoms.positions == frames.positions[0 if what == "initial" else -1]).all()
            assert atoms.info["miller"].tolist() == [1, 1, 1] and atoms.info["split"] == system.info.split
            assert atoms.constraints[0].index.tolist() == list(range(8)) and atoms.get_tags()[-1] == 2
            assert (
                atoms.calc is None
                if what == "initial"
                else atoms.get_potential_energy() == frames.energies[-1]
            )


def test_bad_options_name_the_nearest(finished, tmp_path):
    for options, hint in (({"energy": "totl"}, "'total'"), ({"format": "asedb"}, "'aselmdb'")):
        with pytest.raises(OcdataError, match=hint):
            export_lmdb(finished, tmp_path / "out", **options)
    assert "200k" in refusal("export-lmdb", "-C", finished.path, "--frame-subsets", "lots")
