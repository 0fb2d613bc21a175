"""`predict`, `relax`, `evaluate`, and a checkpoint as an engine."""

import csv
import shutil

import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT

from ocdata.campaign.folder import Campaign
from ocdata.campaign.plan import Plan
from ocdata.dataset.reader import open_dataset
from ocdata.errors import OcdataError
from ocdata.frames import fixed_mask
from ocdata.models.calculator import ModelCalculator
from ocdata.models.checkpoints import load_model
from ocdata.models.predictor import Predictor
from ocdata.training import single_points
from ocdata.training.evaluate import evaluate, evaluate_relaxations
from ocdata.training.predict import predict
from ocdata.training.relax import ledger_of, relax
from ocdata.training.train import train
from tests.support import campaigns
from tests.support.cli import ocdata_json


def stop_after(count):
    def progress(done, total):
        if done == count:
            raise KeyboardInterrupt

    return progress


@pytest.fixture(scope="module")
def relaxed(trained, export, tmp_path_factory):
    return relax(trained.checkpoint, [export], tmp_path_factory.mktemp("relaxed"), trajectories=True)


def test_the_s2ef_submission_is_in_the_challenges_layout(trained, export, tmp_path):
    predict(trained.checkpoint, [export], tmp_path / "s.npz")
    samples = {f"{s.sid}_{s.fid}": s for s in open_dataset(export / "s2ef/test_id")}
    calculator = ModelCalculator(trained.checkpoint)
    with np.load(tmp_path / "s.npz") as found:
        assert found["id_ids"].tolist() == sorted(samples) and found["energy_kind"] == "adsorption"
        rows = zip(
            found["id_ids"],
            found["id_energy"],
            np.split(found["id_forces"], found["id_chunk_idx"]),
            strict=True,
        )
        for name, energy, forces in rows:
            atoms = samples[name].atoms()
            atoms.calc = calculator
            assert energy == pytest.approx(atoms.get_potential_energy(), abs=1e-4)
            np.testing.assert_allclose(forces, atoms.get_forces()[~samples[name].fixed], atol=1e-4)


