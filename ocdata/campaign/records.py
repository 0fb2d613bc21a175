"""The small JSON records that campaigns, exports and runs keep."""

import json
from pathlib import Path
from typing import Any

from ocdata.errors import OcdataError


def damaged(path: Path, cause: object) -> OcdataError:
    return OcdataError(f"{path} is damaged ({cause}). Restore it from a copy.")


class _Record(dict[str, Any]):
    """We wrote every key that we ask for, so a missing one means damage."""

    path = Path()

    def __missing__(self, key: str) -> Any:
        raise damaged(self.path, f"it has no {key}")


def read_json(path: Path) -> Any:
    def record(values: dict[str, Any]) -> _Record:
        made = _Record(values)
        made.path = path
        return made

    try:
        return json.loads(path.read_bytes(), object_hook=record)
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
