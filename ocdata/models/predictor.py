"""Energies and forces of many structures, in batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

import numpy as np
from more_itertools import constrained_batches

from ocdata.errors import OcdataError
from ocdata.frames import Array, EnergyKind
from ocdata.models.checkpoints import load_model
from ocdata.models.devices import atoms_per_pass, choose_device, explaining_memory, is_out_of_memory
from ocdata.models.graph import Structure
from ocdata.models.model import Model

if TYPE_CHECKING:
    from ase import Atoms


class _HasAtoms(Protocol):
    @property
    def numbers(self) -> Array: ...


Item = TypeVar("Item", bound=_HasAtoms)


class Prediction(NamedTuple):
    energy: float  # eV, of the predictor's energy_kind; NaN from a force-only model
    forces: Array | None  # [N, 3] eV/Å, raw: those on fixed atoms are not zeroed; None for IS2RE


def in_passes(structures: Iterable[Item], atoms: int) -> Iterator[Sequence[Item]]:
    """Runs of structures with at most that many `atoms` together, or else of one structure."""
    return constrained_batches(structures, atoms, get_len=lambda each: len(each.numbers), strict=False)


class Predictor:
    """Call it with a list of `Atoms`, and it returns a `Prediction` for each."""

    def __init__(
        self,
        model: Model | Path | str,
        device: str | None = None,
        factory: str | None = None,
        allow_unseen: bool = False,
    ) -> None:
        """A checkpoint goes to the GPU if there is one; a `Model` stays where it is unless told."""
        self.name = "The model" if isinstance(model, Model) else str(model)
        self.model = model if isinstance(model, Model) else load_model(model, factory)
        if device or not isinstance(model, Model):
            self.model.to(choose_device(device or "auto"))
        self.allow_unseen = allow_unseen
        self.atoms_per_pass = atoms_per_pass(self.model)

    @property
    def energy_kind(self) -> EnergyKind:
        return self.model.energy_kind

    @property
    def task(self) -> str:
        return self.model.architecture.task

    def require_forces(self) -> None:
        if self.task != "s2ef":
            raise OcdataError(
                f"{self.name} predicts relaxed energies directly (IS2RE), and has no forces. "
                "Use `ocdata predict` with it, or train a model with --task s2ef."
            )

    def check_elements(self, numbers: Iterable[int]) -> None:
        if not self.allow_unseen and (unseen := self.model.unseen(numbers)):
            raise OcdataError(
                f"{self.name} never saw {', '.join(unseen)} in training, so its answer would mean nothing. "
                "Fine-tune it on data with those elements (`ocdata train --from`). `predict` and `relax` "
                "answer anyway with --allow-unseen, and ModelCalculator with allow_unseen=True."
            )

    def __call__(self, images: Iterable[Atoms], forces: bool = True) -> list[Prediction]:
        return list(self.stream(map(Structure.of, images), forces))

    def stream(self, structures: Iterable[Structure], forces: bool = True) -> Iterator[Prediction]:
        """As a call, but lazily, so that memory stays flat."""
        for batch in in_passes(structures, self.atoms_per_pass):
            self.check_elements(np.unique(np.concatenate([structure.numbers for structure in batch])))
            training = self.model.training
            try:
                if training:
                    self.model.eval()
                with explaining_memory(
                    "One structure is too large for it here. Try --device cpu or a smaller size."
                ):
                    predictions = self._predict(batch, forces and self.task == "s2ef")
            finally:
                if training:
                    self.model.train()
            yield from predictions

    def _predict(self, batch: Sequence[Structure], with_forces: bool) -> list[Prediction]:
        try:
            energies, forces = self.model(self.model.graph(batch), with_forces)
        except (MemoryError, RuntimeError) as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
        else:
            if not (energies.isfinite().all() and (forces is None or forces.isfinite().all())):
                raise OcdataError(
                    f"{self.name} gave an energy or force that is not a number. Check the structure."
                )
            ends = np.cumsum([len(structure.numbers) for structure in batch])[:-1]
            each = [None] * len(batch) if forces is None else np.split(forces.cpu().numpy(), ends)
            values = [np.nan] * len(batch) if self.energy_kind == "none" else energies.tolist()
            return list(map(Prediction, values, each))
        # Outside the except block, whose traceback keeps the failed pass's tensors alive.
        self.atoms_per_pass = max(1, self.atoms_per_pass // 2)
        half = len(batch) // 2
        return self._predict(batch[:half], with_forces) + self._predict(batch[half:], with_forces)
