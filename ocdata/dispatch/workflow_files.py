"""The files that `lpad add --dir` reads. Writing them needs neither FireWorks nor a server."""

import os
import re
import shlex
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from ocdata.calculations.task import Task
from ocdata.campaign.plan import Plan
from ocdata.files import TEMPORARY_PREFIX, digest
from ocdata.leases import exclusive

FOLDER = "fireworks"
# Users' databases hold this name, so it can never change.
FIRETASK = "{{ocdata.dispatch.firetask.RunTask}}"
# Without -m it submits jobs without limit; without --nlaunches it leaves before the follow-ups come.
QLAUNCH = "qlaunch rapidfire -m 50 --nlaunches infinite"
_OURS = re.compile(r"[\w.-]+\.[0-9a-f]{8}\.json")


def batch_of(task: Task) -> dict[str, str]:
    """What queries select by. Tasks that share it need the same things of a machine."""
    return {"campaign": task.campaign_id, "level": task.level, "kind": task.kind}


def firework_spec(task: Task) -> dict[str, Any]:
    """The task goes as one string: FireWorks walks every list it is given, several times over."""
    return {
        "_tasks": [{"_fw_name": FIRETASK, "task": task.model_dump_json()}],
        "ocdata": batch_of(task),
        "_add_fworker": True,
        "_add_launchpad_and_fw_id": True,
    }


def write_workflows(plan: Plan) -> int:
    """Leave in campaign/fireworks one file for each task that is due, and nothing else. Returns how many."""
    plan.register()
    campaign = plan.campaign
    folder = campaign.path / FOLDER
    settings = campaign.settings.protocol().model_dump(mode="json")
    stamp = digest(str(campaign.path.resolve()), plan.spec.model_dump(), plan.level.id, settings, length=8)
    with exclusive(folder):
        missing = {f"{key}.{stamp}.json": key for key in plan.unfinished()}
        count = len(missing)
        folder.mkdir(exist_ok=True)
        for entry in list(os.scandir(folder)):
            if entry.name in missing and entry.stat().st_size:  # a power cut can leave an empty file
                del missing[entry.name]
            else:
                _clear_away(Path(entry.path))
        # Outside the folder, since `lpad add --dir` reads hidden files too.
        temporary = campaign.path / f"{TEMPORARY_PREFIX}workflow.json"
        for task in plan.tasks(missing.values()):
            temporary.write_bytes(orjson.dumps({"name": task.id, "spec": firework_spec(task)}))
            temporary.rename(f"{folder}/{task.id}.{stamp}.json")
    return count


def engine_of_files(campaign_path: Path) -> str | None:
    """The engine that the workflow files run, if there are any."""
    for path in (campaign_path / FOLDER).glob("*.json"):
        with suppress(ValueError, LookupError, TypeError):
            return Task.model_validate_json(
                orjson.loads(path.read_bytes())["spec"]["_tasks"][0]["task"]
            ).engine.name
    return None


def next_steps(campaign_path: Path) -> list[str]:
    """The stock FireWorks commands that run the workflow files."""
    return [f"lpad add --dir {shlex.quote(str(campaign_path / FOLDER))}", QLAUNCH]


def _clear_away(path: Path) -> None:
    """Delete a workflow that is out of date. Anything else is somebody's, and is moved next door."""
    if _OURS.fullmatch(path.name) and path.is_file():
        path.unlink()
        return
    aside = path.parent.with_name(f"{FOLDER}-strays") / path.name
    aside.parent.mkdir(exist_ok=True)
    shutil.move(path, f"{aside}.{uuid.uuid4().hex[:6]}" if aside.exists() else aside)
