"""What a VASP run reports, whichever file it is read from."""

import lzma
import math
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson

from ocdata.archives import open_by_suffix
from ocdata.errors import OcdataError
from ocdata.frames import Array, Frames

MAX_SECTION_BYTES = 256 * 2**20  # the header, or one ionic step without its densities of states
MAX_ATOMS = 100_000
UNNAMED_DISPERSION = "unnamed"  # for IVDW, where a file shows a dispersion energy but not its method
_ALWAYS_REPORTED = ("ENCUT", "ISMEAR", "SIGMA", "ISPIN")
_CHUNK_BYTES = 2**18


class Mesh(NamedTuple):
    divisions: tuple[int, int, int]
    monkhorst_pack: bool  # True also where odd divisions make it the same as a Γ-centred mesh

    @classmethod
    def of(cls, divisions: Sequence[int], monkhorst_pack: bool = True) -> "Mesh":
        a, b, c = map(int, divisions)
        return cls((a, b, c), monkhorst_pack or bool(a % 2 and b % 2 and c % 2))


@dataclass(frozen=True, eq=False)
class VaspOutput:
    path: Path
    version: str
    frames: Frames  # the whole ionic steps, in VASP's order of atoms; tags are 0, since VASP has none
    free_energies: Array  # [F]
    parameters: dict[str, Any]  # the value in force of each INCAR tag that the file reports
    incar: dict[str, Any]  # the tags that the user set, as far as the file tells
    potcars: list[str]  # one title for each species, such as "PAW_PBE Cu 22Jun2005"
    valences: Array  # [N]
    mesh: Mesh | str  # or a description, where the k-points are no plain mesh
    ended: bool  # VASP reached its own end, converged or not
    overflowed: int = 0  # steps left out because VASP printed asterisks for their numbers

    def __post_init__(self) -> None:
        for tag in (*_ALWAYS_REPORTED, "NELECT", "ICHARG"):
            value = self.parameters.get(tag, None if tag in _ALWAYS_REPORTED else 0.0)
            if not (isinstance(value, float) and math.isfinite(value)):
                raise ValueError(f"its {tag} is missing or no number")
        if not {"PREC", "LREAL"} <= self.parameters.keys() or len(self.valences) != len(self.frames.numbers):
            raise ValueError("its PREC, LREAL or ZVAL is missing")
        if not (np.abs(np.linalg.det(self.frames.cells)) > 1e-3).all():
            raise ValueError("its cell has no volume")

    @property
    def kind(self) -> Literal["relax", "md", "single_point"]:
        ibrion = self.parameters.get("IBRION", -1)
        if not self.parameters.get("NSW") or ibrion not in (0, 1, 2, 3):
            return "single_point"
        return "relax" if ibrion else "md"


class NoWholeStep(OcdataError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} ends before VASP finished its first ionic step, so it holds no energy. "
            "The output of the job says why it stopped."
        )


class Step(NamedTuple):
    cell: Array
    positions: Array
    forces: Array
    energy: float
    free_energy: float
    scf_converged: bool


