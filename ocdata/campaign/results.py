"""The results of one level of theory.

They lie in up to 256 folders, chosen by a hash of the subject, so one listing tells all about a system:

    <task>.npz            finished
    <task>.part<n>.npz    paused; it holds every frame so far, so the highest n is the only one needed
    <task>.failed         why the last attempt failed
    pack-<digest>.zip     finished results folded together, with an index of their summaries
"""

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from ocdata.calculations.protocol import Protocol
from ocdata.calculations.result import SUMMARY_BYTES, CorruptResult, Result, Summary, read_summary
from ocdata.calculations.task import KINDS
from ocdata.campaign import pack_files
from ocdata.campaign.pins import check_pin, pin
from ocdata.campaign.records import damaged, read_json
from ocdata.engines.base import EngineSpec, Level
from ocdata.engines.vasp.level import PAPER_GAS_ENERGIES
from ocdata.files import publish, visible_names, write_atomic
from ocdata.schema import validate

_CACHED_SECONDS = 30e-6  # a summary that takes longer than this came from the disk, not from memory


@dataclass
class Survey:
    """What a level holds, by task id."""

    summaries: dict[str, Summary] = field(default_factory=dict)  # finished results and latest segments
    failures: dict[str, str] = field(default_factory=dict)  # causes, for tasks that are not finished
    corrupt: dict[str, str] = field(default_factory=dict)  # messages that name the file

    def is_finished(self, task_id: str) -> bool:
        return task_id in self.summaries and self.summaries[task_id].finished


class ResultStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _record(self) -> dict[str, Any]:
        return read_json(self.folder / "level.json")

    @cached_property
    def level(self) -> Level:
        level = validate(Level, self._record["level"], self.folder / "level.json")
        if level.id != self.folder.name or level.gas_energies not in (None, PAPER_GAS_ENERGIES):
            raise damaged(self.folder / "level.json", "it is not the level that its folder is named after")
        return level

    @property
    def engine(self) -> EngineSpec | None:
        """The engine that the level began with; None if it began with imported results."""
        return self._record["engine"] and validate(EngineSpec, self._record["engine"], self.folder)

    def exists(self) -> bool:
        return (self.folder / "level.json").exists()

    def register(self, level: Level, engine: EngineSpec | None) -> None:
        if not self.exists():
            record = {"level": level.model_dump(), "engine": engine and engine.model_dump()}
            publish(self.folder / "level.json", orjson.dumps(record, option=orjson.OPT_INDENT_2))

    def pin_protocol(self, protocol: Protocol, kind: str) -> None:
        if values := protocol.defining(kind):
            pin(self.folder / f"{kind}.json", values, f"the {kind} results in {self.folder} were")

    def check_protocol(self, protocol: Protocol) -> None:
        for kind in KINDS:
            work = f"the {kind} results in {self.folder} were"
            check_pin(self.folder / f"{kind}.json", protocol.defining(kind), work)

    def shards(self) -> list[Path]:
        return [self.folder / name for name in sorted(visible_names(self.folder)) if len(name) == 2]

    def has_results(self) -> bool:
        return any(
            name.endswith((".npz", ".zip")) for shard in self.shards() for name in visible_names(shard)
        )

    def publish(self, result: Result) -> bool:
        """Store a result or a segment, and drop what it supersedes. False if another worker was first."""
        task_id = result.task.id
        shard = self._shard(task_id)
        if self.is_finished(task_id):
            return False
        name = f"{task_id}.npz" if result.finished else f"{task_id}.part{result.segment}.npz"
        if not publish(shard / name, result.to_bytes()):
            return False
        (shard / f"{task_id}.failed").unlink(missing_ok=True)
        for number, path in self._segments(task_id):
            if result.finished or number < result.segment:
                path.unlink(missing_ok=True)
        return True

    def record_failure(self, task_id: str, cause: str) -> None:
        write_atomic(self._shard(task_id) / f"{task_id}.failed", cause)

    def is_finished(self, task_id: str) -> bool:
        # The loose file first: `pack` removes it only after the pack is there.
        return (self._shard(task_id) / f"{task_id}.npz").exists() or self._pack_of(task_id) is not None

    def load(self, task_id: str) -> Result | None:
        """The finished result, else the latest segment, else None."""
        path = self._shard(task_id) / f"{task_id}.npz"
        try:
            return Result.from_bytes(path.read_bytes(), path)
        except FileNotFoundError:
            pass
        if pack := self._pack_of(task_id):
            return Result.from_bytes(pack_files.read_packed(pack, task_id), f"{path.name} in {pack}")
        for _, segment in sorted(self._segments(task_id), reverse=True):
            try:
                return Result.from_bytes(segment.read_bytes(), segment)
            except FileNotFoundError:  # a worker has just superseded it
                return self.load(task_id)
        return None

    def survey(self, subject: str | None = None) -> Survey:
        """The summaries and failures of every task, or of one subject's."""
        survey, start = Survey(), time.monotonic()
        for shard in [self._shard(subject)] if subject else self.shards():
            if 0 < len(survey.summaries) * _CACHED_SECONDS < time.monotonic() - start:
                _read_ahead(shard)
            while not _survey_shard(shard, f"{subject}." if subject else "", survey):
                pass
        for task_id in [task_id for task_id in survey.failures if survey.is_finished(task_id)]:
            del survey.failures[task_id]
        return survey

    def _shard(self, task_id: str) -> Path:
        return self.folder / f"{zlib.crc32(task_id.partition('.')[0].encode()) & 255:02x}"

    def _segments(self, task_id: str) -> Iterator[tuple[int, Path]]:
        shard, prefix = self._shard(task_id), f"{task_id}.part"
        for name in visible_names(shard):
            if name.startswith(prefix):
                yield int(name.removeprefix(prefix).removesuffix(".npz")), shard / name

    def _pack_of(self, task_id: str) -> Path | None:
        shard = self._shard(task_id)
        for name in visible_names(shard):
            if name.startswith(pack_files.PREFIX) and pack_files.holds(shard / name, task_id):
                return shard / name
        return None


