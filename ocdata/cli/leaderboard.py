"""`leaderboard`."""

from pathlib import Path
from typing import Annotated

import typer

from ocdata.cli import common, options
from ocdata.cli.common import command_for, emit
from ocdata.cli.options import DEFAULT_CAMPAIGN
from ocdata.cli.phrases import exit_if_any, score_lines
from ocdata.errors import OcdataError

commands = typer.Typer()


@commands.command()
def leaderboard(
    submissions: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="Submission .npz files to add.")
    ] = None,
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    name: Annotated[str | None, typer.Option(help="The entry's name. Default: the file's.")] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An export with test labels. Default: the campaign's.")
    ] = None,
    single_points: Annotated[
        str | None,
        typer.Option(metavar="ENGINE", help="Judge IS2RS by FbT and AFbT too, with this engine's forces."),
    ] = None,
    output: options.FolderOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Score submissions against the test labels, keep them, and write the leaderboard's page."""
    from ocdata.campaign.folder import Campaign, campaign_id
    from ocdata.campaign.plan import Plan
    from ocdata.dataset.export import withheld_labels_path
    from ocdata.dataset.manifest import MANIFEST, Manifest, read_description
    from ocdata.reports.leaderboard import add_submission, build_leaderboard
    from ocdata.training.runs import SplitScore

    if not (output or labels):
        campaign_id(campaign)  # refuses a folder that is no campaign
    board = output or (campaign if campaign.is_dir() else Path()) / "leaderboard"
    labels = labels or campaign / "lmdb"
    manifest = read_description(Manifest, labels / MANIFEST)
    if manifest and manifest.labels_withheld:
        labels = withheld_labels_path(labels)
    plan = Plan(Campaign.open(campaign), single_points) if single_points else None
    added, refused = [], []
    for path in submissions or ():
        try:
            with common.progress(f"Scoring {path.name}") as progress:
                added.append(add_submission(board, path, labels, name, plan=plan, progress=progress))
        except OcdataError as error:
            refused.append(str(error))
    if not added:
        exit_if_any(dict.fromkeys(refused))
    built = build_leaderboard(board)
    pending = sum(entry.score.pending for entry in added if plan)
    run = command_for(campaign, f"run --engine {single_points} --only single_point")
    lines = []
    for entry in added:
        score = entry.score
        splits = {key: SplitScore(score.counts[key], found, {}) for key, found in score.subsplits.items()}
        lines += [f"{entry.name}, {score.task.upper()}:", score_lines(splits)]
    emit(
        as_json,
        {
            "page": built.page,
            "table": built.table,
            "entries": built.entries,
            "added": added,
            "refused": refused,
        },
        *lines,
        f"Entries on the leaderboard: {len(built.entries):,}.",
        f"FbT and AFbT wait for {pending:,} single points." if pending else "",
        f"Next: {run}, then this command again" if pending else f"Next: open {built.page} in a browser",
    )
    exit_if_any(refused)
