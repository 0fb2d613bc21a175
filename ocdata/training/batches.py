"""The stream of training steps. It can begin at any step, and holds only what it is about to use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocdata.dataset.sample import Sample
from ocdata.errors import OcdataError
from ocdata.frames import Array
from ocdata.models.graph import Graph, Structure, build_graph
from ocdata.models.predictor import in_passes
from ocdata.models.recipes import Recipe
from ocdata.training.data import Entries
from ocdata.training.order import Shuffle, balanced_shares

_STEPS_AT_ONCE = 256


class Pass(NamedTuple):
    """As many structures as go through the network at once, with their labels."""

    graph: Graph
    energies: Tensor | None  # [B]
    forces: Tensor | None  # [N, 3]
    free: Tensor  # [N] bool


class Step(NamedTuple):
    passes: list[Pass]  # this process's share; at the end of an epoch there may be none
    size: int  # structures over all processes


def structure_of(sample: Sample) -> Structure:
    return Structure(sample.numbers, sample.positions, sample.cell, sample.tags)


def labels(samples: Sequence[Sample], name: str) -> list[Any]:
    """Each sample's `energy`, `forces` or `relaxed_positions`, which must be there and finite."""
    values = [getattr(sample, name) for sample in samples]
    for sample, value in zip(samples, values, strict=True):
        if value is None or not np.isfinite(value).all():
            what = f"{'no' if value is None else 'NaN or infinite'} {name.replace('_', ' ')}"
            raise OcdataError(
                f"Frame {sample.fid} of system {sample.sid} has {what}. "
                "Use a labelled split, or export the data again without that entry."
            )
    return values


def make_pass(samples: Sequence[Sample], recipe: Recipe) -> Pass:
    energies = np.array(labels(samples, "energy"), float) if recipe.energy_coefficient else None
    forces = np.concatenate(labels(samples, "forces"), dtype=float) if recipe.force_coefficient else None
    return Pass(
        build_graph(list(map(structure_of, samples)), recipe.cutoff, recipe.max_neighbors),
        None if energies is None else torch.from_numpy(energies),
        None if forces is None else torch.from_numpy(forces),
        torch.from_numpy(~np.concatenate([sample.fixed for sample in samples])),
    )


@dataclass(frozen=True)
class Steps:
    entries: Entries
    recipe: Recipe
    seed: int
    atoms_per_pass: int
    rank: int = 0
    ranks: int = 1

    def after(self, shown: int, loaders: int = 0) -> Iterator[Step]:
        """The steps that are left once `shown` structures have been learnt from."""
        plan = self._plan(shown)
        steps: Any = map(self.__getitem__, plan)
        if loaders:
            dataset: Any = self
            steps = torch.utils.data.DataLoader(
                dataset,
                None,
                sampler=plan,
                num_workers=loaders,
                collate_fn=_same,
                multiprocessing_context="spawn",
            )
        for step in steps:
            if isinstance(step, OcdataError):
                raise step
            yield step

    def __getitem__(self, places: Array) -> Step | OcdataError:
        try:
            share = (
                places[balanced_shares(self.entries.sizes(places), self.ranks)[self.rank]]
                if self.ranks > 1
                else places
            )
            passes = in_passes(self.entries.read(share), self.atoms_per_pass)
            return Step([make_pass(samples, self.recipe) for samples in passes], len(places))
        except OcdataError as error:  # raised in a loader, it would come back with a traceback in its text
            return error

    def _plan(self, shown: int) -> Iterator[Array]:
        length, size = len(self.entries), self.recipe.batch_size * self.ranks
        for epoch in range(shown // length, self.recipe.epochs):
            shuffle = Shuffle(length, f"epoch {epoch} of seed {self.seed}")
            for start in range(max(0, shown - epoch * length), length, size * _STEPS_AT_ONCE):
                block = shuffle(np.arange(start, min(length, start + size * _STEPS_AT_ONCE)))
                yield from np.split(block, range(size, len(block), size))


def _same(step: Any) -> Any:
    return step
