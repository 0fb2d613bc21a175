import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from ocdata.campaign.folder import Campaign
from ocdata.campaign.plan import Plan
from ocdata.dispatch import cluster_files
from ocdata.dispatch.launchpad import LAUNCHPAD_FILE, connected, make_ready
from ocdata.dispatch.submission import queue_tasks
from tests.support import services
from tests.support.campaigns import small_campaign
from tests.support.vasp import StandIn

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def mongo(tmp_path_factory):
    if services.missing("mongod"):
        pytest.skip("mongod is not on PATH")
    with services.Mongo(tmp_path_factory.mktemp("mongo")) as server:
        yield server


@pytest.fixture(scope="module")
def slurm():
    if absent := services.missing(*services.SLURM_PROGRAMS):
        pytest.skip(f"Slurm is not installed: {', '.join(absent)} not on PATH")
    with services.slurm() as variables:
        yield variables


class Site:
    """A user's working folder on a cluster, with a database of its own."""

    def __init__(self, folder, mongo):
        self.folder, self.mongo, self.database = folder, mongo, uuid.uuid4().hex
        self.vasp = StandIn(folder / "programs")
        self.environment = os.environ | {
            "HOME": str(folder),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
        }
        self._started = []

    def configure(self, **options):
        """What `ocdata cluster init` writes, without the cost of a process."""
        machine = self.vasp.machine
        cluster = cluster_files.Cluster(
            vasp_command=machine.vasp_command, potcars=machine.potcars, cores=1, **options
        )
        database = {"host": "127.0.0.1", "port": self.mongo.port, "name": self.database}
        cluster_files.write_cluster_files(
            self.folder, cluster_files.cluster_files(self.folder, cluster, database)
        )
        with self.launchpad() as launchpad:
            make_ready(launchpad)

    def launchpad(self):
        return connected(self.folder / LAUNCHPAD_FILE, seconds=120)

    def campaign(self, name="campaign", count=1, engine="vasp", queued=True, **settings):
        settings = {
            "md": {"share": 1.0, "steps": 4, "long_steps": 4},
            "rattle": {"frame_share": 0.01},
        } | settings
        plan = Plan(small_campaign(self.folder / name, count, **settings), engine)
        if queued:
            with self.launchpad() as launchpad:
                queue_tasks(plan, launchpad)
        return plan

    def states(self):
        with self.launchpad() as launchpad:
            return sorted((row["name"], row["state"]) for row in launchpad.fireworks.find())

    def start(self, command, **variables):
        process = subprocess.Popen(
            command if isinstance(command, list) else ["sh", "-c", f"exec {command}"],
            cwd=self.folder,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._started.append(process)
        return process

    def run(self, command, status=0, **variables):
        return self.finish(self.start(command, **variables), status)

    def finish(self, process, status=0):
        said = process.communicate(timeout=600)[0]
        assert process.returncode == status and "a fault in ocdata" not in said, said
        return said

    def is_complete(self, name="campaign", engine="vasp"):
        return not Plan(Campaign.open(self.folder / name), engine).unfinished()

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
            process.stdout.close()


@pytest.fixture
def site(tmp_path, mongo):
    (folder := tmp_path / "my project").mkdir()
    site = Site(folder, mongo)
    yield site
    site.close()
