"""Settings that stored work depends on are pinned beside it, and a change to them is refused."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ocdata.campaign.records import read_json
from ocdata.errors import OcdataError
from ocdata.files import publish
from ocdata.schema import differences


def check_pin(path: Path, values: Mapping[str, Any], work: str) -> None:
    """Refuse `values` if others are pinned at `path`. `work` says what depends on them."""
    if path.exists() and (changes := differences(read_json(path), values)):
        raise OcdataError(
            f"{'; '.join(changes)}, but {work} made with the earlier setting. "
            "Put it back, or start another campaign with -C."
        )


def pin(path: Path, values: Mapping[str, Any], work: str) -> None:
    if not path.exists():
        publish(path, json.dumps(values, indent=1))
    check_pin(path, values, work)
