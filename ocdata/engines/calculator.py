"""Any ASE calculator as an engine."""

from __future__ import annotations

import math
import re
import sys
import time
from abc import abstractmethod
from contextlib import redirect_stdout
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ocdata.engines.base import Engine, Job, Level, Piece
from ocdata.engines.machine import Machine
from ocdata.errors import MachineError
from ocdata.factories import import_factory
from ocdata.frames import Array, Frames

if TYPE_CHECKING:
    from ase import Atoms
    from ase.calculators.calculator import Calculator


def energy_and_forces(calculator: Calculator, atoms: Atoms, has_energy: bool = True) -> tuple[float, Array]:
    """The forces are raw: those on fixed atoms are not zeroed."""
    image = atoms.copy()
    image.calc = calculator
    forces = image.get_forces(apply_constraint=False)
    return image.get_potential_energy() if has_energy else math.nan, forces


class CalculatorEngine(Engine):
    """An engine that keeps one calculator for all its calculations."""

    @abstractmethod
    def make_calculator(self) -> Calculator: ...

    @cached_property
    def calculator(self) -> Calculator:
        try:
            with redirect_stdout(sys.stderr):
                return self.make_calculator()
        except Exception as error:
            raise MachineError(f"The {self.level.engine} engine did not start: {error}") from error

    def check(self, machine: Machine) -> None:
        _ = self.calculator

    def single_point(self, atoms: Atoms, job: Job) -> Piece:
        calculator, start = self.calculator, time.perf_counter()
        energy, forces = energy_and_forces(calculator, atoms, self.level.energy_kind != "none")
        core_hours = (time.perf_counter() - start) * job.machine.cores / 3600
        return Piece(Frames.of(atoms, [atoms.positions], [energy], [forces]), core_hours)


class FactoryEngine(CalculatorEngine):
    """The calculator that `module:factory` returns when called with the `[calculator]` settings.

    Its energies are total ones, unless the factory has an `energy_kind` attribute that says otherwise.
    """

    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self._factory, self._arguments = import_factory(name), arguments
        self.level = Level(
            engine=re.sub(r"\W", "_", name.rpartition(":")[2], flags=re.ASCII).lower(),
            physics={"factory": name, **({"arguments": arguments} if arguments else {})},
            energy_kind=getattr(self._factory, "energy_kind", "total"),
        )

    def make_calculator(self) -> Calculator:
        return self._factory(**self._arguments)
