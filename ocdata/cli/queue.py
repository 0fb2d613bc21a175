"""`submit`, `recover` and `pack`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ocdata
from ocdata.cli import common, options
from ocdata.cli.common import command_for, emit
from ocdata.cli.options import DEFAULT_CAMPAIGN
from ocdata.wording import counted

if TYPE_CHECKING:
    from ocdata.dispatch.queue import QueueReport

commands = typer.Typer()
QueuedEngineOption = Annotated[
    str | None, typer.Option(help="Default: the one that the campaign was planned for, or else vasp.")
]
_RECOVERY_PHRASES = {
    "collected": "offline runs collected",
    "completed": "finished runs reported",
    "requeued": "lost runs queued again",
    "retried": "failed runs queued again",
    "added": "missing tasks added",
}


@commands.command()
def submit(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    engine: QueuedEngineOption = None,
    launchpad: options.LaunchpadOption = None,
    new_level: options.NewLevelOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Queue, in bulk, every task that has neither a result nor a live Firework."""
    with common.progress("Systems") as progress:
        done = ocdata.submit(campaign, engine, launchpad=launchpad, new_level=new_level, progress=progress)
    added = done.counts["added"]
    emit(
        as_json,
        {"level": done.level, "added": added, "queue": done.queue.states},
        f"Queued {added:,} tasks at the level {done.level}; {done.queue.live:,} of the campaign's are live.",
        _next_step(done, campaign),
    )


@commands.command()
def recover(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    engine: QueuedEngineOption = None,
    launchpad: options.LaunchpadOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Queue lost and failed work again. It carries on from its last finished step."""
    with common.progress("Systems") as progress:
        done = ocdata.recover(campaign, engine, launchpad=launchpad, progress=progress)
    counts = {key: done.counts[key] for key in _RECOVERY_PHRASES}
    summary = counted((_RECOVERY_PHRASES[key], count) for key, count in counts.items() if count)
    emit(
        as_json,
        {**counts, "queue": done.queue.states},
        f"{summary or 'Nothing was lost'}. {done.queue.live:,} of the campaign's tasks are live.",
        _next_step(done, campaign),
    )


def _next_step(done: QueueReport, campaign: Path) -> str:
    from ocdata.dispatch.workflow_files import QLAUNCH

    return f"Next: {QLAUNCH if done.queue.live else command_for(campaign, 'export-lmdb')}"


@commands.command()
def pack(campaign: options.CampaignOption = DEFAULT_CAMPAIGN, as_json: options.JsonOption = False) -> None:
    """Fold finished results into a few large files. Safe while jobs run."""
    with common.progress("Folders") as progress:
        report = ocdata.pack(campaign, progress)
    emit(
        as_json,
        report,
        f"Folded {report.results:,} results into {report.packs:,} files.",
        *report.corrupt[:10],
    )
    if report.corrupt:
        raise typer.Exit(1)
