"""The campaign report: one HTML page that works offline."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ocdata.campaign.folder import Campaign
from ocdata.dataset.energies import NOT_RUN, EnergyRow, as_corrupt
from ocdata.dataset.export import WITHHELD
from ocdata.errors import OcdataError
from ocdata.files import write_atomic
from ocdata.progress import Progress, silent
from ocdata.reports import pages
from ocdata.reports.distributions import energy_distribution, force_distribution
from ocdata.reports.explorer import RELAXED, examine, table_columns
from ocdata.reports.levels import LevelView, compare
from ocdata.reports.profile import OC20_SIZE, profile_of
from ocdata.reports.runs import training_runs

SAMPLE = 1000
MAX_INCLUDED = 200


@dataclass(frozen=True)
class Report:
    path: Path
    bytes: int
    level: str | None  # the one whose energies it shows
    systems: int
    energies: int  # relaxed adsorption energies
    listed: int  # rows of the table
    structures: int  # that can be seen in 3D
    examined: int  # relaxations checked for anomalies
    runs: int
    test_labels_withheld: bool
    problems: list[str]  # files that could not be read


def build_report(
    campaign: Campaign | Path | str = "campaign",
    output: Path | str | None = None,
    *,
    level: str | None = None,
    sample: int = SAMPLE,
    include: Sequence[str] = (),
    withhold_test_labels: bool | None = None,
    progress: Progress = silent,
) -> Report:
    """Write `output`, by default report.html in the campaign.

    `level` defaults to the one with the most adsorption energies; the others are plotted against it.
    Frames are read for `sample` random systems and for those whose ids are in `include`.
    Test labels are left off by default once any export of the campaign has withheld them.
    """
    campaign = Campaign.open(campaign)
    path = Path(output or campaign.path / "report.html")
    pages.check_replaceable(path)
    if sample < 0 or len(include) > MAX_INCLUDED:
        raise OcdataError(
            f"The sample cannot be negative, and at most {MAX_INCLUDED} systems can be included."
        )
    named = campaign.choose_level(level).level.id if level else None
    included = {campaign.systems.find(name).info.id for name in include}
    if withhold_test_labels is None:
        withhold_test_labels = (campaign.path / WITHHELD).exists()

    infos = list(campaign.systems.infos())
    if not infos:
        raise OcdataError(
            f"{campaign.path} has no systems yet. Run `ocdata sample` or `ocdata import` first."
        )
    splits = Counter(info.split for info in infos)
    hidden = {split: withhold_test_labels and split.startswith("test") for split in splits}
    views = [LevelView.of(campaign, store, infos) for store in campaign.levels()]
    views.sort(key=lambda view: (view.store.level.id == named, *_progress(view)), reverse=True)
    main = views[0] if views else None
    unrun = (EnergyRow(info, None, None, None, None, False, None, 0, NOT_RUN) for info in infos)
    rows = main.rows if main else list(unrun)
    found = examine(campaign, main, rows, hidden, sample, included, progress)
    if found.corrupt:  # in place, since the level's view holds the same list
        rows[:] = [as_corrupt(row) if row.info.id in found.corrupt else row for row in rows]
    labelled = [row.info for row in rows if not row.missing]
    columns = table_columns(rows, hidden, found)
    runs, unreadable = training_runs(campaign.path / "runs")
    limit = campaign.settings.quality.max_adsorption_energy
    page = pages.render(
        "report.html",
        ["3Dmol.min.js", "viewer.js", "table.js"],
        name=campaign.path.resolve().name,
        settings=campaign.settings,
        systems=len(infos),
        splits=splits.most_common(),
        withheld=sum(count for split, count in splits.items() if hidden[split]),
        main=main,
        views=views,
        labels=len(labelled),
        profile=profile_of(labelled or infos),
        oc20=OC20_SIZE,
        energies=energy_distribution([row for row in rows if not hidden[row.info.split]]),
        forces=force_distribution(rows, campaign.settings),
        outcomes=Counter(row.missing or RELAXED for row in rows).most_common(),
        found=found,
        comparisons=[compare(views[0], other, hidden, limit) for other in views[1:] if other.status.frames],
        columns=columns,
        runs=runs,
        viewer_licence=(pages.ASSETS / "3Dmol.LICENSE.txt").read_text(encoding="utf-8"),
    ).encode()
    write_atomic(path, page)
    return Report(
        path=path,
        bytes=len(page),
        level=main.store.level.id if main else None,
        systems=len(infos),
        energies=len(labelled),
        listed=len(columns["id"]),
        structures=len(found.scenes),
        examined=found.relaxations,
        runs=len(runs),
        test_labels_withheld=any(hidden.values()),
        problems=[
            *(text for view in views for text in view.survey.corrupt.values()),
            *found.corrupt.values(),
            *unreadable,
        ],
    )


def _progress(view: LevelView) -> tuple[int, bool, int]:
    """Between levels with as many energies, one with no caveat (DFT) is the better yardstick."""
    return sum(not row.missing for row in view.rows), not view.store.level.caveat, view.status.frames
