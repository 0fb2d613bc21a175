"""A result: what a task computed, as one checksummed file.

The file is a zip archive that `numpy.load` opens. Its first member is a small uncompressed summary,
so that a survey of a campaign reads only the first bytes of each file.
"""

import io
import math
import struct
import sys
import zipfile
import zlib
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
import orjson

from ocdata.archives import add_array
from ocdata.calculations.task import Kind, Task
from ocdata.engines.base import Role
from ocdata.errors import OcdataError
from ocdata.frames import Array, Frames

FORMAT_VERSION = 1
SUMMARY_BYTES = 2048
_SUMMARY = "summary.json"
LOCAL_HEADER = struct.Struct("<14xI4xIHH")  # of a zip member: CRC, size, lengths of name and extra field


class CorruptResult(OcdataError):
    def __init__(self, name: object, cause: object) -> None:
        super().__init__(f"{name} is corrupt ({cause}). Restore it from a copy, or delete it and run again.")


class Summary(NamedTuple):
    id: str
    kind: Kind
    role: Role
    finished: bool  # False for a segment, which a later job carries on
    converged: bool  # for a relaxation, by its forces; for the others, by their SCF
    segment: int  # how many calls of the engine it took
    frames: int
    energy: float | None  # of the last frame
    fmax: float  # of the last frame
    core_hours: float
    deviation: str  # how the run left its level of theory, if it did

    @property
    def subject(self) -> str:
        return self.id.partition(".")[0]


@dataclass(frozen=True, eq=False)
class Result:
    task: Task
    frames: Frames  # all so far, stitched; never empty
    finished: bool
    converged: bool
    segment: int = 1
    core_hours: float = 0.0
    deviation: str = ""
    arrays: dict[str, Array] = field(default_factory=dict)
    provenance: list[dict[str, Any]] = field(default_factory=list)  # one entry for each segment

    def summary(self) -> Summary:
        task, last = self.task, self.frames[-1:]
        energy = float(last.energies[0])
        return Summary(
            id=task.id,
            kind=task.kind,
            role=task.role,
            finished=self.finished,
            converged=self.converged,
            segment=self.segment,
            frames=len(self.frames),
            energy=None if math.isnan(energy) else energy,
            fmax=float(np.nan_to_num(last.max_forces()[0], nan=sys.float_info.max)),  # JSON has no NaN
            core_hours=float(self.core_hours),
            deviation=self.deviation[:300],
        )

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            summary = {"format": FORMAT_VERSION, **self.summary()._asdict()}
            archive.writestr(_SUMMARY, orjson.dumps(summary), zipfile.ZIP_STORED)
            archive.writestr("task.json", self.task.model_dump_json())
            archive.writestr(
                "provenance.json", orjson.dumps(self.provenance, option=orjson.OPT_SERIALIZE_NUMPY)
            )
            for name, array in {**self.arrays, **self.frames.arrays()}.items():
                add_array(archive, name, array)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, name: object) -> "Result":
        summary = read_summary(content, name)
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                # Reading a member whole is what makes zipfile verify its checksum.
                members = {member: archive.read(member) for member in archive.namelist()}
            arrays = {
                member.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
                for member, data in members.items()
                if member.endswith(".npy")
            }
            return cls(
                task=Task.model_validate_json(members["task.json"]),
                frames=Frames(**{column.name: arrays.pop(column.name) for column in fields(Frames)}),
                finished=summary.finished,
                converged=summary.converged,
                segment=summary.segment,
                core_hours=summary.core_hours,
                deviation=summary.deviation,
                arrays=arrays,
                provenance=orjson.loads(members["provenance.json"]),
            )
        except Exception as error:  # zipfile answers damage with a dozen different types
            raise CorruptResult(name, str(error).partition("\n")[0] or type(error).__name__) from None


def read_summary(head: bytes, name: object) -> Summary:
    """The summary, from the first SUMMARY_BYTES of a result file."""
    if len(head) < LOCAL_HEADER.size:
        raise CorruptResult(name, "it is cut short")
    checksum, size, name_length, extra_length = LOCAL_HEADER.unpack_from(head)
    start = LOCAL_HEADER.size + name_length + extra_length
    content = head[start : start + size]
    if not content or zlib.crc32(content) != checksum:
        raise CorruptResult(name, "its summary fails its checksum")
    values = orjson.loads(content)
    if values.pop("format") != FORMAT_VERSION:
        raise OcdataError(f"{name} was written by a newer ocdata. Upgrade ocdata to read it.")
    return Summary(**values)
