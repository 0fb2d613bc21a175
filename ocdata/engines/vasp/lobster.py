"""LOBSTER on the orbitals of a static VASP run."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from ase.data import covalent_radii
from pymatgen.io.lobster import Lobsterin

from ocdata.engines.base import Job
from ocdata.engines.programs import command_line, run_program
from ocdata.engines.vasp import lobster_files
from ocdata.engines.vasp.inputs import species_order
from ocdata.engines.vasp.potcars import setup_of
from ocdata.errors import CalculationError
from ocdata.frames import Array

if TYPE_CHECKING:
    from ase import Atoms

_BOND_CUSHION = 1.3  # times the covalent diameter of the largest atom
_LONGEST_BOND = 6.0  # Å
_SAME_LENGTH = 1e-3  # Å; LOBSTER prints five decimals


class Lobster:
    def __init__(self, atoms: Atoms, setups: Mapping[str, str], job: Job) -> None:
        self._atoms, self._job = atoms, job
        symbols = atoms.get_chemical_symbols()
        self._basis = {
            element: _basis(element, setup_of(element, setups)) for element in dict.fromkeys(symbols)
        }
        functions = sum(
            2 * "spdf".index(shell[-1]) + 1 for symbol in symbols for shell in self._basis[symbol]
        )
        # One band for each basis function; and some empty ones, since closed shells leave none.
        self.bands = functions + len(atoms) // 2 + 4

    def lobsterin(self) -> str:
        reach = min(_LONGEST_BOND, 2 * _BOND_CUSHION * covalent_radii[self._atoms.numbers].max())
        # The 2s bands of O and N, and with them the bonds within an adsorbate, lie down to -25 eV.
        lines = ["COHPstartEnergy -35.0", "COHPSteps 801", "COHPendEnergy 5.0", "basisSet pbeVaspFit2015"]
        lines += [f"basisfunctions {element} {' '.join(shells)}" for element, shells in self._basis.items()]
        return "\n".join([*lines, f"cohpGenerator from 0.1 to {reach:.2f}", "skipCOOP", ""])

    def analyse(self, folder: Path) -> dict[str, Array] | None:
        """The arrays of the analysis, in our order of atoms. None if the deadline came first."""
        machine = self._job.machine
        (folder / "lobsterin").write_text(self.lobsterin(), encoding="utf-8")
        words = command_line(machine, "lobster_command")
        if not run_program(words, folder, "lobster", machine.cores, self._job.deadline):
            return None
        order = species_order(self._atoms.numbers)
        arrays = lobster_files.read_folder(folder, len(order))
        for name in ("mulliken_charges", "loewdin_charges", "pdos"):
            arrays[name] = arrays[name][np.argsort(order)]
        arrays["bond_atoms"] = order[arrays["bond_atoms"]]
        arrays["bond_translations"] = bond_translations(self._atoms, arrays)
        return arrays


def bond_translations(atoms: Atoms, arrays: Mapping[str, Array]) -> Array:
    """LOBSTER's translations, which refer to atoms wrapped into the cell, for the atoms where they are.

    An atom on a face of the cell may have been wrapped either way, so the bond's length decides.
    """
    (first, second), scaled = arrays["bond_atoms"].T, atoms.get_scaled_positions(wrap=False)
    home = np.floor(scaled + 1e-8).astype(int)
    nudges = np.array(sorted(np.ndindex(3, 3, 3), key=lambda nudge: np.abs(np.subtract(nudge, 1)).sum())) - 1
    candidates = (arrays["bond_translations"] + home[first] - home[second])[:, None] + nudges
    vectors = ((scaled[second] - scaled[first])[:, None] + candidates) @ atoms.cell.array
    fits = np.abs(np.linalg.norm(vectors, axis=2) - arrays["bond_lengths"][:, None]) < _SAME_LENGTH
    if not fits.any(axis=1).all():
        raise CalculationError("The bonds in ICOHPLIST.lobster are not those of this structure.")
    return np.asarray(candidates[np.arange(len(fits)), fits.argmax(axis=1)])


def _basis(element: str, setup: str) -> list[str]:
    """The valence shells of a POTCAR, from pymatgen's table."""
    from pymatgen.core import Lattice, Structure

    alone = Structure(Lattice.cubic(10), [element], [[0, 0, 0]])
    try:
        return list(Lobsterin.get_basis(alone, [setup])[0].split()[1:])
    except ValueError:
        raise CalculationError(
            f"No LOBSTER basis is known for {setup}. Choose another in vasp.setups."
        ) from None
