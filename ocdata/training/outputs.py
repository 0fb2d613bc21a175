"""A model's answers as a table, as structures, or as a submission to the OC20 challenge."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import chunked

from ocdata.archives import add_array, refuse_to_replace
from ocdata.dataset.formats.extxyz import xyz_frames
from ocdata.dataset.sample import Sample
from ocdata.dataset.tables import write_csv
from ocdata.errors import OcdataError
from ocdata.files import replacing
from ocdata.frames import EnergyKind, Frames
from ocdata.training.inputs import Source
from ocdata.training.ledger import Answer

Answered = Sequence[tuple[Source, Iterable[Answer]]]
SUFFIXES = (".csv", ".extxyz", ".xyz", ".npz")
_MARK = "predicted_by"


def check_output(path: Path) -> None:
    """Refuse, before any work, a name of no known format or a file that we did not write."""
    if path.suffix.lower() not in SUFFIXES:
        raise OcdataError(
            f"{path}: end its name in .csv (energies), .extxyz (structures) or .npz (a submission)."
        )
    refuse_to_replace(path, _MARK.encode())


def table_rows(answered: Answered, relaxed: bool) -> Iterator[dict[str, Any]]:
    for source, sample, answer in _with_samples(answered):
        forces = answer.forces[~sample.fixed] if len(answer.forces) else None
        row = {
            "split": source.name,
            "id": answer.id,
            "energy": None if math.isnan(answer.energy) else answer.energy,
            "max_force": None if forces is None else float(np.linalg.norm(forces, axis=1).max(initial=0.0)),
        }
        yield row | (
            {"steps": answer.steps, "converged": answer.converged, "problem": answer.problem}
            if relaxed
            else {}
        )


def write_table(path: Path, answered: Answered, kind: EnergyKind, model: str, relaxed: bool = False) -> None:
    header = ["split", "id", "energy", "max_force", *(["steps", "converged", "problem"] * relaxed)]
    rows = ([*row.values(), kind, model] for row in table_rows(answered, relaxed))
    write_csv(path, [*header, "energy_kind", _MARK], rows)


def write_structures(path: Path, answered: Answered, kind: EnergyKind, model: str) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as stream:
        for source, sample, answer in _with_samples(answered):
            info: dict[str, Any] = {
                _MARK: model,
                "energy_kind": kind,
                "split": source.name,
                "name": answer.id,
            }
            relaxed, labelled = len(answer.positions) > 0, len(answer.forces) > 0
            if relaxed:
                info |= {"converged": answer.converged, "steps": answer.steps}
            if not labelled and math.isfinite(answer.energy):  # IS2RE: not the energy of these positions
                info["relaxed_energy"] = answer.energy
            positions = answer.positions if relaxed else sample.positions
            arrays = (
                np.array([each]) for each in (sample.cell, positions, answer.energy, answer.forces, True)
            )
            frames = Frames(sample.numbers, sample.tags, sample.fixed, *arrays)
            stream.writelines(xyz_frames(frames, [info], labelled))


def write_submission(path: Path, task: str, answered: Answered, kind: EnergyKind, model: str) -> None:
    """`task` is s2ef, is2re or is2rs. Arrays are named "<subsplit>_<key>", and sorted by id as text."""
    with (
        replacing(path) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        add = partial(add_array, archive)
        add(_MARK, np.array(model))
        add("energy_kind", np.array(kind))
        for subsplit, part in zip(subsplit_names([source for source, _ in answered]), answered, strict=True):
            rows = [
                (
                    a.id,
                    a.energy,
                    a.forces[~sample.fixed].astype(np.float32) if task == "s2ef" else a.positions,
                )
                for _, sample, a in _with_samples([part])
            ]
            ids, energies, vectors = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
            add(f"{subsplit}_ids", np.array(ids))
            if task != "is2rs" and kind != "none":
                add(f"{subsplit}_energy", np.array(energies))
            if task != "is2re":
                add(f"{subsplit}_{'forces' if task == 's2ef' else 'pos'}", np.concatenate(vectors))
                add(f"{subsplit}_chunk_idx", np.cumsum(list(map(len, vectors)))[:-1])


def subsplit_names(sources: Sequence[Source]) -> list[str]:
    """ood_ads for test_ood_ads, unless that would make two names the same."""
    short = [source.name.removeprefix("test_").removeprefix("val_") for source in sources]
    return short if len(set(short)) == len(short) else [source.name for source in sources]


def _with_samples(answered: Answered) -> Iterator[tuple[Source, Sample, Answer]]:
    for source, answers in answered:
        for block in chunked(answers, 1000):
            samples = source.read(np.array([answer.place for answer in block]))
            yield from ((source, sample, answer) for sample, answer in zip(samples, block, strict=True))
