"""Fold finished results together, for filesystems that limit the number of files."""

from dataclasses import dataclass, field
from pathlib import Path

from ocdata.calculations.result import CorruptResult, Result, Summary, read_summary
from ocdata.campaign.folder import Campaign
from ocdata.campaign.pack_files import PREFIX, holds, read_packed, write_pack
from ocdata.files import clear_temporaries, digest, replacing, sync, visible_names
from ocdata.leases import exclusive
from ocdata.progress import Progress, silent

_PACK_BYTES = 256 * 2**20  # a pack is made in memory


@dataclass
class PackReport:
    results: int = 0
    packs: int = 0
    corrupt: list[str] = field(default_factory=list)  # left as they are


def pack(campaign: Campaign | Path | str = "campaign", progress: Progress = silent) -> PackReport:
    """Safe while workers run: a result's own file goes only once its pack is on the disk and read back."""
    campaign, report = Campaign.open(campaign), PackReport()
    with exclusive(campaign.path / "results"):
        shards = [shard for store in campaign.levels() for shard in store.shards()]
        for done, shard in enumerate(shards):
            progress(done, len(shards))
            _pack_shard(shard, report)
    return report


def _pack_shard(shard: Path, report: PackReport) -> None:
    clear_temporaries(shard, f"{PREFIX}*")
    names = sorted(visible_names(shard))
    earlier = [shard / name for name in names if name.startswith(PREFIX)]
    batch: list[tuple[Summary, bytes]] = []
    size = 0
    for path in (shard / name for name in names if name.endswith(".npz") and ".part" not in name):
        content = path.read_bytes()
        try:
            Result.from_bytes(content, path)
            # A killed `pack` or a second rsync leaves files that are packed already.
            twins = (read_packed(old, path.stem) for old in earlier if holds(old, path.stem))
            if content in twins:
                path.unlink()
                continue
        except CorruptResult as error:
            report.corrupt.append(str(error))
            continue
        batch.append((read_summary(content, path), content))
        if (size := size + len(content)) > _PACK_BYTES:
            _fold(shard, batch, report)
            batch, size = [], 0
    if len(batch) > 1:
        _fold(shard, batch, report)


def _fold(shard: Path, batch: list[tuple[Summary, bytes]], report: PackReport) -> None:
    path = shard / f"{PREFIX}{digest([summary for summary, _ in batch])}.zip"
    with replacing(path) as temporary:
        write_pack(temporary, batch)
        if read_packed(temporary, batch[-1][0].id) != batch[-1][1]:
            raise CorruptResult(path, "it did not read back as it was written")
    sync(shard)
    for summary, _ in batch:
        (shard / f"{summary.id}.npz").unlink()
    report.results += len(batch)
    report.packs += 1
