"""A model's energies and forces for datasets or structure files."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import Any

import numpy as np

from ocdata.errors import OcdataError
from ocdata.files import digest
from ocdata.frames import Array, EnergyKind
from ocdata.leases import exclusive
from ocdata.models.predictor import Predictor
from ocdata.progress import Progress, silent
from ocdata.training import outputs
from ocdata.training.batches import structure_of
from ocdata.training.inputs import Source, open_sources
from ocdata.training.ledger import Answer, Ledger
from ocdata.training.scoring import check_comparable

ROWS_SHOWN = 20


@dataclass(frozen=True)
class Predictions:
    output: Path | None
    task: str
    energy_kind: EnergyKind
    counts: dict[str, int]
    rows: list[dict[str, Any]]  # all of them, with forces, if there is no output; else the first few


def predict(
    model: Predictor | Path | str,
    inputs: Sequence[Path | str] | Path | str,
    output: Path | str | None = None,
    *,
    splits: Sequence[str] = ("test",),
    limit: int | None = None,
    progress: Progress = silent,
) -> Predictions:
    """Predict for `inputs`, which are structure files, splits, or exports (of which `splits` are taken).

    `output` is a .csv, .extxyz or submission .npz file. The same call resumes a killed one.
    """
    path = None if output is None else Path(output)
    if path:
        outputs.check_output(path)
    predictor = model if isinstance(model, Predictor) else Predictor(model)
    sources = open_sources(inputs, predictor.task, splits, predictor.model.architecture, limit)
    kind, counts = predictor.energy_kind, {source.name: len(source) for source in sources}
    total, done = sum(counts.values()), 0

    def answers(source: Source, places: Array) -> Iterator[Answer]:
        nonlocal done
        done += len(source) - len(places)
        samples, again = tee(
            sample
            for start in range(0, len(places), 4096)
            for sample in source.read(places[start : start + 4096])
        )
        for place, sample, (energy, forces) in zip(
            places, samples, predictor.stream(map(structure_of, again)), strict=True
        ):
            yield Answer(
                int(place), source.id_of(sample), energy, np.empty((0, 3)) if forces is None else forces
            )
            progress(done := done + 1, total)

    if path is None:
        if any(source.dataset for source in sources):
            raise OcdataError("Predictions for a dataset need a file. Name a .npz, .csv or .extxyz with -o.")
        found = list(answers(sources[0], np.arange(total)))
        rows = zip(outputs.table_rows([(sources[0], found)], False), found, strict=True)
        return Predictions(
            None, predictor.task, kind, counts, [row | {"forces": a.forces} for row, a in rows]
        )
    if path.suffix.lower() == ".npz":
        for dataset in filter(None, (source.dataset for source in sources)):
            check_comparable(predictor, dataset)
    name = predictor.model.weights_digest()
    with exclusive(path):
        parts = path.with_name(f".parts-{path.name}")
        ledgers = [Ledger(parts / digest(name, source.fingerprint(), source.name)) for source in sources]
        answered = list(zip(sources, ledgers, strict=True))
        for source, ledger in answered:
            ledger.record(answers(source, ledger.missing(len(source))))
        if path.suffix.lower() == ".npz":
            outputs.write_submission(path, predictor.task, answered, kind, name)
        elif path.suffix.lower() == ".csv":
            outputs.write_table(path, answered, kind, name)
        else:
            outputs.write_structures(path, answered, kind, name)
        first = list(islice(outputs.table_rows(answered, False), ROWS_SHOWN))
        shutil.rmtree(parts)
    return Predictions(path, predictor.task, kind, counts, first)
