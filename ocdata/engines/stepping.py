"""Relaxation, MD and series of single points for any engine, one journalled step at a time.

A paused run resumes exactly: the optimiser or integrator starts again from the first frame and is
answered from the history, at no cost, until it reaches new ground.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import Calculator

from ocdata.engines.base import Engine, Job, Piece
from ocdata.engines.journal import Journal
from ocdata.engines.optimizers import minimize
from ocdata.engines.settings import MdSettings, Optimizer, RelaxSettings
from ocdata.engines.surrogate.step import MAX_FREE_ATOMS, next_positions
from ocdata.errors import CalculationError
from ocdata.frames import SAME_POSITION, Frames, fixed_mask

# Å. Forces never break the symmetry of an ideal cut, and a bare slab left on a saddle shifts every
# adsorption energy on it.
_SLAB_SHAKE = 0.02


class _Done(Exception):
    """Breaks out of an optimiser's own loop."""


class _LeftHistory(Exception):
    """The replay asked for a geometry other than the stored one."""


class _Stepper(Calculator):
    """An ASE calculator that replays the history, then computes and journals new frames."""

    implemented_properties = ("energy", "free_energy", "forces")

    def __init__(self, engine: Engine, atoms: Atoms, job: Job, is_done: Callable[[Frames], bool]) -> None:
        super().__init__()
        self._engine, self._job, self._is_done = engine, job, is_done
        self._journal = Journal(job.folder, atoms)
        self._steps = 0
        self._last = Piece(Frames.of(atoms))
        self._deviation = ""
        self.replay = job.history

    def step(self, atoms: Atoms) -> Frames:
        """Compute one new frame."""
        seconds = self._last.core_hours * 3600 / self._job.machine.cores
        if self._job.must_pause(len(self._job.history) + self._steps, seconds):
            raise _Done
        piece = self._engine.single_point(atoms, self._job)
        if not len(piece.frames):
            raise _Done
        has_energy = self._engine.level.energy_kind == "none" or np.isfinite(piece.frames.energies[0])
        if not (has_energy and np.isfinite(piece.frames.forces).all()):
            raise CalculationError("The engine returned an energy or a force that is not a finite number.")
        self._journal.append(piece.frames, piece.core_hours)
        self._steps += 1
        self._last, self._deviation = piece, self._deviation or piece.deviation
        if self._is_done(piece.frames):
            raise _Done
        return piece.frames

    def calculate(self, atoms: Atoms, *args: Any) -> None:
        super().calculate(atoms, *args)
        if len(self.replay):
            frame, self.replay = self.replay[:1], self.replay[1:]
            if np.abs(frame.positions[0] - atoms.positions).max() > SAME_POSITION:
                raise _LeftHistory
        else:
            frame = self.step(atoms)
        energy = float(frame.energies[0])
        self.results = {"energy": energy, "free_energy": energy, "forces": frame.forces[0].copy()}

    def piece(self) -> Piece:
        frames, core_hours = self._journal.read()
        return replace(self._last, frames=frames, core_hours=core_hours, deviation=self._deviation)


def relax_by_single_points(engine: Engine, atoms: Atoms, settings: RelaxSettings, job: Job) -> Piece:
    stepper = _Stepper(engine, atoms, job, lambda frame: frame.is_relaxed(settings.fmax))
    optimizer = settings.optimizer
    if optimizer == "default":
        # L-BFGS can climb back onto a saddle. A slab's frames are no dataset, so any optimiser will do.
        suits = job.role == "slab" and np.count_nonzero(~fixed_mask(atoms)) <= MAX_FREE_ATOMS
        optimizer = "surrogate" if suits else engine.default_optimizer
    moving = atoms.copy()
    if job.role == "slab":
        shake = np.random.default_rng(job.seed).normal(0.0, _SLAB_SHAKE, (len(atoms), 3))
        moving.positions += shake * ~fixed_mask(atoms)[:, None]
    with suppress(_Done):
        if optimizer == "surrogate":
            _follow_surrogate(stepper, moving, job.history)
        else:
            _follow_ase(stepper, moving, job.history, optimizer, engine.level.energy_kind != "none")
    piece = stepper.piece()
    return replace(piece, info={**piece.info, "optimizer": optimizer})


def _follow_surrogate(stepper: _Stepper, moving: Atoms, frames: Frames) -> None:
    while True:  # it keeps no state beyond the frames, so it needs no replay
        if len(frames):
            moving.positions = next_positions(frames)[0]
        frames += stepper.step(moving)


def _follow_ase(
    stepper: _Stepper, moving: Atoms, history: Frames, optimizer: Optimizer, has_energies: bool
) -> None:
    moving.calc = stepper
    try:
        minimize(moving, optimizer, has_energies)
    except _LeftHistory:  # another optimiser, or another processor's rounding
        stepper.reset()
        stepper.replay = history[-1:]
        moving.positions = history.positions[-1]
        minimize(moving, optimizer, has_energies)


def thermal_velocities(atoms: Atoms, temperature: float, seed: int) -> np.ndarray:
    """[N, 3] Maxwell-Boltzmann velocities in ASE's units, zero for fixed atoms."""
    spread = np.sqrt(units.kB * temperature / atoms.get_masses())[:, None]
    velocities = spread * np.random.default_rng(seed).standard_normal((len(atoms), 3))
    velocities[fixed_mask(atoms)] = 0.0
    return velocities


def md_by_single_points(engine: Engine, atoms: Atoms, settings: MdSettings, job: Job) -> Piece:
    from ase.md.verlet import VelocityVerlet

    moving = atoms.copy()
    moving.set_velocities(thermal_velocities(atoms, settings.temperature, job.seed))
    moving.calc = stepper = _Stepper(engine, atoms, job, lambda _: False)
    try:
        with suppress(_Done):
            VelocityVerlet(moving, settings.timestep * units.fs).run(job.max_frames)
    except _LeftHistory:
        raise CalculationError("The stored MD frames do not follow from this task's start.") from None
    return stepper.piece()


def single_points(engine: Engine, images: Sequence[Atoms], job: Job) -> Piece:
    """Label the images that the history does not cover yet."""
    stepper = _Stepper(engine, images[0], job, lambda _: False)
    with suppress(_Done):
        for image in images[len(job.history) :]:
            stepper.step(image)
    return stepper.piece()
