"""`demo`: the whole chain, small."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ocdata.cli import common, options
from ocdata.cli.common import emit, table
from ocdata.cli.phrases import problem_lines, score_lines
from ocdata.files import shipped

commands = typer.Typer()
SYSTEMS = 20


@commands.command()
def demo(
    campaign: options.CampaignOption = Path("demo"),
    n: Annotated[int, typer.Option("--n", "-n", min=3, help="How many systems.")] = SYSTEMS,
    jobs: options.JobsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Sample, relax, export, train and report, in a few minutes on a laptop."""
    from ocdata.campaign.folder import Campaign
    from ocdata.campaign.plan import Plan
    from ocdata.campaign.sampling import sample
    from ocdata.dataset.energies import energy_rows
    from ocdata.dataset.export import export_lmdb
    from ocdata.dispatch.local import run_locally
    from ocdata.errors import OcdataError
    from ocdata.reports.report import build_report
    from ocdata.schema import differences, merged, read_toml

    def announce(step: int, text: str) -> None:
        print(f"[{step}/5] {text}", file=sys.stderr, flush=True)

    preset = read_toml(shipped("workflows") / "demo.toml")
    existing = Campaign.prepare(campaign)
    settings = existing.settings.model_dump(mode="json")
    if any(existing.systems.infos()) and differences(settings, merged(settings, preset)):
        raise OcdataError(f"{campaign} holds a campaign of your own. Give the demo another folder with -C.")

    announce(1, f"ocdata sample: {n} systems from the OC20 bulks")
    sample(n, campaign, settings=preset)
    announce(2, "ocdata run: relaxations, MD and rattled frames")
    plan = Plan(Campaign.open(campaign), "chgnet")
    with common.progress("Calculations") as progress:
        failures = run_locally(plan, jobs=jobs, progress=progress).failures
    announce(3, "ocdata export-lmdb")
    export = export_lmdb(campaign, level=plan.level.id)
    announce(4, "ocdata train")
    from ocdata.training.train import train

    with common.progress("Training") as progress:
        trained = train(export.path, runs_folder=campaign / "runs", jobs=jobs, progress=progress)
    announce(5, "ocdata report")
    page = build_report(campaign).path

    header = ["system", "catalyst", "facet", "adsorbate", "site", "split", "E_ads (eV)", "remark"]
    rows = []
    for row in energy_rows(plan.campaign, plan.store, anomalies=True):
        info, remark = row.info, row.missing or " ".join(row.anomalies or ())
        facet = f"({' '.join(map(str, info.miller or ()))})"
        rows.append([info.id, info.formula, facet, info.adsorbate, info.site, info.split, row.label, remark])
    emit(
        as_json,
        {
            "systems": [dict(zip(header, row, strict=True)) for row in rows],
            "training": trained,
            "report": page,
        },
        f"\n{table(header, rows)}",
        plan.level.caveat,
        problem_lines(failures),
        f"\n{trained.model} ({trained.size}) after {trained.train_count:,} training frames:",
        score_lines(trained.validation),
        f"\nThe report: {page}",
    )
    if failures:
        raise typer.Exit(1)
