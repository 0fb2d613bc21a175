"""Workflow files, bulk submission, the cluster's files, logins, and the checks of `doctor`."""

import json
import stat
import subprocess
from datetime import datetime

import pytest
from fireworks import FWorker, Workflow
from fireworks.user_objects.queue_adapters.common_adapter import CommonAdapter

from ocdata.campaign.folder import Campaign
from ocdata.campaign.forecast import forecast
from ocdata.campaign.plan import Plan
from ocdata.campaign.status import campaign_status
from ocdata.dispatch import cluster_files, firetask, submission
from ocdata.dispatch.launchpad import connected
from ocdata.dispatch.queue import queued_engine
from ocdata.dispatch.shift import Shift, walltime_seconds
from ocdata.dispatch.workflow_files import write_workflows
from ocdata.errors import CalculationError, OcdataError
from tests.support import services
from tests.support.campaigns import EMT, run_here, small_campaign

PASSWORD = "s3cr#t: 'p@ss/word"


def test_the_workflow_folder_holds_what_is_due_and_nothing_else(tmp_path):
    campaign = small_campaign(tmp_path / "campaign", 2)
    folder = campaign.path / "fireworks"

    def files():
        return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}

    assert write_workflows(Plan(campaign, "vasp")) == 3
    first = files()
    (folder / ".notes").write_text("mine")
    (folder / (emptied := min(first))).write_bytes(b"")
    assert write_workflows(Plan(campaign, "vasp")) == 3
    assert files() | {emptied: 0} == first | {emptied: 0} and (folder / emptied).stat().st_size
    assert (campaign.path / "fireworks-strays/.notes").read_text() == "mine"
    for plan in (Plan(Campaign.prepare(campaign.path, {"md": {"share": 0.1}}), "vasp"), Plan(campaign, EMT)):
        assert write_workflows(plan) == len(files()) and not files().keys() & first.keys()
    assert {Workflow.from_file(str(path)).name for path in folder.iterdir()} == plan.unfinished().keys()
    run_here(campaign)
    assert write_workflows(plan) == len(files()) == 0


def test_the_forecast_is_what_then_runs(tmp_path):
    campaign = small_campaign(tmp_path / "campaign", 4, md={"share": 0.5}, rattle={"share": 0.5})
    expected = forecast(Plan(campaign, EMT))
    run_here(campaign)
    (level,) = campaign_status(campaign).levels
    assert not level.unconverged and expected == {name: row["finished"] for name, row in level.tasks.items()}


def without_times(document):
    times = {key: type(document[key]) for key in ("created_on", "updated_on")}
    assert all(datetime.fromisoformat(str(document[key])) for key in times)
    return json.loads(json.dumps({**document, "_id": None, **times}, default=str))


def test_submit_writes_the_documents_that_fireworks_would(site):
    site.configure()
    plan = site.campaign()
    write_workflows(plan)
    with site.launchpad() as launchpad:
        ours = [
            list(map(without_times, table.find())) for table in (launchpad.fireworks, launchpad.workflows)
        ]
        launchpad.reset("", require_password=False)
        for path in sorted(site.folder.glob("campaign/fireworks/*")):
            launchpad.add_wf(Workflow.from_file(str(path)))
        theirs = [
            list(map(without_times, table.find())) for table in (launchpad.fireworks, launchpad.workflows)
        ]
    assert ours == theirs


def test_submit_adds_each_task_once_across_batches_and_calls(site, monkeypatch):
    monkeypatch.setattr(submission, "BATCH_SIZE", 3)
    site.configure()
    plan = site.campaign(count=10, engine=EMT)
    assert [name for name, _ in site.states()] == sorted(plan.unfinished())
    with site.launchpad() as launchpad:
        assert submission.queue_tasks(plan, launchpad) == 0
        assert queued_engine(plan.campaign, launchpad) == EMT
        launchpad.fireworks.delete_many({"fw_id": {"$gt": 12}})
        assert submission.queue_tasks(plan, launchpad) == len(plan.unfinished()) - 12


def test_a_task_that_no_job_is_long_enough_for_fails(tmp_path, monkeypatch):
    plan = Plan(small_campaign(tmp_path / "campaign", 1), EMT)
    firework = firetask.firework_of(next(plan.tasks(plan.unfinished())))
    monkeypatch.setattr(firetask, "this_shift", lambda: Shift(deadline=1.0, last_start=1.0))
    with pytest.raises(CalculationError, match="longer wall time"):
        for _ in range(3):
            (step,) = firework.tasks
            step.fw_id, step.fworker = 1, FWorker()
            (firework,) = step.run_task({}).additions
    assert "longer wall time" in plan.store.survey().failures[firework.name]


