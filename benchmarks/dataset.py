"""Export and random reads of a million frames, against fairchem 1.10, by CPU time on one core.

The frames are copies of the real OC20 relaxations in OCDATA_REFERENCE_DATA. Our export is the whole
command; the peer only converts and writes frames that are in memory already. It needs about 8 GB of disk.
"""

import argparse
import json
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measuring import measure
from ocdata.calculations.result import Result
from ocdata.campaign.folder import Campaign
from ocdata.cli.common import table
from ocdata.dataset.importing.importer import import_calculations
from ocdata.dataset.reader import open_dataset
from ocdata.dataset.references import gas_energy
from ocdata.engines.vasp.level import PAPER_GAS_ENERGIES
from ocdata.frames import Frames
from ocdata.processes import THREAD_VARIABLES
from ocdata.structures.system import System, system_id

_PEER_COPIES, _READS = 5, 20_000


def build_campaign(trajectories: Path, folder: Path, frames: int) -> None:
    """The data has no bare slabs, so each system gets a stand-in that puts its last frame at −1 eV."""
    import_calculations([trajectories], folder / "real", level="vasp", jobs=1)
    real = Campaign.open(folder / "real")
    source = real.choose_level()
    originals = [(system, source.load(f"{system.info.id}.relax")) for system in real.systems.select()]
    campaign = Campaign.prepare(folder / "campaign", {"splits": {"scheme": "random"}})
    store = campaign.store(source.level.id)
    copies = math.ceil(frames / sum(len(result.frames) for _, result in originals))

    def systems() -> Iterator[System]:
        store.register(source.level, None)
        for system, result in originals:
            info, slab = system.info, system.slab
            energy = result.frames.energies[-1] + 1 - gas_energy(info.adsorbate_formula, PAPER_GAS_ENERGIES)
            task = result.task.model_copy(update={"id": f"{info.slab_id}.relax", "role": "slab"})
            store.publish(
                Result(task, Frames.of(slab, [slab.positions], [energy], [0 * slab.positions]), True, True)
            )
        for copy in range(copies):
            for system, result in originals:
                identity = system_id(system.info.id, copy)
                store.publish(
                    replace(result, task=result.task.model_copy(update={"id": f"{identity}.relax"}))
                )
                yield System(system.info._replace(id=identity), system.atoms)

    campaign.add_systems(systems())


def drop_from_cache(split: Path) -> None:
    for path in split.glob("*.lmdb"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_reads(split: Path) -> tuple[int, float, float]:
    """Entries, CPU seconds for each read, and the MB that the reader added apart from the mapped files."""
    process = psutil.Process()
    before = process.memory_info()
    dataset = open_dataset(split)
    indices = np.random.default_rng(0).integers(len(dataset), size=_READS).tolist()
    start = time.process_time()
    for index in indices:
        dataset[index]
    seconds, after = time.process_time() - start, process.memory_info()
    return len(dataset), seconds / _READS, (after.rss - after.shared - before.rss + before.shared) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="build the campaign here, and use it again next time")
    options = parser.parse_args()
    if not {"OCDATA_REFERENCE_DATA", "OCDATA_PEER_MODELS"} <= os.environ.keys():
        parser.error("set OCDATA_REFERENCE_DATA, and OCDATA_PEER_MODELS to a Python with fairchem-core 1.10")
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    trajectories = Path(os.environ["OCDATA_REFERENCE_DATA"]) / "oc20_trajectories"
    with tempfile.TemporaryDirectory(prefix="ocdata-benchmark-") as scratch:
        folder = options.keep or Path(scratch) / "ours"
        if not (folder / "campaign").exists():
            build_campaign(trajectories, folder, options.frames)
        seconds, _, peak, manifest = measure("export-lmdb", "-C", folder / "campaign", "--jobs", 1)
        frames = sum(manifest["counts"]["s2ef"].values())
        drop_from_cache(split := folder / "campaign/lmdb/s2ef/train")
        entries, uncached, reader_memory = time_reads(split)
        _, cached, _ = time_reads(split)  # the same entries again
        drop_from_cache(split)
        script = Path(__file__).with_name("dataset_peer.py")
        command = [
            os.environ["OCDATA_PEER_MODELS"],
            script,
            trajectories,
            scratch,
            split,
            _PEER_COPIES,
            _READS,
        ]
        answer = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
        peer = json.loads(answer.splitlines()[-1])
        size = sum(file.stat().st_size for file in (folder / "campaign/lmdb/s2ef").rglob("*.lmdb"))
        peer_size = (Path(scratch) / "data.0000.lmdb").stat().st_size
    pairs = {
        "export, frames/s": (seconds / frames, peer["writing"]),
        "  with the peer reading its .traj too": (seconds / frames, peer["writing"] + peer["parsing"]),
        "random reads/s, cached, each of its own files": (cached, peer["cached"]),
        "random reads/s, from the disk, both of our files": (uncached, peer["uncached"]),
    }
    rows = [
        [name, round(1 / ours), round(1 / theirs), theirs / ours] for name, (ours, theirs) in pairs.items()
    ]
    print(table(["", "ocdata", "fairchem", "ratio"], rows))
    print(f"ocdata: {frames:,} frames, {size / frames:,.0f} bytes each; export peaks at {peak:.0f} MB.")
    print(f"Its reader adds {reader_memory:.0f} MB for {entries:,} entries, beside the mapped files.")
    print(f"fairchem: {peer['frames']:,} of the same frames, {peer_size / peer['frames']:,.0f} bytes each.")


if __name__ == "__main__":
    main()
