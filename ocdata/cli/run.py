"""`run` and `status`."""

from __future__ import annotations

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ocdata.cli import common, options
from ocdata.cli.common import command_for, emit, table
from ocdata.cli.options import DEFAULT_CAMPAIGN, comma_list
from ocdata.cli.phrases import problem_lines
from ocdata.wording import counted

if TYPE_CHECKING:
    from ocdata.campaign.status import LevelStatus, Status
    from ocdata.dispatch.queue_view import QueueView

commands = typer.Typer()
_STATE_PHRASES = {
    "finished": "finished",
    "paused": "paused",
    "failed": "failed",
    "duplicate": "finished by another worker",
    "busy": "held by another worker",
}


@commands.command()
def run(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    engine: options.EngineOption = "chgnet",
    only: Annotated[
        str, typer.Option(help="Just these kinds: relax,md,rattle,bader,lobster,single_point.")
    ] = "",
    max_steps: Annotated[
        int | None, typer.Option(min=1, help="Pause each relaxation at this many frames in all.")
    ] = None,
    jobs: options.JobsOption = None,
    new_level: options.NewLevelOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Run what is unfinished, on this machine."""
    from ocdata.calculations.task import KINDS
    from ocdata.campaign.folder import Campaign
    from ocdata.campaign.plan import Plan
    from ocdata.dispatch.local import run_locally

    plan = Plan(Campaign.open(campaign), engine, new_level)
    with common.progress("Calculations") as progress:
        report = run_locally(plan, comma_list(only.lower()) or KINDS, jobs, max_steps, progress)
    counts = counted((_STATE_PHRASES[state], count) for state, count in report.counts.items())
    emit(
        as_json,
        report,
        f"Calculations at the level {report.level}: {counts or 'nothing left to run'}.",
        plan.level.caveat,
        problem_lines(report.failures),
        "The same command tries the failed ones again." if report.failures else "",
        "Run it without --max-steps to finish the paused ones." if report.counts["paused"] else "",
        f"Next: {command_for(campaign, 'export-lmdb')}",
    )
    if report.failures:
        raise typer.Exit(1)


@commands.command()
def status(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    launchpad: options.LaunchpadOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show progress, cost, the queue, and failures with their causes."""
    from concurrent.futures import ThreadPoolExecutor

    from ocdata.campaign.folder import Campaign
    from ocdata.campaign.status import campaign_status
    from ocdata.dispatch.launchpad import find_launchpad
    from ocdata.dispatch.queue_view import look_at_queue

    gc.disable()  # it would walk a million summaries again and again, and find no garbage
    opened = Campaign.open(campaign)
    file = find_launchpad(campaign, launchpad)
    with ThreadPoolExecutor(1) as thread:  # so that waiting for the database costs nothing
        asking = file and thread.submit(look_at_queue, file, opened.id)
        found = campaign_status(opened)
        queue = asking.result() if asking else None
    step = (queue and _queue_step(queue, found, campaign)) or command_for(campaign, _step(found))
    if not found.systems and (campaign / "screens").is_dir():
        step = "the same `ocdata screen` command, if it was interrupted"
    splits = counted(found.splits.items())
    emit(
        as_json,
        {**vars(found), "queue": queue},
        f"{found.systems:,} systems" + (f": {splits}." if splits else "."),
        *map(_level_lines, found.levels),
        *(_queue_lines(queue) if queue else ()),
        f"Next: {step}",
    )


def _step(found: Status) -> str:
    levels = [level for level in found.levels if level.frames]
    if not found.systems:
        return "sample"
    if not levels:
        return "run"
    energy = "" if any(level.has_references for level in levels) else " --energy total"
    return f"export-lmdb{energy}{' --level LEVEL' if len(levels) > 1 else ''}"


def _queue_lines(queue: QueueView) -> list[str]:
    states = counted((state.lower(), count) for state, count in queue.states.items())
    return [
        f"\nQueue: {queue.trouble or states or 'nothing of this campaign'}".rstrip(".") + ".",
        *queue.refusals,
    ]


def _queue_step(queue: QueueView, found: Status, campaign: Path) -> str | None:
    """What the queue needs, if it is in use for this campaign."""
    from ocdata.dispatch.workflow_files import QLAUNCH

    if queue.trouble and any(row["waiting"] for level in found.levels for row in level.tasks.values()):
        return f"put the database right, then {command_for(campaign, 'recover')}"
    rows = [row for level in found.levels if level.level in queue.levels for row in level.tasks.values()]
    due = sum(row[state] for row in rows for state in ("running", "paused", "failed", "waiting"))
    if due > queue.live or queue.states.get("RUNNING", 0) > sum(row["running"] for row in rows):
        return f"{command_for(campaign, 'recover')}, since some tasks have failed, or are lost or not queued"
    return f"keep this running: {QLAUNCH}" if queue.live else None


def _level_lines(level: LevelStatus) -> str:
    from ocdata.campaign.status import STATES

    lines = [
        f"\n{level.level}: {level.frames:,} frames, {level.core_hours:,.2f} core-hours",
        table(["", *STATES], [[name, *counts.values()] for name, counts in level.tasks.items()]),
        f"{level.unconverged:,} relaxations spent their budget unconverged." if level.unconverged else "",
        problem_lines(level.problems),
    ]
    return "\n".join(filter(None, lines))
