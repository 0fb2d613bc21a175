"""`cluster init`, `cluster work` and `doctor`."""

import os
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ocdata.cli import options
from ocdata.cli.common import emit, table
from ocdata.cli.options import DEFAULT_CAMPAIGN
from ocdata.errors import OcdataError
from ocdata.wording import counted

if TYPE_CHECKING:
    from ocdata.dispatch.shift import Shift

commands = typer.Typer()
cluster = typer.Typer(help="Set up a cluster for FireWorks.", no_args_is_help=True)
commands.add_typer(cluster, name="cluster")
_PASSWORD_VARIABLE, _URI_VARIABLE = "OCDATA_MONGO_PASSWORD", "OCDATA_MONGO_URI"


@cluster.command()
def init(
    host: Annotated[
        str | None,
        typer.Option(help=f"MongoDB's host, as compute nodes see it. Or put a whole URI in {_URI_VARIABLE}."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 27017,
    database: Annotated[str, typer.Option(help="The name of the database.")] = "ocdata",
    username: Annotated[
        str | None, typer.Option(help=f"The password is asked for, or read from {_PASSWORD_VARIABLE}.")
    ] = None,
    authsource: Annotated[str | None, typer.Option(help="The database that holds the user.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="slurm or pbs. Default: the one installed.")] = None,
    queue: Annotated[str | None, typer.Option("--queue", "--partition")] = None,
    account: str | None = None,
    cores: Annotated[int, typer.Option(min=1, help="Of each job, on one node.")] = 12,
    walltime: Annotated[str, typer.Option(help="Of each job.")] = "24:00:00",
    setup: Annotated[
        list[str] | None, typer.Option(metavar="LINE", help="Run first in each job: 'module load vasp'.")
    ] = None,
    vasp_command: Annotated[str | None, typer.Option(help="Default under Slurm: srun vasp_std.")] = None,
    potcars: Annotated[Path | None, typer.Option(metavar="DIR", help="Your potpaw_PBE.54 library.")] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Compute nodes cannot reach MongoDB.")] = False,
    folder: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="For the files.")] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace files that hold other settings.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Write FireWorks' files for this cluster, and prepare the database. Nothing in it is deleted."""
    from ocdata.dispatch import cluster_files as files
    from ocdata.dispatch.launchpad import LAUNCHPAD_FILE, connected, connected_to, make_ready
    from ocdata.schema import validate

    scheduler = scheduler or ("pbs" if shutil.which("qsub") and not shutil.which("sbatch") else "slurm")
    given = {"scheduler": scheduler.lower(), "cores": cores, "walltime": walltime, "queue": queue}
    given |= {"account": account, "offline": offline, "vasp_command": vasp_command}
    settings = validate(files.Cluster, {**given, "setup": setup or [], "potcars": potcars}, "The options")
    values = None
    if host := host or os.getenv(_URI_VARIABLE):
        values = files.Database(host, port, database, username, username and _password(), authsource).values()
    elif not (folder / LAUNCHPAD_FILE).exists():
        raise OcdataError("Say where MongoDB runs, with --host, as the compute nodes see it.")
    texts = files.cluster_files(folder, settings, values)
    if not force:
        files.refuse_to_overwrite(folder, texts)
    with connected_to(values, "the options") if values else connected(folder / LAUNCHPAD_FILE) as launchpad:
        make_ready(launchpad)
    files.write_cluster_files(folder, texts)
    emit(
        as_json,
        {"files": [folder / name for name in texts]},
        f"The database answers. Wrote {', '.join(texts)} in {folder.resolve()}.",
        "Jobs run offline: give qlaunch the option -r, and run `lpad recover_offline` now and then."
        if offline
        else "",
        "Next: ocdata doctor",
    )


def _password() -> str:
    if password := os.getenv(_PASSWORD_VARIABLE):
        return password
    if not sys.stdin.isatty():
        raise OcdataError(f"Put the database's password in the variable {_PASSWORD_VARIABLE}.")
    return str(typer.prompt("MongoDB password", hide_input=True, err=True))


@cluster.command()
def work(
    launchpad: options.LaunchpadOption = None,
    fworker: Annotated[Path | None, typer.Option(metavar="FILE", help="A my_fworker.yaml.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Run queued tasks until none is left or the wall time is near. Each queue job runs this."""
    from contextlib import redirect_stdout

    from ocdata.dispatch.launchpad import connected, find_launchpad, read_yaml

    with redirect_stdout(sys.stderr), connected(find_launchpad(DEFAULT_CAMPAIGN, launchpad)) as database:
        from fireworks import FWorker

        from ocdata.dispatch import job

        values = {"name": "ocdata", "category": "", "query": "{}", **(read_yaml(fworker) if fworker else {})}
        try:
            worker = FWorker.from_dict(values)
        except (TypeError, ValueError):
            raise OcdataError(f"{fworker}: query must be JSON, in quotes.") from None
        shift = job.work(database, worker)
    _report_shift(shift, as_json)


@cluster.command(hidden=True, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def singleshot() -> None:
    """Run the task of an offline job. qlaunch adds options that FW.json makes needless."""
    from ocdata.dispatch import job

    _report_shift(job.work_offline(), as_json=False)


def _report_shift(shift: "Shift", as_json: bool) -> None:
    counts, causes = Counter(shift.states), list(dict.fromkeys(shift.refusals.values()))
    summary = counted(counts.items()) or "none"
    emit(
        as_json,
        {"tasks": counts, "out_of_time": shift.is_over(), "refusals": causes},
        f"Tasks: {summary}." + (" The job's time is nearly spent." if shift.is_over() else ""),
    )
    if causes:
        raise OcdataError(f"This machine left tasks in the queue. {' '.join(causes)}")


@commands.command()
def doctor(
    campaign: options.CampaignOption = DEFAULT_CAMPAIGN,
    engine: options.EngineOption = "vasp",
    launchpad: options.LaunchpadOption = None,
    trial: Annotated[bool, typer.Option(help="Compute one H2 molecule.")] = True,
    as_json: options.JsonOption = False,
) -> None:
    """Check this machine: disk, programs, POTCARs, a trial calculation, database and scheduler."""
    from contextlib import redirect_stdout

    import ocdata

    with redirect_stdout(sys.stderr):
        findings = ocdata.doctor(campaign, engine, launchpad=launchpad, trial=trial)
    failed = any(finding.state == "failed" for finding in findings)
    emit(
        as_json,
        [finding._asdict() for finding in findings],
        table(["check", "state", "detail"], findings),
        "Put right what failed, then run this again." if failed else "This machine is ready.",
    )
    if failed:
        raise typer.Exit(1)
