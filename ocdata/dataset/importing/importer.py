"""`ocdata import`: read the files, stitch restarts, and place each calculation in the campaign."""

import errno
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from more_itertools import always_iterable

from ocdata.campaign.folder import Campaign
from ocdata.dataset.energies import energy_rows
from ocdata.dataset.importing.ase_runs import read_ase_runs
from ocdata.dataset.importing.discovery import Source, find_sources
from ocdata.dataset.importing.levels import Filing
from ocdata.dataset.importing.placing import Placer, describe
from ocdata.dataset.importing.references import place_references
from ocdata.dataset.importing.run import Run
from ocdata.dataset.importing.shelf import Shelf
from ocdata.dataset.importing.stitching import families, stitch
from ocdata.dataset.importing.text_release import Excerpt, LooseFrames, own_slab_id, read_release
from ocdata.dataset.importing.vasp_runs import read_vasp_runs
from ocdata.dataset.spool import Spool, spooling
from ocdata.engines.vasp.level import level_with, physics_of
from ocdata.errors import OcdataError
from ocdata.processes import available_cores, parallel_map
from ocdata.progress import Progress, silent
from ocdata.structures.system import System

# Fewer bytes than this are read sooner than worker processes start.
_PARALLEL_BYTES = 30 << 20


@dataclass
class ImportReport:
    files: int = 0
    systems: int = 0  # new ones, like all the counts down to `frames`
    adslabs: int = 0
    slabs: int = 0
    molecules: int = 0
    frames: int = 0
    extended: int = 0  # calculations that were here, and have grown
    known: int = 0  # calculations that were here, or were given twice
    waiting: int = 0  # folders of `ocdata inputs` with no output yet
    levels: list[str] = field(default_factory=list)
    without_reference: dict[str, int] = field(default_factory=dict)  # relaxations at those levels, by reason
    has_adsorption_energies: bool = False
    problems: dict[str, str] = field(default_factory=dict)  # file -> a message that names it


def import_calculations(
    paths: Sequence[Path | str] | Path | str,
    campaign: Campaign | Path | str = "campaign",
    *,
    level: str | None = None,
    jobs: int | None = None,
    progress: Progress = silent,
) -> ImportReport:
    """Add the calculations in these files and folders. A bad file is listed, and stops no other.

    `level` is for files that do not record all their settings: "vasp" or a level of the campaign vouches
    that they are of that level, and any other word names a level of their own.
    """
    if not isinstance(campaign, Campaign):
        campaign = Campaign.prepare(campaign, defaults={"splits": {"scheme": "random"}})
    report = ImportReport()
    sources, report.waiting = find_sources(list(map(Path, always_iterable(paths))), report.problems)
    report.files = len(sources)
    if jobs is None:
        size = sum(source.path.stat().st_size for source in sources if source.path.exists())
        jobs = available_cores() if size > _PARALLEL_BYTES else 1
    workers = min(jobs, len(sources))
    with spooling() as spool:
        # Only this process can reach the spool. Reading here, it never holds the whole of a large file.
        read = partial(_read, filing=_filing(campaign, level), spool=spool if workers <= 1 else None)
        found = parallel_map(read, sources, workers)
        runs, excerpts = [], []
        for done, (source, items) in enumerate(zip(sources, found, strict=True), 1):
            progress(done, len(sources))
            if isinstance(items, str):
                report.problems[str(source.path)] = items
                continue
            runs += [item.set_aside(spool) for item in items if isinstance(item, Run)]
            excerpts += [replace(x, run=x.run.set_aside(spool)) for x in items if isinstance(x, Excerpt)]
        if runs or excerpts:
            report.systems = len(campaign.add_systems(_place(campaign, runs, excerpts, report)))
            _count_references(campaign, report, excerpts)
    return report


def _filing(campaign: Campaign, name: str | None) -> Filing:
    vasp = campaign.settings.vasp
    levels = [store.level for store in campaign.levels() if name in (store.level.id, store.level.engine)]
    if name and name.lower() == "vasp":
        return Filing(vasp, level_with(physics_of(vasp)))
    # A name that an earlier import gave stays a name, so that the settings still keep levels apart.
    levels = [level for level in levels if name == level.id or not level.physics.get("imported")]
    if len(levels) > 1:
        raise OcdataError(
            f"--level {name} may mean {' or '.join(level.id for level in levels)}. Give the id."
        )
    return Filing(vasp, levels[0]) if levels else Filing(vasp, label=name)


def _read(source: Source, filing: Filing, spool: Spool | None) -> Sequence[Run | Excerpt] | str:
    """The calculations in a file, or why it cannot be read."""
    try:
        if source.kind == "release":
            return read_release(source, filing)
        if source.kind in ("traj", "xyz"):
            return read_ase_runs(source, filing, spool)
        return read_vasp_runs(source, filing)
    except OcdataError as error:
        return str(error)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # the spool's trouble, and not this file's
            raise
        return f"{error.filename or source.path} cannot be read: {error.strerror or error}."


def _place(
    campaign: Campaign, runs: list[Run], excerpts: list[Excerpt], report: ImportReport
) -> Iterator[System]:
    """It runs while `add_systems` keeps other commands out, so what it finds in the campaign stays true."""
    shelf = Shelf(campaign)
    placer = Placer(shelf, report.problems)
    # The smallest first, so that a bare slab is known before its adslabs.
    for family in sorted(families(runs), key=lambda family: len(family[0].ends.numbers)):
        chains, copies = stitch(family, campaign.settings.quality.max_relaxed_force)
        placer.counts["known"] += copies
        placer.place_family(chains)
    place_references(placer)
    yield from placer.new_systems()
    loose, seen = LooseFrames(shelf), placer.earlier.infos
    for excerpt in excerpts:
        identity = excerpt.system_id
        with placer.trying(excerpt.run):
            placer.counts["adslab" if loose.keep(excerpt, seen.get(identity)) else "known"] += 1
            if identity not in seen:
                system = describe(excerpt.run.ends, identity, own_slab_id(identity), excerpt.run)
                seen[identity] = system.info
                yield system
    counts = placer.counts
    report.adslabs, report.slabs, report.molecules = counts["adslab"], counts["slab"], counts["gas"]
    report.extended, report.known, report.frames = counts["extended"], counts["known"], shelf.frames_added
    used = {run.level.id for run in [*runs, *(excerpt.run for excerpt in excerpts)]}
    report.levels = sorted(used & shelf.stores.keys())


def _count_references(campaign: Campaign, report: ImportReport, excerpts: list[Excerpt]) -> None:
    rows = [
        row for level in report.levels for row in energy_rows(campaign, campaign.store(level)) if row.frames
    ]
    report.without_reference = dict(Counter(row.missing for row in rows if row.adsorption is None))
    given = any(excerpt.reference is not None for excerpt in excerpts)
    report.has_adsorption_energies = given or any(row.adsorption is not None for row in rows)
