"""The queue at scale, on a private MongoDB: submission, the cost of dispatching a task, and `status`.

python -m benchmarks.cluster [--systems 100000] [--only submit status]

The systems are 200 sampled ones, repeated under new ids. `lpad add` is timed on 2,000 of their files.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ase.calculators.calculator import Calculator
from fireworks import Firework, FWorker, LaunchPad, PyTask
from fireworks.core.rocket import Rocket

from benchmarks.measuring import measure
from ocdata.calculations.result import Result
from ocdata.campaign.folder import Campaign
from ocdata.campaign.pack import pack
from ocdata.campaign.plan import Plan
from ocdata.campaign.sampling import sample
from ocdata.cli.common import table
from ocdata.dispatch import job
from ocdata.dispatch.launchpad import connected
from ocdata.dispatch.shift import this_shift
from ocdata.dispatch.workflow_files import write_workflows
from ocdata.frames import Frames
from ocdata.structures.system import System, slab_id, system_id
from tests.support.services import Mongo

ENGINE = "benchmarks.cluster:Flat"
LAUNCHES, TURN = 200, 20
PEER_FILES = 2000


class Flat(Calculator):
    """Costs nothing, and is converged at once."""

    implemented_properties = ("energy", "forces")

    def calculate(self, atoms: Any, *_: Any) -> None:
        super().calculate(atoms)
        self.results = {"energy": 0.0, "forces": np.zeros((len(atoms), 3))}


def campaign_of(path: Path, models: list[System], count: int) -> Campaign:
    campaign = Campaign.prepare(path, {"md": {"share": 0}, "rattle": {"share": 0}})
    campaign.add_systems(
        replace(
            model, info=model.info._replace(id=system_id(number), slab_id=slab_id(number), origin="import")
        )
        for number in range(count)
        for model in [models[number % len(models)]]
    )
    return campaign


def launchpad_file(folder: Path, mongo: Mongo, name: str) -> Path:
    (file := folder / f"{name}.yaml").write_text(f"host: 127.0.0.1\nport: {mongo.port}\nname: {name}\n")
    with connected(file) as launchpad:
        launchpad.reset("", require_password=False)
    return file


def milliseconds_a_launch(launchpad: LaunchPad) -> list[float]:
    """Median wall and CPU time: of the job's own loop, then of FireWorks alone on Fireworks that do nothing.

    The two take turns, so that a busy moment weighs on both.
    """
    stamps: list[tuple[float, float]] = []

    def turn_is_over() -> bool:
        stamps.append((time.perf_counter(), time.process_time()))
        return len(stamps) > TURN

    ours, bare = [], []
    for _ in range(LAUNCHES // TURN):
        this_shift.cache_clear()
        this_shift().is_over = turn_is_over  # type: ignore[method-assign]
        stamps.clear()
        assert job.work(launchpad, FWorker()).states == ["finished"] * TURN
        ours += np.diff(stamps, axis=0).tolist()
        for _ in range(TURN):
            launchpad.add_wf(Firework(PyTask(func="time.time"), {"_priority": 9}))
        stamps.clear()
        while not turn_is_over():
            Rocket(launchpad, FWorker(), None).run()
        bare += np.diff(stamps, axis=0).tolist()
    return (1000 * np.concatenate([np.median(ours, axis=0), np.median(bare, axis=0)])).tolist()


def fill_with_results(campaign: Campaign, count: int) -> None:
    """One-frame results, written without the flush that a worker makes."""
    plan = Plan(campaign, "vasp")
    plan.register()
    for task in islice(plan.tasks(plan.unfinished()), count):
        atoms = task.geometry.atoms()
        result = Result(task, Frames.of(atoms, [atoms.positions], [0.0], [0 * atoms.positions]), True, True)
        (shard := plan.store._shard(task.id)).mkdir(exist_ok=True)
        (shard / f"{task.id}.npz").write_bytes(result.to_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", type=int, default=100_000)
    parser.add_argument("--only", nargs="+", default=["submit", "status"], choices=["submit", "status"])
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as scratch, Mongo(tempfile.mkdtemp(dir=scratch)) as mongo:
        folder = Path(scratch)
        sample(200, folder / "models")
        models = list(Campaign.open(folder / "models").systems.select())
        large = campaign_of(folder / "large", models, options.systems)
        file = launchpad_file(folder, mongo, "large")
        if "submit" in options.only:
            compare_submission(folder, mongo, models, large, file)
        if "status" in options.only:
            time_status(large, file, options.systems)


def compare_submission(folder: Path, mongo: Mongo, models: list[System], large: Campaign, file: Path) -> None:
    peer = campaign_of(folder / "peer", models, PEER_FILES // 2)
    files = write_workflows(Plan(peer, "vasp"))
    costs = [
        (
            "lpad add",
            files,
            measure(
                "-l",
                launchpad_file(folder, mongo, "peer"),
                "add",
                "--dir",
                peer.path / "fireworks",
                program="lpad",
            ),
        )
    ]
    launches = []
    for name, count in (("small", 500), ("medium", 5000), ("large", 0)):
        campaign = campaign_of(folder / name, models, count) if count else large
        own_file = launchpad_file(folder, mongo, name) if count else file
        cost = measure("submit", "-C", campaign.path, "--launchpad", own_file, "--engine", ENGINE)
        with connected(own_file) as launchpad:
            costs.append(("ocdata submit", queued := launchpad.fireworks.count_documents({}), cost))
            wall, cpu, bare_wall, bare_cpu = milliseconds_a_launch(launchpad)
        launches.append([queued, wall, bare_wall, wall - bare_wall, cpu, bare_cpu, cpu - bare_cpu])
    rows = [
        [
            name,
            n,
            cost.wall_seconds,
            round(n / cost.wall_seconds),
            round(n / cost.seconds),
            round(cost.megabytes),
        ]
        for name, n, cost in costs
    ]
    print(table(["", "tasks", "wall s", "per wall s", "per CPU s", "peak MB"], rows), end="\n\n")
    header = ["queued", "ms a task", "FireWorks alone", "ours", "CPU ms", "FireWorks alone", "ours"]
    print(table(header, launches), end="\n\n", flush=True)


def time_status(campaign: Campaign, file: Path, count: int) -> None:
    fill_with_results(campaign, count)
    rows = []
    for name in ("loose", "packed"):
        for queue in ([], ["--launchpad", file]):
            best = min(
                (measure("status", "-C", campaign.path, *queue) for _ in range(3)),
                key=lambda cost: cost.wall_seconds,
            )
            rows.append([f"{count:,} {name}", "yes" if queue else "no", best.wall_seconds, best.seconds])
        if name == "loose":
            pack(campaign)
    print(table(["status of", "queue's view", "wall s", "CPU s"], rows))


if __name__ == "__main__":
    main()
