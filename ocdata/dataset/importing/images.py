"""The labelled structures of `.traj` and extended XYZ files, one at a time."""

import io
import lzma
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from ocdata.archives import OPENERS, open_by_suffix
from ocdata.dataset.importing.run import MAX_ATOMS
from ocdata.errors import OcdataError
from ocdata.frames import Array, Frames

MAX_LINE = 100_000
# Where others than ASE keep the labels. The free energy is no substitute for the energy at σ → 0.
_ENERGY_KEYS = ("energy", "ref_energy", "dft_energy", "total_energy")
_FORCE_KEYS = ("forces", "force", "ref_forces", "dft_forces")


@contextmanager
def text_lines(path: Path) -> Iterator[Iterator[str]]:
    def lines(stream: Any) -> Iterator[str]:
        while line := stream.readline(MAX_LINE):
            if len(line) == MAX_LINE:
                raise OcdataError(f"{path} has a line of over {MAX_LINE:,} characters. Is it a text file?")
            yield line

    try:
        with open_by_suffix(path, "rt", encoding="utf-8-sig") as stream:
            yield lines(stream)
    except UnicodeDecodeError:
        raise OcdataError(f"{path} is not text in UTF-8. Save it in that encoding.") from None
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise OcdataError(f"{path} is damaged or cut short ({error}). Copy it again.") from None


def xyz_images(path: Path) -> Iterator[Atoms]:
    """ASE parses each frame. On its own it would stop, without a word, at the first empty line."""
    from ase.io.extxyz import read_xyz

    with text_lines(path) as lines:
        for number, line in enumerate(filter(str.strip, lines), 1):
            where = f"{path}, frame {number:,}"
            if not (line.strip().isdecimal() and len(line.strip()) < 9 and 0 < int(line) <= MAX_ATOMS):
                raise OcdataError(
                    f"{where}: expected 1 to {MAX_ATOMS:,} atoms, but found {line.strip()[:40]!r}. "
                    "Correct the count above, or remove that line."
                )
            body = list(islice(filter(str.strip, lines), int(line) + 1))
            if len(body) <= int(line) or _is_cut(body):
                raise OcdataError(f"{where} is cut short, or has no line with its cell and energy. Mend it.")
            with _parsing(where, "extended XYZ"):
                atoms = next(read_xyz(io.StringIO("".join([line, *body]).rstrip() + "\n"), 0))
                if len({len(row.split()) for row in body[1:]}) > 1:
                    raise ValueError("its rows have different numbers of columns")
            yield atoms


def _is_cut(body: list[str]) -> bool:
    """A last number that has lost digits shows only against columns of fixed width."""
    widths = {len(row.rstrip()) for row in body[1:-1]}
    return not body[-1].endswith("\n") and len(widths) == 1 and len(body[-1].rstrip()) < min(widths)


def traj_images(path: Path) -> Iterator[Atoms]:
    from ase.io.trajectory import TrajectoryReader

    with open_by_suffix(path, "rb") as stream:
        with _parsing(str(path), "an ASE trajectory"):
            reader = TrajectoryReader(
                stream if path.suffix.lower() not in OPENERS else io.BytesIO(stream.read())
            )
        for index in range(len(reader)):
            with _parsing(f"{path}, frame {index + 1:,}", "an ASE trajectory"):
                atoms = reader[index]
            yield atoms


@contextmanager
def _parsing(where: str, what: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # ASE answers a bad file with a dozen different types
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise OcdataError(f"{where} cannot be read as {what}: {cause}. Mend it, or copy it again.") from None


def labelled_frame(atoms: Atoms, where: str) -> Frames | None:
    """One frame with its energy and raw forces; None if it has neither."""
    stored = getattr(atoms.calc, "results", {})
    values = {
        key.lower(): value for part in (atoms.info, atoms.arrays, stored) for key, value in part.items()
    }
    energy, forces = (_only(values, keys, where) for keys in (_ENERGY_KEYS, _FORCE_KEYS))
    if energy is None and forces is None:
        return None
    if energy is None or forces is None:
        lacking = "energy" if energy is None else "forces"
        raise OcdataError(f"{where} has no {lacking}. Save each frame with `energy` and `forces`.")
    if energy.size != 1 or forces.shape != (len(atoms), 3):
        raise OcdataError(f"{where} needs one energy, and three force components for each atom.")
    converged = str(values.get("scf_converged", True)).upper() not in ("FALSE", "F", "0")
    try:
        return Frames.of(atoms, [atoms.positions], energy, [forces], converged)
    except OcdataError as error:
        raise OcdataError(f"{where}: {error}") from None


def _only(values: dict[str, Any], keys: tuple[str, ...], where: str) -> Array | None:
    present = {key: np.asarray(values[key]) for key in keys if values.get(key) is not None}
    for key, value in present.items():
        if value.dtype.kind not in "fiu":
            raise OcdataError(
                f"{where}: its {key} is {str(values[key])[:40]!r}. Write a plain number, in eV."
            )
        first = next(iter(present))
        if key != first and not (
            value.shape == present[first].shape and np.allclose(value, present[first], rtol=0, equal_nan=True)
        ):
            raise OcdataError(f"{where} has both {first} and {key}, and they differ. Keep the one to import.")
    return next(iter(present.values()), None)