class Scanner:
    """Hands out the text between markers, and holds only that much of a file in memory."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._buffer = bytearray()

    def until(self, marker: bytes, keep: bool = True) -> bytes | None:
        """Consume and return all up to the end of `marker`. None if the file ends first."""
        searched = 0
        while (found := self._buffer.find(marker, searched)) < 0:
            if not keep:
                del self._buffer[: -len(marker)]
            searched = max(0, len(self._buffer) - len(marker))
            if searched > MAX_SECTION_BYTES:
                raise ValueError(f"no {marker.decode()} within {MAX_SECTION_BYTES // 2**20} MB")
            if not self._fill():
                return None
        text = bytes(self._buffer[: found + len(marker)])
        del self._buffer[: found + len(marker)]
        return text

    def peek(self, size: int) -> bytes:
        while len(self._buffer) < size and self._fill():
            pass
        return bytes(self._buffer[:size])

    def _fill(self) -> bool:
        try:
            chunk = self._stream.read1(_CHUNK_BYTES)
        except EOFError:  # a compressed file that was cut
            return False
        self._buffer += chunk
        return bool(chunk)


@contextmanager
def scanning(path: Path, what: str) -> Iterator[Scanner]:
    """Open a file, compressed or not. Whatever cannot be parsed inside the block is reported as damage."""
    with open_by_suffix(path, "rb") as stream:
        try:
            yield Scanner(stream)
        except (
            ValueError,
            LookupError,
            TypeError,
            OverflowError,
            OSError,
            zlib.error,
            lzma.LZMAError,
        ) as error:
            raise OcdataError(
                f"{path} is damaged, or is not {what}: {str(error)[:200]}. Copy it again from the run."
            ) from None


def between(text: bytes, start: bytes, end: bytes) -> bytes:
    """What follows the first `start`, up to the next `end`."""
    first = text.find(start)
    last = text.find(end, first + len(start))
    if first < 0 or last < 0:
        raise ValueError(f"{start.decode().strip()} is missing")
    return text[first + len(start) : last]


def real(word: bytes) -> float:
    """A Fortran number, or NaN for the asterisks of one that did not fit."""
    return math.nan if b"*" in word else float(word)


def table(text: bytes, rows: int, columns: int) -> Array:
    """Numbers in fixed columns, where a wide one may touch its neighbour. All NaN if one did not fit."""
    if b"*" in text or b"NaN" in text:
        return np.full((rows, columns), math.nan)
    if len(words := text.split()) != rows * columns:
        words = text.replace(b"-", b" -").split()
    if len(words) != rows * columns:
        raise ValueError(f"a table has {len(words)} numbers where {rows * columns} belong")
    try:
        numbers = orjson.loads(b"[%s]" % b",".join(words))  # several times quicker than float()
    except orjson.JSONDecodeError:  # some compilers write .5
        numbers = list(map(float, words))
    values = np.array(numbers, float).reshape(rows, columns)
    return values if np.isfinite(values).all() else np.full_like(values, math.nan)


def tag_value(text: str) -> Any:
    """The value of a tag as VASP prints it: a flag, a number, a list of those, or text."""
    values: list[Any] = []
    for word in text.split():
        if word.strip(".").upper() in ("T", "F", "TRUE", "FALSE"):
            values.append(word.strip(".")[0] in "Tt")
        elif re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([Ee][-+]?\d+)?", word):
            values.append(float(word))
        else:
            return text.strip()
    return values[0] if len(values) == 1 else values or ""


def scf_converged(steps: int, last_change: float, parameters: Mapping[str, Any]) -> bool:
    """Stopping short of NELM is not enough: a hard stop does that too, and VASP 5 calls both converged."""
    return bool(steps < parameters["NELM"] and abs(last_change) < 10 * parameters["EDIFF"] + 1e-7)


def element_of(title: str) -> str:
    """From a POTCAR's title. The element column of vasprun.xml cuts some symbols short."""
    words = title.split()
    match = re.match(r"[A-Z][a-z]?", words[min(1, len(words) - 1)])
    if not match:
        raise ValueError(f"the POTCAR title {title!r} names no element")
    return match[0]


def atomic_numbers(titles: Sequence[str], counts: Sequence[int]) -> Array:
    from ase.data import atomic_numbers as by_symbol

    if not titles or len(titles) != len(counts) or min(counts) < 0 or not 0 < sum(counts) <= MAX_ATOMS:
        raise ValueError(f"its species and their counts disagree, or it has over {MAX_ATOMS:,} atoms")
    return np.repeat([by_symbol[element_of(title)] for title in titles], counts)


def whole_atoms_fixed(free: Array, path: Path) -> Array:
    """The mask of fixed atoms, from the [N, 3] flags of selective dynamics."""
    if (free.any(axis=1) != free.all(axis=1)).any():
        raise OcdataError(
            f"{path} fixes some atoms along only one or two axes. Only whole atoms can be fixed or free."
        )
    return np.asarray(~free.any(axis=1))


def collect(path: Path, steps: Sequence[Step], numbers: Array, fixed: Array) -> tuple[Frames, Array]:
    """The frames and free energies of the steps whose numbers are all there. A table is all NaN or none."""
    whole = [step for step in steps if math.isfinite(step.energy + step.positions[0, 0] + step.forces[0, 0])]
    if not whole:
        if steps:
            raise OcdataError(f"{path} has asterisks or NaN for its energies or forces: the run diverged.")
        raise NoWholeStep(path)
    cells, positions, forces, energies, free_energies, converged = map(np.array, zip(*whole, strict=True))
    tags = np.zeros(len(numbers), int)
    return Frames(numbers, tags, fixed, cells, positions, energies, forces, converged), free_energies
