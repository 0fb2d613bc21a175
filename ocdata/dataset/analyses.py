"""Bader and LOBSTER data, as one `.npz` archive for each."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from ocdata.archives import add_array
from ocdata.calculations.result import CorruptResult
from ocdata.campaign.results import ResultStore, Survey
from ocdata.dataset.selection import FID_OFFSETS
from ocdata.structures.system import SystemInfo


def write_analyses(
    folder: Path, store: ResultStore, survey: Survey, infos: Sequence[SystemInfo]
) -> dict[str, str]:
    """Write bader.npz and lobster.npz, keyed "<sid>_<fid>/<array>". Returns the corrupt results."""
    sids, corrupt = {info.id: info.sid for info in infos}, {}
    for kind in ("bader", "lobster"):
        wanted = sorted(
            summary.id
            for summary in survey.summaries.values()
            if summary.kind == kind
            and summary.subject in sids
            and summary.converged
            and not summary.deviation
        )
        if not wanted:
            continue
        with zipfile.ZipFile(folder / f"{kind}.npz", "w", zipfile.ZIP_DEFLATED) as archive:
            for task_id in wanted:
                try:
                    result = store.load(task_id)
                except CorruptResult as error:
                    corrupt[task_id] = str(error)
                    continue
                if result is None:
                    continue
                subject, parent = task_id.split(".")[:2]
                fid = FID_OFFSETS.get(parent, 0) + next(iter(result.task.parent_frames), 0)
                frames = result.frames
                geometry = {
                    "numbers": frames.numbers,
                    "positions": frames.positions[-1],
                    "cell": frames.cells[-1],
                }
                for name, array in (result.arrays | geometry).items():
                    add_array(archive, f"{sids[subject]}_{fid}/{name}", array)
    return corrupt
