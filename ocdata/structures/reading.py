"""Users' structure files. Only formats that hold plain data are opened."""

from __future__ import annotations

import io
import re
import warnings
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ocdata.errors import OcdataError

if TYPE_CHECKING:
    from ase import Atoms

MAX_BYTES = 20_000_000
MAX_CIF_SITES = 2000  # ASE compares every pair of them
_BY_SUFFIX = {".cif": "cif", ".xyz": "extxyz", ".extxyz": "extxyz", ".vasp": "vasp", ".traj": "traj"}
_VASP_NAMES = ("poscar", "contcar")


def is_generic(path: Path) -> bool:
    """Whether a file's name, like POSCAR, says nothing of what is in it."""
    return path.stem.lower() in _VASP_NAMES


def read_structures(path: Path) -> list[Atoms]:
    """Every structure in a CIF, POSCAR, (extended) XYZ or ASE trajectory file."""
    import ase.io

    if not path.is_file():
        raise OcdataError(f"{path} is not a file. Check the path.")
    name = path.name.lower()
    kind = _BY_SUFFIX.get(path.suffix.lower(), "vasp" if any(word in name for word in _VASP_NAMES) else None)
    if kind is None:
        raise OcdataError(f"{path}: name it POSCAR, CONTCAR or *{', *'.join(_BY_SUFFIX)}, to say what it is.")
    if path.stat().st_size > MAX_BYTES:
        raise OcdataError(f"{path} is over {MAX_BYTES // 10**6} MB, too large for a structure file.")
    try:
        with warnings.catch_warnings(action="ignore"):
            if kind == "traj":
                found = list(ase.io.Trajectory(path))
            else:
                text = path.read_text(encoding="utf-8-sig", errors="replace").rstrip() + "\n"
                stream = io.StringIO(text)
                stream.name = str(path)  # a VASP 4 file leaves its elements to the POTCAR beside it
                found = _read_cif(text) if kind == "cif" else ase.io.read(stream, ":", kind)
    except Exception as error:  # ASE's parsers answer bad input with any type at all
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise OcdataError(
            f"{path} cannot be read as {kind} ({cause}). Check that it is whole, and saved as UTF-8."
        ) from None
    if not found or not all(map(len, found)):
        raise OcdataError(f"{path} holds no atoms. Check that it is whole, and saved as UTF-8.")
    return list(found)


def _read_cif(text: str) -> list[Atoms]:
    from ase.io.cif import parse_cif

    stream = io.BytesIO(text.encode("ascii", "replace"))
    blocks = [block for block in parse_cif(stream) if block.has_structure()]
    if any(len(block.get_symbols()) > MAX_CIF_SITES for block in blocks):
        raise ValueError(f"it lists over {MAX_CIF_SITES:,} sites; save it as POSCAR or extended XYZ")
    return [block.get_atoms(store_tags=True) for block in blocks]


def read_structure(path: Path) -> Atoms:
    """The one structure in a file, or the last frame of a trajectory."""
    *earlier, last = read_structures(path)
    if any(not np.array_equal(atoms.numbers, last.numbers) for atoms in earlier):
        raise OcdataError(f"{path} holds {len(earlier) + 1} different structures. Give each its own file.")
    return last


def check_atoms(atoms: Atoms, name: str, max_atoms: int) -> None:
    """Refuse what no calculation could use."""
    if not 0 < len(atoms) <= max_atoms:
        raise OcdataError(f"{name} has {len(atoms):,} atoms, and the limit is 1 to {max_atoms:,}.")
    if not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell.array).all()):
        raise OcdataError(f"{name} has a position or cell vector that is not a number. Correct it.")
    if atoms.numbers.min() < 1 or atoms.numbers.max() > 96:
        raise OcdataError(f"{name} has an atom that is not one of the elements H to Cm. Correct it.")
    for shares in atoms.info.get("occupancy", {}).values():
        if len(shares) > 1 or any(
            share not in ("?", ".") and abs(share - 1) > 1e-3 for share in shares.values()
        ):
            site = ", ".join(f"{element} {share}" for element, share in shares.items())
            raise OcdataError(
                f"{name} has a partly occupied site ({site}). Give an ordered cell, with every occupancy 1."
            )
    _check_stated_formula(atoms, name)


def _check_stated_formula(atoms: Atoms, name: str) -> None:
    """A CIF that is cut short, lacks its symmetry or has two elements on one site still reads."""
    formula = str(atoms.info.get("_chemical_formula_sum", ""))
    terms = [re.fullmatch(r"([A-Z][a-z]?)(\d+\.?\d*|\.\d+)?", word) for word in formula.split()]
    if not terms or not all(terms):
        return
    shares: dict[str, float] = defaultdict(float)
    for term in filter(None, terms):
        shares["H" if term[1] == "D" else term[1]] += float(term[2] or 1)
    counts, total = atoms.symbols.formula.count(), sum(shares.values())
    if any(abs(shares[e] * len(atoms) - counts.get(e, 0) * total) > 0.1 * total for e in {*shares, *counts}):
        raise OcdataError(
            f"{name} states the formula {formula}, but its sites make {atoms.get_chemical_formula()}. "
            "Check that it lists every atom and its symmetry, or correct _chemical_formula_sum."
        )


def check_no_overlap(atoms: Atoms, name: str) -> None:
    from ase.data import covalent_radii
    from ase.neighborlist import neighbor_list

    if atoms.get_volume() < 2 * len(atoms):
        raise OcdataError(f"{name} has under 2 Å³ for each atom. Check that its cell is in Å.")
    first, second, distances = neighbor_list("ijd", atoms, covalent_radii[atoms.numbers] / 2)
    if len(first):
        raise OcdataError(
            f"{name}: atoms {first[0]} and {second[0]} overlap, {distances[0]:.2f} Å apart. "
            "Check for repeated atoms, and that positions and cell are in Å."
        )
