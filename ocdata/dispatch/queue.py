"""`submit` and `recover`: bring the FireWorks queue in line with a campaign."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ocdata.campaign.folder import Campaign
from ocdata.campaign.plan import Plan
from ocdata.dispatch.launchpad import connected, find_launchpad
from ocdata.dispatch.queue_view import QueueView, queue_view
from ocdata.dispatch.submission import queue_tasks
from ocdata.dispatch.workflow_files import engine_of_files
from ocdata.errors import OcdataError
from ocdata.progress import Progress, silent

if TYPE_CHECKING:
    from fireworks import LaunchPad


@dataclass(frozen=True)
class QueueReport:
    level: str
    counts: Counter[str]  # added; after `recover` also collected, completed, requeued and retried
    queue: QueueView


def submit(
    campaign: Campaign | Path | str = "campaign",
    engine: str | None = None,
    *,
    launchpad: Path | str | None = None,
    new_level: bool = False,
    progress: Progress = silent,
) -> QueueReport:
    """Queue each task that has neither a result nor a live Firework. `launchpad` is a my_launchpad.yaml."""
    return _update(Campaign.open(campaign), engine, launchpad, new_level, progress, recovering=False)


def recover(
    campaign: Campaign | Path | str = "campaign",
    engine: str | None = None,
    *,
    launchpad: Path | str | None = None,
    progress: Progress = silent,
) -> QueueReport:
    """Collect offline runs, queue lost and failed tasks again, then do what `submit` does."""
    return _update(Campaign.open(campaign), engine, launchpad, False, progress, recovering=True)


def _update(
    campaign: Campaign,
    engine: str | None,
    file: Path | str | None,
    new_level: bool,
    progress: Progress,
    recovering: bool,
) -> QueueReport:
    with connected(find_launchpad(campaign.path, file)) as launchpad:
        plan, counts = Plan(campaign, engine or queued_engine(campaign, launchpad), new_level), Counter[str]()
        if recovering:
            from ocdata.dispatch.recovery import settle_campaign

            counts = settle_campaign(launchpad, campaign.id)
        counts["added"] = queue_tasks(plan, launchpad, progress)
        return QueueReport(plan.level.id, counts, queue_view(launchpad, campaign.id))


def queued_engine(campaign: Campaign, launchpad: LaunchPad) -> str:
    """The engine that a user means who names none: that of the queue, else of the workflow files, else VASP.

    Not that of the results, which may come from a quick local try with a cheap one.
    """
    levels = queue_view(launchpad, campaign.id).levels
    specs = (campaign.store(level).engine for level in levels if campaign.store(level).exists())
    names = sorted({spec.name for spec in specs if spec})
    if len(names) > 1:
        raise OcdataError(f"The queue holds this campaign for {' and '.join(names)}. Choose with --engine.")
    return names[0] if names else engine_of_files(campaign.path) or "vasp"
