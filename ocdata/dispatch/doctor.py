"""Check a machine for everything that a campaign will need, before hours are spent."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from ocdata.calculations.gas import gas_molecule
from ocdata.campaign.folder import MARKER, Campaign
from ocdata.dispatch.cluster_files import QADAPTER_FILE
from ocdata.dispatch.launchpad import connected, find_launchpad, read_yaml
from ocdata.dispatch.shift import walltime_seconds
from ocdata.engines.base import Engine, Job
from ocdata.engines.catalog import load_engine
from ocdata.engines.machine import Machine, load_machine, machine_file
from ocdata.engines.programs import check_room
from ocdata.errors import OcdataError
from ocdata.files import TEMPORARY_PREFIX, publish
from ocdata.frames import Frames
from ocdata.leases import lease

_TRIAL_SECONDS = 600


class Finding(NamedTuple):
    check: str
    state: Literal["ok", "skipped", "failed"]
    detail: str


class _Skipped(Exception):
    """Says why a check does not apply."""


def doctor(
    campaign: Path | str = "campaign",
    engine: str = "vasp",
    *,
    launchpad: Path | str | None = None,
    trial: bool = True,
) -> list[Finding]:
    """With no campaign in that folder yet, the machine is checked for the default settings."""
    path = Path(campaign)
    return list(_examine(path, engine, find_launchpad(path, launchpad), trial))


def _examine(path: Path, engine_name: str, launchpad: Path | None, trial: bool) -> Iterator[Finding]:
    campaign = Campaign.prepare(path)
    engine, machine = load_engine(campaign.settings.engine(engine_name)), load_machine(path)
    yield Finding(
        "settings", "ok", str(machine_file(path) or "no machine.toml, so the defaults and variables")
    )
    disk = path if (path / MARKER).exists() else path.absolute().parent
    yield _finding("disk", partial(_disk, disk))
    if machine.scratch:
        yield _finding("scratch", partial(_disk, machine.scratch))
    yield (ready := _finding("engine", partial(_engine, campaign, engine, machine)))
    for kind in ("bader", "lobster"):
        yield _finding(kind, partial(_analysis, campaign, engine, machine, kind))
    if trial and ready.state == "ok":
        yield _finding("trial", partial(_trial, engine, machine, disk))
    yield _finding("database", partial(_database, launchpad))
    yield _finding("scheduler", partial(_scheduler, launchpad))


def _finding(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, "ok", check())
    except _Skipped as reason:
        return Finding(name, "skipped", str(reason))
    except (OcdataError, OSError) as error:
        return Finding(name, "failed", " ".join(str(error).splitlines()))


def _disk(folder: Path) -> str:
    """Results need hard links, and leases symbolic ones."""
    folder.mkdir(parents=True, exist_ok=True)
    check_room(folder)
    with (
        tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=folder) as probe,
        lease(Path(probe, "lease")),
    ):
        publish(Path(probe, "result"), b"")
    return f"{shutil.disk_usage(folder).free / 1e9:,.0f} GB free in {folder}"


def _engine(campaign: Campaign, engine: Engine, machine: Machine) -> str:
    elements = set("HCNO").union(*(info.composition.split("-") for info in campaign.systems.infos()))
    engine.check(machine)
    engine.check_task("relax", sorted(elements), machine)
    return f"{engine.level.id}, for {len(elements)} elements"


def _analysis(campaign: Campaign, engine: Engine, machine: Machine, kind: str) -> str:
    settings = getattr(campaign.settings, kind)
    if not (settings.share or settings.snapshot_share):
        raise _Skipped("switched off in campaign.toml")
    if not engine.supports(kind):
        raise _Skipped(f"the {engine.level.engine} engine has none")
    engine.check_task(kind, [], machine)
    return str(getattr(machine, f"{kind}_command"))


def _trial(engine: Engine, machine: Machine, folder: Path) -> str:
    if engine.level.engine == "vasp" and "srun" in machine.vasp_command and "SLURM_JOB_ID" not in os.environ:
        raise _Skipped("srun needs a job. Run: salloc ocdata doctor")
    atoms, started = gas_molecule("H2"), time.time()
    # Not in the system's temporary folder, which the other nodes of a job do not see.
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=folder) as trial:
        job = Job(Path(trial), machine, "gas", 0, Frames.of(atoms), deadline=started + _TRIAL_SECONDS)
        piece = engine.single_point(atoms, job)
    if not (len(piece.frames) and piece.frames.scf_converged[0]):
        raise OcdataError(f"One H2 molecule did not converge within {_TRIAL_SECONDS} s.")
    if piece.deviation:
        raise OcdataError(f"The engine did not use the settings that it was given: {piece.deviation}.")
    return f"H2 has {piece.frames.energies[0]:.3f} eV, in {time.time() - started:.1f} s"


def _database(file: Path | None) -> str:
    if file is None:
        raise _Skipped("no my_launchpad.yaml; `ocdata cluster init` writes one")
    with connected(file) as launchpad:
        if launchpad.fw_id_assigner.find_one() is None:
            raise OcdataError("The database is not set up for FireWorks. `ocdata submit` does that.")
        return f"{launchpad.fireworks.estimated_document_count():,} Fireworks, by {file}"


def _scheduler(launchpad: Path | None) -> str:
    if launchpad is None or not (file := launchpad.with_name(QADAPTER_FILE)).exists():
        raise _Skipped(f"no {QADAPTER_FILE}; `ocdata cluster init` writes one")
    adapter = read_yaml(file)
    command = "sbatch" if adapter.get("_fw_q_type") == "SLURM" else "qsub"
    if not shutil.which(command):
        raise OcdataError(f"{command} was not found. Run qlaunch on a login node.")
    return f"{command}, with jobs of {walltime_seconds(str(adapter.get('walltime'))) / 3600:g} h"
