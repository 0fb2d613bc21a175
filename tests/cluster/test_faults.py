"""What goes wrong on clusters. Each time, no finished step is lost, doubled or computed again."""

import shutil
import sys
from collections import Counter

import psutil
import pytest

from ocdata.dispatch.launchpad import make_ready
from ocdata.dispatch.workflow_files import write_workflows
from tests.support import trials
from tests.support.vasp import potcar_text, wait_until
from tests.vasp.bench import assert_sound

WORK = "ocdata cluster work"
MID_RELAXATION = 5  # steps. The slab takes 3 and the adslab 7, in either order.


@pytest.fixture(autouse=True)
def configured(site):
    site.configure()


def assert_all_done_once(site, plan):
    assert not plan.unfinished()
    summaries = plan.store.survey().summaries
    assert Counter(summary.kind for summary in summaries.values()) == {"relax": 2, "md": 1, "rattle": 1}
    assert site.vasp.new_steps() == {key: summary.frames for key, summary in summaries.items()}
    for result in map(plan.store.load, summaries):
        if result.task.kind != "rattle":
            assert_sound(result, site.vasp, result.task.geometry.atoms())
    assert {state for _, state in site.states()} == {"COMPLETED"}


def held_worker(site, after, **variables):
    """A worker whose VASP hangs in the step that follows `after` finished ones."""
    site.vasp.steer(hold={"after": after})
    worker = site.start(WORK, **variables)
    wait_until(lambda: site.vasp.lines("holding") or worker.poll() is not None, "VASP")
    return worker


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_kill_9_of_a_worker(site):
    plan = site.campaign()
    worker = held_worker(site, MID_RELAXATION)
    assert "Nothing was lost" in site.run("ocdata recover")  # a live worker is left alone
    worker.kill()
    worker.wait()
    wait_until(lambda: is_gone(int(site.vasp.lines("start")[-1][0])), "the orphaned VASP to be ended")
    site.vasp.steer()
    assert "ocdata recover" in site.run("ocdata status")
    assert "1 lost runs queued again" in site.run("ocdata recover")
    site.run(WORK)
    assert_all_done_once(site, plan)


def test_the_next_job_picks_up_after_a_dead_worker(site):
    plan = site.campaign()
    worker = held_worker(site, 2)
    worker.kill()
    worker.wait()
    wait_until(lambda: is_gone(int(site.vasp.lines("start")[-1][0])), "the orphaned VASP to be ended")
    site.vasp.steer()
    with site.launchpad() as launchpad:  # as if it had died long ago, and while it held the workflow's lock
        lost = launchpad.fireworks.find_one_and_update(
            {"state": "RUNNING"}, {"$set": {"updated_on": "2020-01-01T00:00:00"}}
        )
        launchpad.workflows.update_one({"nodes": lost["fw_id"]}, {"$set": {"locked": True}})
    site.run(WORK)
    assert_all_done_once(site, plan)


def test_the_wall_time(site):
    plan = site.campaign()
    for seconds in (10, 30, 59):  # a busy machine may need longer to get there
        said = site.finish(held_worker(site, MID_RELAXATION, OCDATA_WALLTIME=f"0:00:{seconds:02d}"))
        if site.vasp.lines("holding"):
            break
    assert "1 paused" in said and "nearly spent" in said
    stored = {key: summary.frames for key, summary in plan.store.survey().summaries.items()}
    assert stored == site.vasp.new_steps()
    site.vasp.steer()
    site.run(WORK)
    assert_all_done_once(site, plan)


def test_mongodb_stopped_during_a_job(site):
    plan = site.campaign()
    with (site.folder / "my_launchpad.yaml").open("a") as file:
        file.write("mongoclient_kwargs: {serverSelectionTimeoutMS: 700}\n")
    with site.launchpad() as launchpad:  # the adslab first, since it has follow-ups to lose
        launchpad.fireworks.update_one({"name": {"$regex": "^sys"}}, {"$set": {"spec._priority": 5}})
    worker = held_worker(site, 2)
    site.mongo.stop()
    try:
        site.vasp.steer()
        next(line for line in worker.stdout if "waiting for it" in line)
        assert "does not answer" in site.run("ocdata status")
    finally:
        site.mongo.start()
    site.finish(worker)
    assert_all_done_once(site, plan)
    assert len(site.states()) == 4


