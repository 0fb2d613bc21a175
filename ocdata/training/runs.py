"""A run's folder. Nothing here needs torch.

run.json          what was asked for, and the recipe that it came to
log.jsonl         one line for each point of the curves
best.pt, last.pt  the best weights, and all that is needed to carry on
metrics.json      the `TrainingResult`
validation.npz    "<subsplit>/energy" and "<subsplit>/force": up to 2,000 rows of (label, prediction)
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from ocdata.archives import npz_bytes
from ocdata.campaign.records import read_json
from ocdata.errors import OcdataError
from ocdata.files import visible_names, write_atomic
from ocdata.frames import Array, EnergyKind
from ocdata.schema import differences
from ocdata.training.metrics import Metrics

FORMAT_VERSION = 1
RECORD, LOG, METRICS, POINTS, LAST = "run.json", "log.jsonl", "metrics.json", "validation.npz", "last.pt"


@dataclass(frozen=True)
class SplitScore:
    count: int  # structures scored
    model: Metrics
    baseline: Metrics  # of the training labels' medians; for ADwT, FbT and AFbT, of the initial structure
    unseen: list[str] = field(default_factory=list)  # elements of this split that the model never saw


@dataclass(frozen=True)
class TrainingResult:
    folder: Path
    checkpoint: Path
    model: str
    task: str
    size: str
    size_reason: str  # why that size was picked; empty if the user named it
    parameters: int
    energy_kind: EnergyKind
    level: str | None
    device: str
    train_count: int
    sources: dict[str, int]
    epochs: float  # done so far
    best_epoch: float
    finished: bool  # False if it paused at its time limit
    seconds: float
    validation: dict[str, SplitScore]  # of the best weights
    notes: list[str]


def read_record(folder: Path, name: str = RECORD) -> dict[str, Any] | None:
    if not (folder / name).is_file():
        return None
    record = read_json(folder / name)
    if not isinstance(record, dict) or record.pop("ocdata_format", None) != FORMAT_VERSION:
        raise OcdataError(
            f"{folder / name} is from another program or a newer ocdata. Choose another folder."
        )
    return record


def write_record(folder: Path, name: str, record: Mapping[str, Any]) -> None:
    write_atomic(folder / name, json.dumps({"ocdata_format": FORMAT_VERSION, **record}, indent=1))


def choose_folder(output: Path, request: dict[str, Any], numbered: bool, record_name: str = RECORD) -> Path:
    """`output` if it is new or holds this same request. Else, if `numbered`, the first such `output`-N."""
    for number in count(1):
        folder = output if number == 1 else output.with_name(f"{output.name}-{number}")
        record = read_record(folder, record_name)
        free = not folder.exists() or (folder.is_dir() and not visible_names(folder))
        if free or (record and record["request"] == request):
            break
        if not numbered:
            changes = "; ".join(differences(record["request"], request)) if record else ""
            what = f"another run: {changes}" if record else "something else"
            raise OcdataError(f"{folder} holds {what}. It is left alone; choose a new folder with -o.")
    return folder


def write_log(folder: Path, log: list[dict[str, Any]]) -> None:
    write_atomic(folder / LOG, "".join(f"{json.dumps(entry)}\n" for entry in log), durable=False)


def read_log(folder: Path) -> list[dict[str, Any]]:
    """Entries with `epoch`, `structures`, `seconds`, `loss`, `learning_rate`, and some with `validation`."""
    path = folder / LOG
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.is_file() else []


def write_result(result: TrainingResult, points: Mapping[str, Array]) -> None:
    write_atomic(result.folder / POINTS, npz_bytes(points))
    values = asdict(result) | {"checkpoint": result.checkpoint.name}
    del values["folder"]  # so that a run can be moved
    write_record(result.folder, METRICS, values)


def read_result(folder: Path) -> TrainingResult | None:
    """None until the run has first finished or paused."""
    if (values := read_record(folder, METRICS)) is None:
        return None
    values["validation"] = {name: SplitScore(**score) for name, score in values["validation"].items()}
    return TrainingResult(folder=folder, **values | {"checkpoint": folder / values["checkpoint"]})
