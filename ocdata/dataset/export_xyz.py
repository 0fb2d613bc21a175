"""Structures as extended XYZ, exactly as they are stored."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ocdata.archives import open_by_suffix, refuse_to_replace
from ocdata.calculations.result import CorruptResult
from ocdata.campaign.folder import Campaign
from ocdata.campaign.results import ResultStore
from ocdata.dataset.export_plan import results_by_system
from ocdata.dataset.formats.extxyz import xyz_frames
from ocdata.dataset.selection import frame_ids
from ocdata.errors import OcdataError, unknown
from ocdata.files import replacing
from ocdata.frames import Frames
from ocdata.leases import exclusive
from ocdata.progress import Progress, silent
from ocdata.structures.system import SystemInfo

CHOICES = ("initial", "relaxed", "frames")


@dataclass
class XyzExport:
    path: Path
    structures: int = 0
    unconverged: int = 0  # among the last frames of relaxations
    level: str | None = None
    energy_kind: str | None = None
    corrupt: dict[str, str] = field(default_factory=dict)


def export_xyz(
    campaign: Campaign | Path | str,
    output: Path | str,
    what: str = "relaxed",
    *,
    level: str | None = None,
    progress: Progress = silent,
) -> XyzExport:
    """Write the systems as drawn ("initial"), the last frame of each relaxation, or every frame."""
    campaign = Campaign.open(campaign)
    if (what := what.lower()) not in CHOICES:
        raise unknown("choice of structures", what, CHOICES)
    report = XyzExport(Path(output))
    refuse_to_replace(report.path, b" system_id=")
    if what == "initial":
        texts = _initial(campaign)
    else:
        texts = _calculated(campaign, campaign.choose_level(level), what == "frames", report, progress)
    with (
        exclusive(report.path),
        replacing(report.path) as temporary,
        open_by_suffix(temporary, "wt", encoding="utf-8") as stream,
    ):
        for text in texts:
            stream.write(text)
            report.structures += 1
        if not report.structures:
            causes = " ".join(list(report.corrupt.values())[:3])
            step = causes or f"Run `ocdata {'sample' if what == 'initial' else 'run'}` first."
            raise OcdataError(f"{campaign.path} has no {what} structures to write. {step}")
    return report


def _description(info: SystemInfo) -> dict[str, Any]:
    names = ("bulk_id", "miller", "adsorbate", "site", "split", "source")
    return {"system_id": info.id, "sid": info.sid, **{name: getattr(info, name) for name in names}}


def _initial(campaign: Campaign) -> Iterator[str]:
    for system in campaign.systems.select():
        positions = system.atoms.positions
        frames = Frames.of(system.atoms, [positions], [np.nan], [np.zeros_like(positions)])
        yield from xyz_frames(frames, [_description(system.info)], labelled=False)


def _calculated(
    campaign: Campaign,
    store: ResultStore,
    every: bool,
    report: XyzExport,
    progress: Progress,
) -> Iterator[str]:
    survey = store.survey()
    report.level, report.energy_kind, report.corrupt = store.level.id, store.level.energy_kind, survey.corrupt
    results, infos = results_by_system(survey), list(campaign.systems.infos())
    for done, info in enumerate(infos):
        progress(done, len(infos))
        for summary in results.get(info.id, ()):
            try:
                result = store.load(summary.id) if every or summary.kind == "relax" else None
            except CorruptResult as error:
                report.corrupt[summary.id] = str(error)
                continue
            if result is None:
                continue
            shared = _description(info) | {
                "calculation": summary.kind,
                "converged": result.converged if summary.kind == "relax" else None,
                "level": store.level.id,
                "energy_kind": store.level.energy_kind,
                "deviation": result.deviation or None,
            }
            report.unconverged += summary.kind == "relax" and not result.converged
            chosen = slice(None) if every else slice(-1, None)
            frames = result.frames[chosen]
            states = zip(frame_ids(result)[chosen].tolist(), frames.scf_converged.tolist(), strict=True)
            yield from xyz_frames(frames, [shared | {"fid": fid, "scf_converged": ok} for fid, ok in states])