def test_the_database_dropped_and_resubmitted(site):
    plan = site.campaign()
    worker = held_worker(site, 2)
    site.mongo.client().drop_database(site.database)
    site.vasp.steer()
    assert "1 finished" in site.finish(worker)
    assert "Queued 1 tasks" in site.run("ocdata submit")
    site.run(WORK)
    assert_all_done_once(site, plan)


def test_files_added_twice_and_taken_by_two_workers_at_once(site):
    plan = site.campaign(queued=False)
    write_workflows(plan)
    adslab = next(site.folder.glob("campaign/fireworks/sys-*"))
    site.run(["lpad", "add", adslab, adslab])
    first = held_worker(site, 1)
    assert "1 busy" in site.run(WORK)
    site.run("lpad add --dir campaign/fireworks")
    site.vasp.steer()
    second = site.start(WORK)
    site.finish(first), site.finish(second)
    assert_all_done_once(site, plan)
    assert [name.partition(".")[2] for name, _ in site.states()].count("md") == 1


def test_two_campaigns_with_the_same_systems_on_one_launchpad(site):
    plans = [
        site.campaign(name, rattle={"share": 0.0}, vasp={"nelm": nelm})
        for name, nelm in (("a", 61), ("b", 62))
    ]
    site.run(WORK)
    for plan, nelm in zip(plans, (61, 62), strict=True):
        results = list(map(plan.store.load, plan.store.survey().summaries))
        assert [result.task.engine.options["nelm"] for result in results] == [nelm] * 3
    assert Counter(incar["NELM"] for incar in site.vasp.incars()) == {"61": 3, "62": 3}


@pytest.fixture
def small_disk(site):
    with trials.small_disk(site.folder / "disk", 2**23) as disk:
        yield disk
        site.close()


def test_a_full_disk(site, small_disk):
    plan, machine = site.campaign("disk/campaign"), {"OCDATA_MACHINE": str(site.folder / "machine.toml")}
    worker = held_worker(site, MID_RELAXATION, **machine)
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free))
    site.vasp.steer()
    assert "No space left" in site.finish(worker, status=1)
    assert "No space left" in site.run(WORK, status=1, **machine)
    assert "FIZZLED" not in dict(site.states()).values() and not plan.store.survey().failures
    (small_disk / "filler").unlink()
    site.run(WORK, **machine)
    assert_all_done_once(site, plan)


def test_a_misconfigured_worker_stops_before_it_takes_a_task(site):
    site.campaign(count=3)
    before = site.states()
    (site.vasp.library / "Cu" / "POTCAR").write_text(potcar_text(29, "PAW_PBE Cu 05Jan2001"))
    assert "PAW_PBE Cu 05Jan2001" in site.run(WORK, status=1)
    assert site.states() == before
    assert "could not run relax tasks" in site.run("ocdata status")
    # The stock launcher cannot look first. It gives its one task back, and takes no other.
    assert "goes back to the queue" in site.run("rlaunch rapidfire")
    assert Counter(state for _, state in site.states()) == {"READY": 4, "COMPLETED": 1}
    assert not site.vasp.lines("start")


def test_a_failed_task_is_reported_and_retried_from_its_last_step(site):
    plan = site.campaign()
    site.vasp.steer(errors=[{"step": 2, "text": "REAL_OPTLAY: internal error"}])
    assert "1 failed" in site.run(WORK)
    assert "real_optlay" in site.run("ocdata status")
    assert "1 failed runs queued again" in site.run("ocdata recover")
    site.run(WORK)
    assert_all_done_once(site, plan)


@pytest.mark.parametrize("command", ["submit", "recover"])
def test_queueing_survives_kills_and_a_rival(site, command, tmp_path):
    site.configure()
    site.campaign(count=40, queued=False)

    def empty_the_queue():
        with site.mongo.client() as client:
            client.drop_database(site.database)

    def queue(_):
        return Counter(site.states())

    trial = trials.Trial([command], site.folder, tmp_path / "here", queue, empty_the_queue)
    assert list(trial.expected.values()) == [1] * 45
    trial.kills()
    trial.rivals()


def test_a_kill_while_a_new_database_gets_its_indexes_is_made_good(site, monkeypatch):
    site.configure()
    site.campaign(queued=False)
    with site.mongo.client() as client:
        client.drop_database(site.database)
    with site.launchpad() as launchpad, pytest.raises(SystemExit):
        monkeypatch.setattr(launchpad, "tuneup", sys.exit)
        make_ready(launchpad)
    site.run("ocdata submit")
    site.run("ocdata submit")
    assert set(Counter(site.states()).values()) == {1}
