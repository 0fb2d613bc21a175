"""The examples of the manual, run as they stand. Those that need a cluster are in tests/cluster."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import ase.io
import pytest
from ase import Atoms

import ocdata
from tests.support import manual
from tests.support.campaigns import run_here, small_campaign, small_system
from tests.support.materials_project import KEY, serving
from tests.support.vasp import StandIn

FORMATE = Atoms("COOH", [[0, 0, 0], [1.13, 0, -0.55], [-1.13, 0, -0.55], [0, 0, 1.11]])
# `make test` is what runs this, and the cluster's commands have a test of their own.
NOT_HERE = {"make demo ": "# ", "make test": "", "lpad add": "# ", "qlaunch": "# "}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A reader's folder, with a finished campaign, its export, and the files that examples name."""
    folder = tmp_path_factory.mktemp("manual")
    campaign = small_campaign(folder / "campaign", 20, splits={"random_share": 0.15})
    store = run_here(campaign).store
    ocdata.export_lmdb(campaign)
    ase.io.write(folder / "POSCAR", next(campaign.systems.select()).atoms)
    (folder / "runs").mkdir()
    for info, name in zip(
        campaign.systems.infos(), ("more.traj", "runs/a.traj", "runs/b.traj"), strict=False
    ):
        frames = store.load(f"{info.id}.relax").frames
        ase.io.write(folder / name, [frames.labelled_atoms(index) for index in range(len(frames))])
    return folder


@pytest.fixture
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | StandIn(home).environment | {"HOME": str(home), "PATH": path}


def test_readme(tmp_path, environment):
    manual.follow("README.md", tmp_path, environment, NOT_HERE)
    assert (tmp_path / "campaign/runs/schnet-s2ef/best.pt").is_file()


def test_sampling(tmp_path, environment):
    ase.io.write(tmp_path / "POSCAR", small_system().slab)
    ase.io.write(tmp_path / "formate.xyz", FORMATE)
    with serving() as server:
        own = {"bulks fetch": f"bulks fetch --endpoint {server.address}"}
        manual.follow(
            "docs/sampling.md", tmp_path, environment | {"MP_API_KEY": KEY, "no_proxy": "127.0.0.1"}, own
        )


def test_screening(tmp_path, environment):
    manual.follow("docs/screening.md", tmp_path, environment, {"'*CO'": "'*CO' --random 2"})


@pytest.mark.parametrize("page", ["data", "training"])
def test_pages_that_begin_with_a_campaign(page, finished, tmp_path, environment):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    manual.follow(f"docs/{page}.md", tmp_path, environment)


@pytest.mark.skipif(not (find_spec("xtb") and shutil.which("xtb")), reason="xTB is not installed")
def test_reports(finished, tmp_path, environment):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    model = ocdata.Predictor(ocdata.build_model("schnet", size="tiny"))
    ocdata.predict(model, tmp_path / "campaign/lmdb", tmp_path / "theirs.npz")
    system = next(ocdata.Campaign.open(tmp_path / "campaign").systems.infos()).id
    own = {"sys-46b18": system, "--only relax": "--only relax --max-steps 2"}
    manual.follow("docs/reports.md", tmp_path, environment, own)
