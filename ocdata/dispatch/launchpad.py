"""Finding and opening the FireWorks database. No message from here holds a password."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocdata.errors import OcdataError
from ocdata.schema import MAX_SETTINGS_BYTES

if TYPE_CHECKING:
    from fireworks import LaunchPad

LAUNCHPAD_FILE = "my_launchpad.yaml"
LIVE_STATES = ["WAITING", "READY", "RESERVED", "RUNNING", "PAUSED", "DEFUSED"]  # the last two are on hold
_SECONDS = 10.0


def find_launchpad(campaign: Path, given: Path | str | None = None) -> Path | None:
    """The `given` file, else the one that `lpad` would use here, else the one beside the campaign."""
    if given:
        return Path(given)
    places = (Path.cwd(), Path.home() / ".fireworks")
    if "FW_CONFIG_FILE" in os.environ or any((place / "FW_config.yaml").exists() for place in places):
        with redirect_stdout(sys.stderr):  # it prints when it finds several
            from fireworks.fw_config import LAUNCHPAD_LOC

        if LAUNCHPAD_LOC:
            return Path(LAUNCHPAD_LOC)
    files = (place / LAUNCHPAD_FILE for place in (*places, campaign.absolute().parent))
    return next((file for file in files if file.is_file()), None)


def read_yaml(path: Path) -> dict[str, Any]:
    from ruamel.yaml import YAML

    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise OcdataError(f"{path} is over {MAX_SETTINGS_BYTES:,} bytes, too large for a settings file.")
    try:
        values = YAML(typ="safe").load(path.read_bytes())
    except Exception as error:  # its message quotes the line, which may be the password's
        line = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise OcdataError(f"{path} is not valid YAML{line}. Correct it and try again.") from None
    if not isinstance(values, dict):
        raise OcdataError(f"{path} holds no settings. Write it again with `ocdata cluster init --force`.")
    return values


@contextmanager
def connected(file: Path | None, seconds: float = _SECONDS) -> Iterator[LaunchPad]:
    """The LaunchPad that `file` describes. A failure of the database inside the block is an OcdataError."""
    if file is None:
        raise OcdataError(f"There is no {LAUNCHPAD_FILE} here. Run `ocdata cluster init` first.")
    with connected_to(read_yaml(file), str(file), seconds) as launchpad:
        yield launchpad


@contextmanager
def connected_to(values: dict[str, Any], source: str, seconds: float = _SECONDS) -> Iterator[LaunchPad]:
    from fireworks import LaunchPad
    from pymongo.errors import OperationFailure, PyMongoError

    try:
        options = {"serverSelectionTimeoutMS": seconds * 1000, **(values.get("mongoclient_kwargs") or {})}
        launchpad = LaunchPad.from_dict({**values, "mongoclient_kwargs": options, "strm_lvl": "ERROR"})
    except Exception:  # pymongo quotes the pieces of a URI that it cannot parse
        raise OcdataError(
            f"The database settings in {source} are not valid. Check host, port and name; put quotes around "
            "a password of digits; and in a URI, write special characters as %XX."
        ) from None
    try:
        launchpad.fw_id_assigner.find_one()
        yield launchpad
    except PyMongoError as error:
        if isinstance(error, OperationFailure) and error.code in (13, 18):
            raise OcdataError(
                f"MongoDB refused the login from {source}. Check username, password and authsource."
            ) from None
        cause = re.split(r", Timeout| \(configured|, full error", str(error))[0]
        if isinstance(error, OperationFailure):
            raise OcdataError(
                f"MongoDB, as named in {source}, refused a request ({cause}). "
                "Check its log and its disk, run `lpad admin tuneup`, then run the same command again."
            ) from None
        raise OcdataError(
            f"MongoDB, as named in {source}, does not answer ({cause}). "
            "Start it or correct the address, then run the same command again."
        ) from None
    finally:
        launchpad.connection.close()


def make_ready(launchpad: LaunchPad) -> None:
    """What `lpad reset` does for a new database, without deleting anything from a used one."""
    if launchpad.fw_id_assigner.find_one() is None:
        launchpad.tuneup()  # first, since the counter marks the database as ready
        first_ids = {"$setOnInsert": {"next_fw_id": 1, "next_launch_id": 1}}
        launchpad.fw_id_assigner.update_one({"_id": -1}, first_ids, upsert=True)
    launchpad.fireworks.create_index([("spec.ocdata.campaign", 1), ("state", 1)])
    launchpad.fireworks.create_index([("spec.ocdata.campaign", 1), ("spec.ocdata.level", 1)])
