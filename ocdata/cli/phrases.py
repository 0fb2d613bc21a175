"""Lines that several commands print: failures, reasons and scores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import typer

from ocdata.cli.common import table
from ocdata.wording import counted, first_and_more

if TYPE_CHECKING:
    from ocdata.training.runs import SplitScore

_FILES_SHOWN, _CAUSES_SHOWN = 20, 10


def exit_if_any(problems: Iterable[str]) -> None:
    """Once the rest of the work is done, list the files with a problem, and say so in the exit status."""
    if lines := [f"Error: {problem}" for problem in problems]:
        more = [f"--json lists {len(lines) - _FILES_SHOWN:,} more."] if len(lines) > _FILES_SHOWN else []
        typer.echo("\n".join(lines[:_FILES_SHOWN] + more), err=True)
        raise typer.Exit(1)


def reasons(counts: Mapping[str, int]) -> str:
    return counted(counts.items(), "; ")


def problem_lines(problems: Mapping[str, str]) -> str:
    """Failures grouped by cause, the commonest first, each with one example."""
    by_cause = defaultdict(list)
    for task_id, cause in problems.items():
        by_cause[cause.partition("\n")[0]].append(task_id)
    groups = sorted(by_cause.values(), key=len, reverse=True)
    lines = [
        f"{first_and_more(ids)}: {' '.join(problems[ids[0]].splitlines())}" for ids in groups[:_CAUSES_SHOWN]
    ]
    if len(groups) > _CAUSES_SHOWN:
        lines.append(f"--json lists {len(groups) - _CAUSES_SHOWN:,} other causes.")
    return "\n".join(lines)


def energy_phrase(kind: str) -> str:
    return "forces only, and no energy" if kind == "none" else f"{kind} energies"


def score_lines(scores: Mapping[str, SplitScore], baseline: str = "median") -> str:
    """Each subsplit's metrics, above those of the baseline."""
    from ocdata.training.metrics import LABELS, RATES

    names = [name for name in LABELS if any(name in score.model for score in scores.values())]

    def cells(metrics: Mapping[str, float]) -> list[float | None]:
        return [metrics[name] * (100 if name in RATES else 1) if name in metrics else None for name in names]

    rows: list[list[object]] = []
    for split, score in scores.items():
        rows.append([split, score.count, "model", *cells(score.model)])
        if score.baseline:
            rows.append(["", "", baseline, *cells(score.baseline)])
    header = ["split", "structures", "", *(LABELS[name] + " (%)" * (name in RATES) for name in names)]
    unseen = sorted({symbol for score in scores.values() for symbol in score.unseen})
    warning = (
        f"\nThese scores include elements that the model never saw: {', '.join(unseen)}." if unseen else ""
    )
    return table(header, rows) + warning