def _read_ahead(shard: Path) -> None:
    """Ask for all the summaries at once. On a cold disk that halves the time of a survey."""
    for name in visible_names(shard) if hasattr(os, "posix_fadvise") else ():
        with suppress(OSError):
            descriptor = os.open(f"{shard}/{name}", os.O_RDONLY)
            try:
                os.posix_fadvise(descriptor, 0, SUMMARY_BYTES, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


def _survey_shard(shard: Path, prefix: str, survey: Survey) -> bool:
    """Add one folder to `survey`. False if a file vanished meanwhile, so that it must be listed again."""
    folder = f"{shard}/"  # plain strings and descriptors: pathlib would triple the time of `status`
    for name in visible_names(shard):
        try:
            if name.startswith(pack_files.PREFIX):
                packed = pack_files.packed_summaries(shard / name)
                survey.summaries.update((row.id, row) for row in packed if row.id.startswith(prefix))
            elif name.startswith(prefix) and name.endswith(".failed"):
                survey.failures[name.removesuffix(".failed")] = (shard / name).read_text(encoding="utf-8")
            elif name.startswith(prefix) and name.endswith(".npz"):
                descriptor = os.open(folder + name, os.O_RDONLY)
                try:
                    summary = read_summary(os.read(descriptor, SUMMARY_BYTES), folder + name)
                finally:
                    os.close(descriptor)
                rival = survey.summaries.get(summary.id)
                if rival is None or (summary.finished, summary.segment) > (rival.finished, rival.segment):
                    survey.summaries[summary.id] = summary
        except CorruptResult as error:
            survey.corrupt[name.removesuffix(".npz").partition(".part")[0]] = str(error)
        except FileNotFoundError:
            if not os.path.lexists(folder + name):
                return False
            raise
    return True
