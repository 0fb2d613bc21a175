"""A model's answers, saved as they come, so that a killed `predict` or `relax` carries on."""

from __future__ import annotations

import time
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ocdata.archives import npz_bytes
from ocdata.errors import OcdataError
from ocdata.files import visible_names, write_atomic
from ocdata.frames import Array

SAVE_SECONDS = 15.0
_ROWS_AT_ONCE = 5000
_PER_ATOM = ("forces", "positions")


class Answer(NamedTuple):
    place: int  # in its source
    id: str
    energy: float  # NaN if there is none
    forces: Array  # [N, 3], or [0, 3] if there are none
    positions: Array = np.empty((0, 3))  # [N, 3] after a relaxation
    steps: int = 0
    converged: bool = False
    problem: str = ""


class Ledger:
    """The answers for one source, in numbered files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __iter__(self) -> Iterator[Answer]:
        for name in sorted(visible_names(self.folder)):
            arrays = self._read(name, [*Answer._fields, *(f"{field}_ends" for field in _PER_ATOM)])
            columns = (
                np.split(arrays[field], arrays[f"{field}_ends"][:-1])
                if field in _PER_ATOM
                else arrays[field].tolist()
                for field in Answer._fields
            )
            yield from map(Answer._make, zip(*columns, strict=True))

    def missing(self, length: int) -> Array:
        """The places that have no answer yet."""
        answered = np.zeros(length, bool)
        for name in visible_names(self.folder):
            answered[self._read(name, ["place"])["place"]] = True
        return np.flatnonzero(~answered)

    def record(self, answers: Iterable[Answer]) -> None:
        waiting: list[Answer] = []
        saved = time.monotonic()
        try:
            for answer in answers:
                waiting.append(answer)
                if len(waiting) == _ROWS_AT_ONCE or time.monotonic() - saved >= SAVE_SECONDS:
                    ready, waiting, saved = waiting, [], time.monotonic()
                    self._write(ready)
        finally:
            if waiting:
                self._write(waiting)

    def _write(self, answers: list[Answer]) -> None:
        arrays = {}
        for field, column in zip(Answer._fields, zip(*answers, strict=True), strict=True):
            arrays[field] = np.concatenate(column) if field in _PER_ATOM else np.array(column)
            if field in _PER_ATOM:
                arrays[f"{field}_ends"] = np.cumsum(list(map(len, column)))
        write_atomic(self.folder / f"{answers[0].place:010}.npz", npz_bytes(arrays))

    def _read(self, name: str, fields: list[str]) -> dict[str, Array]:
        try:
            with np.load(self.folder / name) as arrays:
                return {field: arrays[field] for field in fields}
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise OcdataError(
                f"{self.folder / name} is damaged. Delete it, and it is computed again."
            ) from None
