"""A leaderboard: a folder of scored entries, one file each, and the static page made from them."""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ocdata.campaign.plan import Plan
from ocdata.campaign.records import read_json
from ocdata.dataset.tables import write_csv
from ocdata.errors import OcdataError
from ocdata.files import digest, file_digest, visible_names, write_atomic
from ocdata.progress import Progress, silent
from ocdata.reports import pages
from ocdata.reports.submissions import Score, score_submission
from ocdata.schema import read_toml
from ocdata.structures.splits import SUBSPLITS
from ocdata.training.metrics import LABELS, RATES

FORMAT_VERSION = 1
MAX_NAME = 200
PAGE, TABLE = "index.html", "leaderboard.csv"
# Each task's title, and the paper's table of it.
TASKS = {
    "s2ef": ("Structure to energy and forces", 2),
    "is2rs": ("Initial structure to relaxed structure", 3),
    "is2re": ("Initial structure to relaxed energy", 4),
}
_COLUMNS = dict(zip(SUBSPLITS, ("In domain", "OOD ads.", "OOD cat.", "OOD both"), strict=True))


@dataclass(frozen=True)
class Entry:
    name: str
    submitted: str  # UTC, in ISO form
    sha256: str  # of the submission file
    score: Score


@dataclass(frozen=True)
class Leaderboard:
    page: Path
    table: Path
    entries: list[Entry]


class Row(NamedTuple):
    name: str
    values: list[float | None]  # for each subsplit
    mean: float
    submitted: str = ""


def add_submission(
    board: Path | str,
    submission: Path | str,
    labels: Path | str,
    name: str | None = None,
    *,
    plan: Plan | None = None,
    progress: Progress = silent,
) -> Entry:
    """Score a submission and keep the entry. The same file under the same name is kept once.

    Adding it again with a `plan` gives an IS2RS entry its FbT and AFbT, once their single points have run.
    """
    board, submission = Path(board), Path(submission)
    name = submission.stem if name is None else name.strip()
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise OcdataError(
            f"An entry's name must be 1 to {MAX_NAME} printable characters. Give one with --name."
        )
    _check_folder(board)
    score = score_submission(submission, labels, plan=plan, progress=progress)
    entry = Entry(name, datetime.now(UTC).isoformat(), file_digest(submission), score)
    path = board / "entries" / f"{score.task}-{digest(name, entry.sha256, score.labels)}.json"
    if path.exists():
        earlier = _read_entry(path)
        entry = replace(earlier, score=score) if plan else earlier
    write_atomic(path, json.dumps({"format": FORMAT_VERSION, **asdict(entry)}, indent=1))
    return entry


def build_leaderboard(board: Path | str = "campaign/leaderboard") -> Leaderboard:
    """Write the page and the table from the entries that the folder holds."""
    board = Path(board)
    _check_folder(board)
    files = (board / "entries" / name for name in visible_names(board / "entries") if name.endswith(".json"))
    entries = sorted(map(_read_entry, files), key=lambda entry: entry.submitted, reverse=True)
    # Errors on different test sets say nothing about each other, so each set has a ranking of its own.
    contests: dict[str, dict[str, list[Entry]]] = {task: defaultdict(list) for task in TASKS}
    for entry in entries:
        contests[entry.score.task][entry.score.labels].append(entry)
    paper = read_toml(pages.ASSETS / "oc20_results.toml")
    page = pages.render(
        "leaderboard.html",
        [],
        tasks=TASKS,
        columns=_COLUMNS,
        contests={task: list(groups.values()) for task, groups in contests.items()},
        paper={
            task: {metric: _paper_rows(metric, rows) for metric, rows in paper[task].items()}
            for task in TASKS
        },
        ranked=_ranked,
        higher_is_better=_higher_is_better,
    )
    write_atomic(board / PAGE, page)
    rows = (
        [
            e.name,
            e.score.task,
            subsplit,
            e.score.counts[subsplit],
            *map(found.get, LABELS),
            e.submitted,
            e.score.labels,
        ]
        for e in entries
        for subsplit, found in e.score.subsplits.items()
    )
    write_csv(board / TABLE, ["name", "task", "subsplit", "structures", *LABELS, "submitted", "labels"], rows)
    return Leaderboard(board / PAGE, board / TABLE, entries)


def _check_folder(board: Path) -> None:
    if board.is_file() or (visible_names(board) and not {PAGE, "entries"} & set(visible_names(board))):
        raise OcdataError(f"{board} holds something other than a leaderboard. Name a new folder with -o.")
    pages.check_replaceable(board / PAGE)


def _read_entry(path: Path) -> Entry:
    try:
        values = read_json(path)
        if values.pop("format") == FORMAT_VERSION and values["score"]["task"] in TASKS:
            return Entry(**values | {"score": Score(**values["score"])})
    except (AttributeError, KeyError, TypeError):
        pass
    raise OcdataError(f"{path} is damaged, or from a newer ocdata. Delete it, and add that submission again.")


def _higher_is_better(metric: str) -> bool:
    return not metric.endswith("_mae")


def _ranked(entries: Sequence[Entry], metric: str) -> list[Row]:
    """By the mean over the subsplits. Of two that tie, the earlier entry comes first."""
    rows = []
    for entry in reversed(entries):
        values = [entry.score.subsplits.get(name, {}).get(metric) for name in SUBSPLITS]
        if scored := [value for value in values if value is not None]:
            rows.append(Row(entry.name, values, statistics.fmean(scored), entry.submitted[:10]))
    return sorted(rows, key=lambda row: row.mean, reverse=_higher_is_better(metric))


def _paper_rows(metric: str, table: dict[str, list[float]]) -> list[Row]:
    scale = 100 if metric in RATES else 1
    return [Row(name, [v / scale for v in row], statistics.fmean(row) / scale) for name, row in table.items()]