def test_an_interrupted_prediction_computes_only_the_rest(trained, export, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        predict(trained.checkpoint, [export], tmp_path / "resumed.csv", progress=stop_after(20))
    reports = []
    predict(
        trained.checkpoint,
        [export],
        tmp_path / "resumed.csv",
        progress=lambda done, total: reports.append(done),
    )
    predict(trained.checkpoint, [export], tmp_path / "whole.csv")
    resumed, whole = (
        list(csv.DictReader((tmp_path / n).read_text().splitlines())) for n in ("resumed.csv", "whole.csv")
    )
    assert reports == list(range(21, len(whole) + 1))
    assert [row["id"] for row in resumed] == [row["id"] for row in whole]
    assert [float(r["energy"]) for r in resumed] == pytest.approx(
        [float(r["energy"]) for r in whole], abs=1e-4
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed.csv", "whole.csv"]


def test_structure_files_by_the_command(trained, tmp_path):
    atoms = campaigns.small_system().atoms
    ase.io.write(tmp_path / "POSCAR", atoms)
    ase.io.write(tmp_path / "two.extxyz", [atoms, atoms.repeat((2, 1, 1))])
    answer = ocdata_json("predict", trained.folder, "POSCAR", "two.extxyz", "-o", "out.extxyz", cwd=tmp_path)
    assert [row["id"] for row in answer["rows"]] == ["POSCAR", "two.extxyz@0", "two.extxyz@1"]
    written, expected = ase.io.read(tmp_path / "out.extxyz", 1), Predictor(trained.checkpoint)([atoms])[0]
    assert written.info["energy_kind"] == "adsorption" and np.array_equal(
        fixed_mask(written), fixed_mask(atoms)
    )
    assert written.get_potential_energy() == pytest.approx(expected.energy, abs=1e-4)
    np.testing.assert_allclose(written.get_forces(apply_constraint=False), expected.forces, atol=1e-4)


def test_bad_input_is_refused(trained, export, tmp_path):
    slab, file = campaigns.small_system().atoms, tmp_path / "in.extxyz"
    tungsten, tight = campaigns.small_system("Cu", "W").atoms, slab.copy()
    tight.pbc[2] = False
    tight.center(vacuum=1.5, axis=2)
    for atoms, message in [
        (tungsten, "never saw W"),
        (ase.Atoms("H"), "no cell"),
        (tight, "vacuum"),
        (slab + slab, "overlap"),
    ]:
        ase.io.write(file, atoms)
        for command in (
            lambda: predict(trained.checkpoint, [file]),
            lambda: relax(trained.checkpoint, [file], tmp_path / "r"),
        ):
            with pytest.raises(OcdataError, match=message):
                command()
    with pytest.raises(OcdataError, match="left alone"):
        predict(trained.checkpoint, [export], file)
    with pytest.raises(OcdataError, match="holds total energies"):
        evaluate(trained.checkpoint, export.parent / "total")
    with pytest.raises(OcdataError, match="is IS2RE data"):
        evaluate(trained.checkpoint, export / "is2re/val_id")
    with pytest.raises(OcdataError, match="Did you mean 'val_id'"):
        evaluate(trained.checkpoint, export, splits=["valid"])
    assert [path.name for path in tmp_path.iterdir()] == ["in.extxyz"]


def test_relaxed_structures_are_minima_of_the_model(relaxed, trained):
    images = ase.io.read(relaxed.folder / "relaxed.extxyz", ":")
    assert relaxed.converged == len(images) == 5
    with np.load(relaxed.folder / "is2rs.npz") as is2rs, np.load(relaxed.folder / "is2re.npz") as is2re:
        positions = dict(zip(is2rs["id_ids"], np.split(is2rs["id_pos"], is2rs["id_chunk_idx"]), strict=True))
        energies = dict(zip(is2re["id_ids"], is2re["id_energy"], strict=True))
    for atoms, (energy, forces) in zip(images, Predictor(trained.checkpoint)(images), strict=True):
        name = str(atoms.info["name"])
        assert np.linalg.norm(forces[~fixed_mask(atoms)], axis=1).max() < 0.0301
        assert np.array_equal(positions[name], atoms.positions) and energies[name] == pytest.approx(
            energy, abs=1e-4
        )
        frames = ase.io.read(relaxed.folder / f"trajectories/val_id/{name}.extxyz", ":")
        assert len(frames) == atoms.info["steps"] + 1


def test_an_interrupted_relaxation_resumes(relaxed, trained, export, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        relax(trained.checkpoint, [export], tmp_path, progress=stop_after(2))
    with pytest.raises(OcdataError, match="2 of the 5"):
        evaluate_relaxations(tmp_path)
    reports = []
    again = relax(trained.checkpoint, [export], tmp_path, progress=lambda done, total: reports.append(done))
    assert reports == [3, 4, 5]
    assert [r["energy"] for r in again.rows] == pytest.approx([r["energy"] for r in relaxed.rows], abs=1e-3)
    with pytest.raises(OcdataError, match=r"fmax was 0\.03"):
        relax(trained.checkpoint, [export], tmp_path, fmax=0.1)


def test_separate_force_and_energy_models(relaxed, trained, export, tmp_path):
    mover, judge = load_model(trained.checkpoint), load_model(trained.checkpoint)
    mover.energy_kind = "none"
    judge.energy_offset += 1
    alone = relax(Predictor(mover), [export], tmp_path / "alone")
    assert {row["energy"] for row in alone.rows} == {None} and not (alone.folder / "is2re.npz").exists()
    assert set(evaluate_relaxations(alone.folder).scores["val_id"].model) == {"adwt"}
    both = relax(Predictor(mover), [export], tmp_path / "both", energy_model=Predictor(judge))
    assert [r["energy"] - 1 for r in both.rows] == pytest.approx(
        [r["energy"] for r in relaxed.rows], abs=1e-3
    )


def test_with_no_step_the_model_scores_as_the_initial_structure(relaxed, trained, export, tmp_path):
    relax(trained.checkpoint, [export], tmp_path, max_steps=0)
    still, moved = (evaluate_relaxations(folder).scores["val_id"] for folder in (tmp_path, relaxed.folder))
    assert still.model["adwt"] == still.baseline["adwt"] == moved.baseline["adwt"] < moved.model["adwt"]
    labels = {str(s.sid): s.energy for s in open_dataset(export / "is2re/val_id")}
    assert moved.model["energy_mae"] == pytest.approx(
        np.mean([abs(r["energy"] - labels[r["id"]]) for r in relaxed.rows])
    )
    assert "not scored" in evaluate_relaxations(relaxed.folder, export.parent / "total").notes[0]


def test_fbt_comes_from_ordinary_tasks(relaxed, labelled_campaign, export, tmp_path, monkeypatch):
    # The true minima, with the adsorbate lifted a little, and once with everything too far away.
    folder, samples = (
        shutil.copytree(relaxed.folder, tmp_path / "relaxed"),
        list(open_dataset(export / "is2re/val_id")),
    )
    answers, largest = sorted(ledger_of(folder, "val_id"), key=lambda answer: answer.place), []
    shutil.rmtree(folder / "answers")
    for sample, lift in zip(samples, [0, 0, 0.02, 0.05, 3], strict=True):
        sample.positions = sample.relaxed_positions + [0, 0, lift] * (sample.tags == 2)[:, None]
        forces = EMT().get_forces(sample.atoms())[~sample.fixed]
        largest.append(np.linalg.norm(forces, axis=1).max() if lift < 1 else np.inf)
    ledger_of(folder, "val_id").record(
        a._replace(positions=s.positions) for a, s in zip(answers, samples, strict=True)
    )

    campaign = Campaign.open(shutil.copytree(labelled_campaign.path, tmp_path / "campaign"))
    plan = Plan(campaign, campaigns.EMT)
    with monkeypatch.context() as patch:
        patch.setattr(single_points, "PER_SUBSPLIT", 2)
        assert evaluate_relaxations(folder, plan=plan).pending in (3, 4)
    waiting = evaluate_relaxations(folder, plan=plan)
    assert waiting.pending == len(plan.unfinished()) == 9 and "fbt" not in waiting.scores["val_id"].model
    for identity in plan.unfinished():
        plan.store.record_failure(identity, "It crashed.")
    failed = evaluate_relaxations(folder, plan=plan)
    assert failed.scores["val_id"].model["afbt"] == 0 and "9 single points failed" in failed.notes[-1]

    campaigns.run_here(campaign)
    answer = ocdata_json("evaluate", folder, "--single-points", campaigns.EMT, "-C", campaign.path)
    score = answer["scores"]["val_id"]["model"]
    assert answer["pending"] == 0 and score["fbt"] == np.mean(np.array(largest) < 0.05) >= 0.4
    assert score["afbt"] == pytest.approx(np.mean([np.array(largest) < n / 1000 for n in range(10, 400)]))


def test_a_direct_is2re_model_predicts_but_does_not_relax(export, tmp_path):
    result = train(export, tmp_path / "run", task="is2re", epochs=1)
    found = predict(Predictor(result.checkpoint, allow_unseen=True), [export], tmp_path / "s.npz")
    with np.load(tmp_path / "s.npz") as arrays:
        assert {name for name in arrays if name.startswith("id_")} == {"id_ids", "id_energy"}
        assert dict(zip(arrays["id_ids"], arrays["id_energy"], strict=True)) == {
            r["id"]: r["energy"] for r in found.rows
        }
    for use in (ModelCalculator, lambda checkpoint: relax(checkpoint, [export], tmp_path / "relaxed")):
        with pytest.raises(OcdataError, match="has no forces"):
            use(result.checkpoint)


def test_a_checkpoint_is_an_engine_that_needs_no_slab_or_gas(trained, tmp_path):
    campaign = campaigns.small_campaign(tmp_path, 1, md={"share": 0}, rattle={"share": 0})
    plan = campaigns.run_here(campaign, str(trained.checkpoint))
    (summary,) = plan.store.survey().summaries.values()
    assert plan.level.energy_kind == "adsorption" and summary.converged
    last = plan.store.load(summary.id).frames.atoms()
    assert summary.energy == pytest.approx(Predictor(trained.checkpoint)([last])[0].energy, abs=1e-4)


def test_an_interrupted_evaluation_scores_only_the_rest(trained, export, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("ocdata.training.saved_scoring.SAVE_SECONDS", 0)
    whole, reports = evaluate(trained.checkpoint, export, splits="train"), []
    with pytest.raises(KeyboardInterrupt):
        evaluate(trained.checkpoint, export, splits="train", progress=stop_after(64))
    resumed = evaluate(trained.checkpoint, export, splits="train", progress=lambda n, _: reports.append(n))
    assert resumed == whole and reports[0] == 64
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.parametrize(("tags", "held"), [([0] * 8 + [1] * 4 + [2], 8), ([2] * 8 + [1] * 4 + [0], 0)])
def test_without_constraints_oc20s_tags_hold_the_subsurface_and_ases_do_not(trained, tmp_path, tags, held):
    atoms = campaigns.small_system().atoms
    atoms.set_constraint()
    atoms.set_tags(tags)
    atoms.rattle(0.05)
    ase.io.write(tmp_path / "tagged.traj", atoms)
    done = relax(trained.checkpoint, tmp_path / "tagged.traj", tmp_path / "out", max_steps=3)
    moved = (ase.io.read(done.folder / "relaxed.extxyz").positions != atoms.positions).any(axis=1)
    assert moved.tolist() == [False] * held + [True] * (13 - held)
