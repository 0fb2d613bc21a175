"""Train a model: from a dataset to a run's folder. The same call again resumes it."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from more_itertools import always_iterable

from ocdata.errors import OcdataError
from ocdata.leases import exclusive
from ocdata.models.checkpoints import BEST, read_checkpoint
from ocdata.models.devices import atoms_per_pass as default_atoms_per_pass
from ocdata.models.devices import cpu_threads
from ocdata.models.recipes import Recipe
from ocdata.processes import available_cores
from ocdata.progress import Progress, silent
from ocdata.training import runs
from ocdata.training.batches import Steps
from ocdata.training.data import open_training_data
from ocdata.training.loop import Trainer
from ocdata.training.ranks import joining
from ocdata.training.setup import Request, starting_model

_BATCH_NORM_ATOMS = 600  # its statistics need several structures
_LOADERS_PER_GPU = 6


def train(
    data: Path | str = "campaign/lmdb",
    output: Path | str | None = None,
    model: str | None = None,
    task: str | None = None,
    *,
    size: str | None = None,
    variant: str | None = None,
    epochs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    seed: int = 0,
    subset: int | None = None,
    sources: Sequence[str] | None = None,
    validation: Sequence[Path | str] = (),
    energy: str | None = None,
    start_from: Path | str | None = None,
    runs_folder: Path | str = "campaign/runs",
    max_seconds: float | None = None,
    device: str = "auto",
    jobs: int | None = None,
    atoms_per_pass: int | None = None,
    progress: Progress = silent,
) -> runs.TrainingResult:
    """Train `model` (by default SchNet) for `task` (by default S2EF) into `output`.

    With no `output`, the run gets a folder of its own in `runs_folder`. With no `size`, one is picked to
    suit the data and the device. `subset` learns from that many structures, nested for one `seed`.
    `sources` are among relax, md and rattled. `start_from` is a checkpoint to fine-tune. After
    `max_seconds` the run pauses, with its best weights so far.
    """
    deadline = time.monotonic() + (math.inf if max_seconds is None else max_seconds)
    overrides = {**(overrides or {}), **({} if epochs is None else {"epochs": epochs})}
    request = Request.of(model, task, size, variant, overrides, seed, start_from)
    found = open_training_data(
        Path(data),
        request.task,
        list(always_iterable(sources)),
        list(map(Path, always_iterable(validation))),
        energy,
    )
    if subset is not None:
        if not 0 < subset <= len(found.train):
            raise OcdataError(
                f"A subset of {subset:,} was asked for, but {data} has {len(found.train):,} to learn from."
            )
        found = replace(found, train=found.train.at_most(subset, f"subset of seed {seed}"))
    identity = json.loads(json.dumps(request.identity(found), default=str))
    with ExitStack() as stack:
        ranks = stack.enter_context(joining(device))
        on_gpu = ranks.device.type == "cuda"
        stack.enter_context(torch.random.fork_rng(devices=[ranks.device.index or 0] if on_gpu else []))

        def open_run() -> tuple[Path, dict[str, Any], runs.TrainingResult | None, bool]:
            wanted = Path(output) if output else Path(runs_folder) / request.name
            folder = runs.choose_folder(wanted, identity, numbered=not output)
            stack.enter_context(exclusive(folder))
            record = runs.read_record(folder) or {"request": identity, **request.choose_recipe(found, on_gpu)}
            return folder, record, runs.read_result(folder), (folder / runs.LAST).is_file()

        folder, record, earlier, resuming = ranks.ask_leader(open_run)
        if earlier and earlier.finished and earlier.checkpoint.is_file():
            return replace(
                earlier, notes=[*earlier.notes, "This run had finished before, so nothing was trained."]
            )
        recipe = Recipe(**record["recipe"])
        torch.default_generator.manual_seed(seed)
        network = starting_model(request, recipe, found, ranks.device)
        parameters = sum(weight.numel() for weight in network.parameters())
        if not on_gpu and ranks.count == 1:
            stack.enter_context(cpu_threads(jobs, network))
        if atoms_per_pass is None:
            normalizes = any(isinstance(part, torch.nn.BatchNorm1d) for part in network.modules())
            atoms_per_pass = max(default_atoms_per_pass(network), _BATCH_NORM_ATOMS * normalizes)
        steps = Steps(found.train, recipe, seed, atoms_per_pass, ranks.rank, ranks.count)
        scored = {
            name: part.at_most(recipe.validation_frames, "validation")
            for name, part in found.validation.items()
        }
        trainer = Trainer(network, steps, scored, ranks, folder)
        if resuming:
            trainer.resume()
        elif ranks.leads:
            runs.write_record(folder, runs.RECORD, record)
        ranks.copy_from_leader(weight.data for weight in network.parameters())
        cores = available_cores() // max(1, torch.cuda.device_count())
        trainer.run(deadline, (jobs or min(_LOADERS_PER_GPU, cores - 1)) if on_gpu else 0, progress)

        best = ranks.ask_leader(lambda: read_checkpoint(folder / BEST)["weights"])
        network.load_state_dict(best)
        scores = trainer.score()
        result = runs.TrainingResult(
            folder=folder,
            checkpoint=folder / BEST,
            model=recipe.model,
            task=recipe.task,
            size=record["size"],
            size_reason=record["size_reason"],
            parameters=parameters,
            energy_kind=network.energy_kind,
            level=network.level,
            device=f"{ranks.count} × {ranks.device.type}" if ranks.count > 1 else ranks.device.type,
            train_count=len(found.train),
            sources=found.sources,
            epochs=trainer.epoch,
            best_epoch=trainer.progress.best_epoch,
            finished=trainer.progress.shown >= trainer.total,
            seconds=trainer.progress.seconds,
            validation={name: scoring.result() for name, scoring in scores.items()},
            notes=found.notes,
        )
        if ranks.leads:
            points = {f"{name}/{what}": rows for name, s in scores.items() for what, rows in s.points.items()}
            runs.write_result(result, points)
        return result
