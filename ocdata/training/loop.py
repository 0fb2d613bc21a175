"""The training loop. Its whole state is a count of structures shown, so it resumes at any step."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ocdata.errors import OcdataError
from ocdata.files import digest
from ocdata.models.checkpoints import BEST, read_checkpoint, save_checkpoint
from ocdata.models.devices import explaining_memory
from ocdata.models.model import Model
from ocdata.models.predictor import Predictor
from ocdata.progress import Progress
from ocdata.training.batches import Step, Steps
from ocdata.training.data import Entries
from ocdata.training.objective import learning_rate, summed_loss
from ocdata.training.ranks import Ranks
from ocdata.training.runs import LAST, write_log
from ocdata.training.scoring import Scoring, score_samples
from ocdata.training.soap import Soap

SAVE_SECONDS = 60.0
_LOG_POINTS = 200
_VALIDATIONS = (8, 100)  # the fewest and the most in a run
_ENERGY_SHARE = 0.1  # against the forces', in choosing the best weights; both are relative to the baseline
_VALIDATION_SHARE = 0.2  # structures scored for each one learnt from


@dataclass
class State:
    shown: int = 0
    seconds: float = 0.0
    best_error: float = math.inf
    best_epoch: float = 0.0
    loss_sum: float = 0.0  # since the last entry of the log
    log: list[dict[str, Any]] = field(default_factory=list)


class Trainer:
    def __init__(
        self, model: Model, steps: Steps, validation: dict[str, Entries], ranks: Ranks, folder: Path
    ) -> None:
        self.model, self.steps, self.validation, self.ranks, self.folder = (
            model,
            steps,
            validation,
            ranks,
            folder,
        )
        self.recipe = recipe = steps.recipe
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = Soap if recipe.optimizer == "soap" else partial(torch.optim.AdamW, fused=True)
        self.optimizer = optimizer(self.weights, weight_decay=recipe.weight_decay)
        self.total = recipe.epochs * len(steps.entries)
        self.progress = State()
        affordable = int(_VALIDATION_SHARE * self.total / max(1, sum(map(len, validation.values()))))
        self._validations = min(max(affordable, _VALIDATIONS[0]), _VALIDATIONS[1])

    @property
    def epoch(self) -> float:
        return self.progress.shown / len(self.steps.entries)

    def resume(self) -> None:
        content = read_checkpoint(self.folder / LAST)
        self.model.load_state_dict(content["weights"])
        self.optimizer.load_state_dict(content["optimizer"])
        self.progress = State(**content["progress"])

    def run(self, deadline: float, loaders: int, report: Progress) -> None:
        """Train to the end, or until time.monotonic() passes `deadline`."""
        progress = self.progress
        saved = time.monotonic()
        started = saved - progress.seconds
        for step in self.steps.after(progress.shown, loaders):
            before, rate = progress.shown, learning_rate(self.recipe, self.epoch)
            loss, late = self.accumulate(step, time.monotonic() > deadline)
            self.update(loss, rate)
            progress.shown += step.size
            progress.loss_sum += loss * step.size
            progress.seconds = time.monotonic() - started
            validating = self._passed(before, self._validations) or (late and progress.best_error == math.inf)
            if validating or self._passed(before, _LOG_POINTS):
                self._log(rate)
            if validating:
                self._validate()
            if validating or late or time.monotonic() - saved > SAVE_SECONDS:
                self._save()
                saved = time.monotonic()
            if self.ranks.leads:
                report(progress.shown, self.total)
            if late:
                break

    def accumulate(self, step: Step, late: bool = False) -> tuple[float, bool]:
        """Leave the whole batch's gradient in the weights. Returns its loss, and whether any is `late`."""
        model, device = self.model, self.ranks.device
        if not model.training:
            model.train()
        # A user's network may draw random numbers, and must draw the same ones after a resume.
        seed = int(digest(self.steps.seed, self.progress.shown, self.ranks.rank, length=15), 16)
        generators = (
            torch.cuda.default_generators[device.index or 0]
            if device.type == "cuda"
            else torch.default_generator
        )
        generators.manual_seed(seed)
        self.optimizer.zero_grad()
        loss, seen = self.weights[0].new_zeros(()), self.weights[0].new_zeros(len(model.seen))
        advice = (
            f"Run the same command with --atoms-per-pass {self.steps.atoms_per_pass // 2}. {self._kept()}"
        )
        with explaining_memory(advice), _matrix_precision(device, self.recipe.precision):
            for batch in step.passes:
                with torch.autocast(device.type, torch.bfloat16, self.recipe.precision == "bfloat16"):
                    part = summed_loss(model, batch, self.recipe) / step.size
                part.backward(inputs=self.weights)
                loss += part.detach()
                seen[batch.graph.numbers] = 1
        for weight in self.weights:  # forces leave the last bias without one, and a share may be empty
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        stop = loss.new_tensor(float(late))
        self.ranks.sum([loss, stop, seen, *(w.grad for w in self.weights if w.grad is not None)])
        model.seen |= seen > 0
        return float(loss), bool(stop)

    def score(self) -> dict[str, Scoring]:
        self.ranks.copy_from_leader(self.model.network.buffers())  # batch norm's running statistics
        predictor = Predictor(self.model.eval(), allow_unseen=True)

        def my_share() -> dict[str, Scoring]:
            return {
                name: score_samples(
                    predictor,
                    entries.every(self.ranks.rank, self.ranks.count),
                    len(entries),
                    self.model.medians,
                )
                for name, entries in self.validation.items()
            }

        shares = self.ranks.gather(my_share)
        return {name: sum((share[name] for share in shares), Scoring()) for name in self.validation}

    def update(self, loss: float, rate: float) -> None:
        norm = torch.nn.utils.get_total_norm(
            [w.grad for w in self.weights if w.grad is not None], foreach=True
        )
        if not math.isfinite(loss + float(norm)):
            raise OcdataError(
                f"The loss or its gradient became NaN or infinite at epoch {self.epoch:.2f}. {self._kept()} "
                f"Try a lower rate: --set learning_rate={self.recipe.learning_rate / 10:g}."
            )
        if self.recipe.max_gradient_norm:
            torch.nn.utils.clip_grads_with_norm_(
                self.weights, self.recipe.max_gradient_norm, norm, foreach=True
            )
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()

    def _kept(self) -> str:
        return f"The last good weights stay in {self.folder}." if self.progress.best_error < math.inf else ""

    def _passed(self, before: int, parts: int) -> bool:
        """Whether the last step crossed one of the marks that divide the run into `parts`."""
        return self.progress.shown * parts // self.total > before * parts // self.total

    def _log(self, rate: float) -> None:
        progress = self.progress
        since = progress.shown - (progress.log[-1]["structures"] if progress.log else 0)
        entry = {"epoch": self.epoch, "structures": progress.shown, "seconds": round(progress.seconds, 2)}
        progress.log.append(entry | {"loss": progress.loss_sum / since, "learning_rate": rate})
        progress.loss_sum = 0.0

    def _validate(self) -> None:
        scores, progress = self.score(), self.progress
        progress.log[-1]["validation"] = {name: scoring.model.means() for name, scoring in scores.items()}
        pooled = sum(scores.values(), Scoring()).result()
        shares = {"energy_mae": _ENERGY_SHARE, "force_mae": bool(self.recipe.force_coefficient)}
        error = sum(
            share * pooled.model[name] / (pooled.baseline.get(name) or 1)
            for name, share in shares.items()
            if name in pooled.model
        )
        if error <= progress.best_error:
            progress.best_error, progress.best_epoch = error, self.epoch
            if self.ranks.leads:
                save_checkpoint(self.model, self.folder / BEST, recipe=self.recipe.model_dump())

    def _save(self) -> None:
        if self.ranks.leads and all(weight.isfinite().all() for weight in self.weights):
            state = {"optimizer": self.optimizer.state_dict(), "progress": asdict(self.progress)}
            save_checkpoint(self.model, self.folder / LAST, recipe=self.recipe.model_dump(), **state)
            write_log(self.folder, self.progress.log)


@contextmanager
def _matrix_precision(device: torch.device, precision: str) -> Iterator[None]:
    """TF32 on a GPU, for training only: its 10 bits are enough for a gradient, but not for a prediction."""
    if device.type != "cuda" or precision == "float32":
        yield
        return
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