def test_wall_times():
    assert [walltime_seconds(text) for text in ("24:00:00", "2-01:00:30", "0:05:00")] == [86400, 176430, 300]
    for text in ("30", "10:00", "0:00:00", "1:00:00; true"):
        with pytest.raises(OcdataError, match="HOURS:MM:SS"):
            walltime_seconds(text)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("scheduler", "directive"), [("slurm", "#SBATCH --time=48:00:00"), ("pbs", "#PBS -l walltime=48:00:00")]
)
def test_job_scripts_keep_odd_paths_as_text(tmp_path, scheduler, directive):
    folder = tmp_path / "it's $(touch hit) here"
    cluster = cluster_files.Cluster(scheduler=scheduler, walltime="2-00:00:00", queue="long", setup=["true"])
    cluster_files.write_cluster_files(folder, cluster_files.cluster_files(folder, cluster, None))
    script = CommonAdapter.from_file(str(folder / "my_qadapter.yaml")).get_script_str(str(tmp_path))
    assert directive in script.splitlines() and "account" not in script
    start = script.rstrip().rpartition("\n")[0]
    seen = subprocess.run(
        ["bash", "-c", f'{start}\necho "$OCDATA_MACHINE $OCDATA_CORES"'],
        env={"PBS_O_WORKDIR": str(tmp_path), "PATH": "/usr/bin:/bin"},
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert seen.stdout == f"{folder}/machine.toml 12\n" and not (tmp_path / "hit").exists()


def test_an_authenticated_database_works_and_its_password_is_never_printed(site, tmp_path):
    (tmp_path / "secure").mkdir()
    with services.Mongo(tmp_path / "secure", auth=True) as server:
        server.client().admin.command("createUser", "ada", pwd=PASSWORD, roles=["readWriteAnyDatabase"])
        init = f"ocdata cluster init --host 127.0.0.1 --port {server.port} --username ada --authsource admin"
        said = site.run(init, status=1, OCDATA_MONGO_PASSWORD=f"{PASSWORD}!")
        assert "refused the login" in said and not list(site.folder.glob("*.yaml"))
        said += site.run(init, OCDATA_MONGO_PASSWORD=PASSWORD)
        assert stat.S_IMODE((site.folder / "my_launchpad.yaml").stat().st_mode) == 0o600
        site.campaign(engine=EMT, md={"share": 0.0})
        said += (
            site.run("ocdata cluster work")
            + site.run("lpad get_fws -d all")
            + site.run("ocdata status --json")
        )
        assert site.is_complete(engine=EMT)
        said += site.run(f"{init} --cores 3", status=1, OCDATA_MONGO_PASSWORD=PASSWORD)
    assert "exists with other settings" in said and "s3cr" not in said
    assert [
        path.name for path in site.folder.rglob("*") if path.is_file() and b"s3cr" in path.read_bytes()
    ] == ["my_launchpad.yaml"]


@pytest.mark.parametrize(
    "text",
    [
        "host: 127.0.0.1\npassword: [s3cret",
        "host: mongodb://ada:s3cret/x@127.0.0.1:1/db\nuri_mode: true\nname: db",
        "host: mongodb://ada:s3cret@127.0.0.1:{port}/db\nuri_mode: true\nname: db",
        "host: 127.0.0.1\nport: s3cret",
        "s3cret",
    ],
)
def test_no_message_about_a_bad_launchpad_file_quotes_it(tmp_path, text):
    (file := tmp_path / "my_launchpad.yaml").write_text(text.format(port=services.free_port()))
    with pytest.raises(OcdataError, match=r"my_launchpad\.yaml") as caught, connected(file, seconds=0.1):
        pass
    assert "s3cret" not in str(caught.value)


def test_doctor_names_what_is_missing(site):
    site.configure()
    site.campaign(lobster={"share": 1.0})
    findings = json.loads(site.run("ocdata doctor --json", status=1, OCDATA_LOBSTER_COMMAND="no_lobster"))
    states = {finding["check"]: finding["state"] for finding in findings if finding["check"] != "scheduler"}
    assert states == {"bader": "skipped", "lobster": "failed"} | dict.fromkeys(
        ["settings", "disk", "engine", "trial", "database"], "ok"
    )
    assert len(site.vasp.lines("step")) == 1


def test_a_vasp_worker_never_imports_torch(site):
    site.configure()
    site.campaign(md={"share": 0.0}, rattle={"share": 0.0}, lobster={"share": 1.0})
    imports = site.run("python -X importtime -m ocdata cluster work", **site.vasp.environment)
    assert site.is_complete() and "custodian" in imports and "torch" not in imports
