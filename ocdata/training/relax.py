"""IS2RS, and IS2RE by relaxation: relax datasets or structure files with a model, into a folder.

relax.json            what was asked for, and where the structures came from
answers/              every finished relaxation, from which the others are written
relaxed.extxyz, energies.csv
is2rs.npz, is2re.npz  submissions, if the structures came from a dataset
trajectories/         every frame, if asked for
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ocdata.dataset.formats.extxyz import xyz_frames
from ocdata.errors import OcdataError
from ocdata.files import write_atomic
from ocdata.frames import Array, EnergyKind
from ocdata.leases import exclusive
from ocdata.models.predictor import Predictor
from ocdata.progress import Progress, silent
from ocdata.training import outputs, runs
from ocdata.training.inputs import Source, open_sources
from ocdata.training.lbfgs import Relaxation, relax_batched
from ocdata.training.ledger import Answer, Ledger
from ocdata.training.predict import ROWS_SHOWN

RECORD = "relax.json"


@dataclass(frozen=True)
class Relaxed:
    folder: Path
    energy_kind: EnergyKind
    counts: dict[str, int]
    converged: int
    mean_steps: float
    problems: dict[str, str]  # id -> why its relaxation stopped early
    rows: list[dict[str, Any]]  # the first few
    notes: list[str]


def ledger_of(folder: Path, split: str) -> Ledger:
    return Ledger(folder / "answers" / split)


def relax(
    model: Predictor | Path | str,
    inputs: Sequence[Path | str] | Path | str,
    output: Path | str | None = None,
    *,
    energy_model: Predictor | Path | str | None = None,
    splits: Sequence[str] = ("val",),
    limit: int | None = None,
    fmax: float = 0.03,
    max_steps: int = 200,
    trajectories: bool = False,
    default_output: Path | str = "relaxed",
    progress: Progress = silent,
) -> Relaxed:
    """Relax `inputs` with the forces of `model`. `energy_model`, if given, supplies the final energies.

    With no `output`, the folder is `default_output`, numbered if that holds other work.
    The same call resumes a killed one.
    """
    if not (0 < fmax < math.inf and max_steps >= 0):
        raise OcdataError("fmax must be a positive number of eV/Å, and the limit on steps at least 0.")
    mover = model if isinstance(model, Predictor) else Predictor(model)
    judge = mover if energy_model is None else energy_model
    judge = judge if isinstance(judge, Predictor) else Predictor(judge, allow_unseen=mover.allow_unseen)
    for predictor in (mover, judge):
        predictor.require_forces()
    if judge is not mover and judge.energy_kind == "none":
        raise OcdataError(f"{judge.name} was trained on forces only, so it cannot be the energy model.")
    sources = open_sources(inputs, "is2re", splits, mover.model.architecture, limit)
    name, kind = mover.model.weights_digest(), judge.energy_kind
    request = {
        "the force model": name,
        "the energy model": judge.model.weights_digest(),
        "fmax": fmax,
        "max_steps": max_steps,
        "trajectories": trajectories,
        "the structures": {source.name: source.fingerprint() for source in sources},
    }
    total, done = sum(map(len, sources)), 0
    folder = runs.choose_folder(Path(output or default_output), request, not output, RECORD)

    def answers(source: Source, places: Array) -> Iterator[Answer]:
        nonlocal done
        done += len(source) - len(places)
        ids: list[str] = []

        def images() -> Iterator[Any]:
            for sample in source.read(places):
                judge.check_elements(sample.numbers)
                ids.append(source.id_of(sample))
                yield sample.atoms()

        for found in relax_batched(images(), mover, fmax, max_steps, 2 * mover.atoms_per_pass, trajectories):
            place, identity = int(places[found.index]), ids[found.index]
            if trajectories:
                file = (
                    folder / "trajectories" / source.name / f"{identity if source.dataset else place}.extxyz"
                )
                infos = [{"energy_kind": mover.energy_kind, "name": identity}] * len(found.frames)
                write_atomic(file, "".join(xyz_frames(found.frames, list(infos))))
            yield _answer(found, place, identity, None if judge is mover else judge)
            progress(done := done + 1, total)

    with exclusive(folder):
        for source in sources:  # before the folder is made, and before hours are spent
            numbers = {
                int(number) for s in source.read(np.arange(min(len(source), 5000))) for number in s.numbers
            }
            for predictor in (mover, judge):
                predictor.check_elements(numbers)
        paths = {source.name: str(source.dataset.path.resolve()) for source in sources if source.dataset}
        counts = {source.name: len(source) for source in sources}
        record = {
            "request": request,
            "energy_kind": kind,
            "level": judge.model.level,
            "counts": counts,
            "datasets": paths,
        }
        runs.write_record(folder, RECORD, record)
        answered = []
        for source in sources:
            ledger = ledger_of(folder, source.name)
            ledger.record(answers(source, ledger.missing(len(source))))
            answered.append((source, sorted(ledger, key=lambda answer: answer.place)))
        outputs.write_structures(folder / "relaxed.extxyz", answered, kind, name)
        outputs.write_table(folder / "energies.csv", answered, kind, name, relaxed=True)
        if from_datasets := [(source, found) for source, found in answered if source.dataset]:
            for task in ("is2rs", "is2re") if kind != "none" else ("is2rs",):
                outputs.write_submission(folder / f"{task}.npz", task, from_datasets, kind, name)
    every = [answer for _, found in answered for answer in found]
    loose = sum(
        not sample.fixed.any() for source in sources if not source.dataset for sample in source.entries
    )
    return Relaxed(
        folder=folder,
        energy_kind=kind,
        counts=counts,
        converged=sum(answer.converged for answer in every),
        mean_steps=float(np.mean([answer.steps for answer in every])),
        problems={answer.id: answer.problem for answer in every if answer.problem},
        rows=list(islice(outputs.table_rows(answered, True), ROWS_SHOWN)),
        notes=[f"{loose:,} of the structures fix no atom, so their whole slabs moved."] if loose else [],
    )


def _answer(found: Relaxation, place: int, identity: str, judge: Predictor | None) -> Answer:
    frames = found.frames
    energy = float(frames.energies[-1]) if judge is None else judge([frames.atoms()], forces=False)[0].energy
    return Answer(
        place,
        identity,
        energy,
        frames.forces[-1],
        frames.positions[-1],
        found.steps,
        found.converged,
        found.problem,
    )
