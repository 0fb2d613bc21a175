"""What an export says about itself: manifest.json at its root, and dataset.json in each split's folder."""

from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from ocdata.campaign.records import read_json
from ocdata.dataset.formats.block import DatasetTask
from ocdata.engines.base import Level
from ocdata.errors import OcdataError
from ocdata.frames import EnergyKind
from ocdata.schema import validate

MANIFEST = "manifest.json"
CARD = "dataset.json"
FORMAT_VERSION = 1
Format = Literal["oc20", "aselmdb", "extxyz"]


class FileRecord(BaseModel):
    bytes: int
    sha256: str


class _Description(BaseModel):
    model_config = ConfigDict(defer_build=True)

    ocdata_format: int = FORMAT_VERSION
    format: Format
    energy_kind: EnergyKind
    level: Level
    labels_withheld: bool = False
    files: dict[str, FileRecord] = Field(default_factory=dict)  # by path, relative to this description


class Card(_Description):
    """One split. It travels with the folder, so a copied split still says what it holds."""

    task: DatasetTask
    split: str
    count: int
    systems: int


class Manifest(_Description):
    level_id: str
    campaign_id: str
    seed: int
    quality: dict[str, Any]
    gas_energies: dict[str, float]
    counts: dict[str, dict[str, int]]  # task -> split -> entries
    left_out: dict[str, dict[str, int]]  # "systems", "s2ef" (frames) or "is2re" (systems) -> reason -> count
    corrupt: dict[str, str]  # task id -> a message that names the file


Description = TypeVar("Description", Card, Manifest)


def read_description(model: type[Description], path: Path) -> Description | None:
    """None if `path` is missing, or is some other program's file of the same name."""
    if not path.is_file() or b'"ocdata_format"' not in path.read_bytes():
        return None
    values = read_json(path)
    if not isinstance(values, dict) or values.get("ocdata_format") != FORMAT_VERSION:
        raise OcdataError(f"{path} was written by a newer ocdata. Upgrade ocdata to read it.")
    return validate(model, values, path)
