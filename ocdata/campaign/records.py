"""The small JSON records that campaigns, exports and runs keep."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from ocdata.errors import OcdataError


def damaged(path: Path, cause: object) -> OcdataError:
    return OcdataError(f"{path} is damaged ({cause}). Restore it from a copy.")


class _Record(dict[str, Any]):
    """We wrote every key that we ask for, so a missing one means damage."""

    def __init__(self, path: Path, values: dict[str, Any]) -> None:
        super().__init__(values)
        self._path = path

    def __missing__(self, key: str) -> Any:
        raise damaged(self._path, f"it has no {key}")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes(), object_hook=partial(_Record, path))
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
