"""How commands print: their answer, tables, the next step and progress."""

import dataclasses
import json
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ocdata.cli.options import DEFAULT_CAMPAIGN
from ocdata.progress import Progress


def emit(as_json: bool, value: Any, *lines: str) -> None:
    """Print a command's answer: `value` for programs, or else the `lines` that are not empty."""
    print(json.dumps(value, default=_plain) if as_json else "\n".join(filter(None, lines)))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return value.tolist() if hasattr(value, "tolist") else str(value)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Aligned plain text. Numbers go to the right, and None shows as a dash."""
    rows = list(rows)
    numeric = [any(isinstance(row[i], int | float) for row in rows) for i in range(len(header))]
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    )


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}"
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)


def command_for(campaign: Path, command: str) -> str:
    """The words that run `command` on this campaign, for a "Next:" line."""
    return f"ocdata {command}" + ("" if campaign == DEFAULT_CAMPAIGN else f" -C {shlex.quote(str(campaign))}")


@contextmanager
def progress(label: str) -> Iterator[Progress]:
    """Yield a function of (done, total) that draws a bar on stderr, or logs a line now and then to a file."""
    if not sys.stderr.isatty():
        yield _progress_lines(label)
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (*bars.Progress.get_default_columns(), bars.MofNCompleteColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _progress_lines(label: str) -> Progress:
    from time import monotonic

    last = monotonic()
    first: tuple[float, int] | None = None  # a resumed command does not start from 0

    def log(done: int, total: int) -> None:
        nonlocal last, first
        now = monotonic()
        first = first or (now, done)
        if now - last > 15:
            last, left = now, ""
            if first[1] < done < total:
                minutes = (total - done) * (now - first[0]) / (done - first[1]) / 60
                left = f", about {max(1, round(minutes)):,} min left"
            print(f"{label}: {done:,} of {total:,}{left}", file=sys.stderr, flush=True)

    return log
