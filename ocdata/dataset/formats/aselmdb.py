"""ASE's LMDB database, which fairchem 2 trains from."""

import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from ocdata.dataset.formats.block import Block
from ocdata.dataset.formats.lmdb_files import LmdbWriter
from ocdata.frames import Array

MAX_ROW_BYTES = 256 << 20


def load_json(value: bytes) -> Any:
    inflater = zlib.decompressobj()
    text = inflater.decompress(value, MAX_ROW_BYTES)
    if not inflater.eof:
        raise ValueError(f"it is cut short, or over {MAX_ROW_BYTES >> 20} MB")
    return orjson.loads(text)


def row_fields(value: bytes) -> dict[str, Any]:
    """A row, under the field names of the OC20 format."""
    row = load_json(value)
    fields = {**row.get("key_value_pairs", {}), **(row.get("data") or {}), **row}
    fields = {name: _plain(field) for name, field in fields.items() if field is not None}
    fields["atomic_numbers"], fields["pos"] = fields["numbers"], fields["positions"]
    fields["fixed"] = np.zeros(len(fields["numbers"]), dtype=bool)
    for constraint in row.get("constraints", []):
        if constraint["name"] != "FixAtoms":
            raise ValueError(f"its constraint {constraint['name']} is not supported")
        fields["fixed"][np.asarray(_plain(constraint["kwargs"]["indices"]), dtype=int)] = True
    return fields


def _plain(value: Any) -> Any:
    """Arrays and cells as ASE writes them in JSON."""
    if isinstance(value, dict) and "__ndarray__" in value:
        shape, _, values = value["__ndarray__"]
        return np.reshape(values, shape)
    return _plain(value["array"]) if isinstance(value, dict) and "array" in value else value


class AseLmdbWriter:
    """Writes the rows that ase-db-backends would. That maps 2 TB, which `ulimit -v` forbids, and is slow."""

    def __init__(self, stem: Path) -> None:
        self._file = LmdbWriter(stem.with_suffix(".aselmdb"), first_key=1)

    def add(self, block: Block) -> None:
        self._file.extend(list(map(_packed, _rows(block))))

    def close(self) -> list[list[Path]]:
        self._file.close([(b"nextid", _packed(len(self._file) + 1))])
        return [[self._file.path]]


def _rows(block: Block) -> Iterator[dict[str, Any]]:
    frames, fixed = block.frames, np.flatnonzero(block.frames.fixed).tolist()
    shared = {
        "numbers": _array(frames.numbers.astype(np.int64)),
        "tags": _array(frames.tags.astype(np.int64)),
        "pbc": _array(np.ones(3, bool)),
        "ctime": 0.0,
        "mtime": 0.0,
        "user": None,
        **({"constraints": [{"name": "FixAtoms", "kwargs": {"indices": fixed}}]} if fixed else {}),
    }
    labels = zip(block.fids.tolist(), block.label(frames.energies).tolist(), strict=True)
    for index, (fid, energy) in enumerate(labels):
        data: dict[str, Any] = {"sid": block.sid, "fid": fid}
        row = {"positions": _array(frames.positions[index]), "cell": _array(frames.cells[index])}
        results: dict[str, Any] = {}
        if block.labelled and block.relaxed:
            data["y_relaxed"] = float(block.label(block.relaxed.energies)[0])
            data["pos_relaxed"] = _array(block.relaxed.positions[0])
            data["y_init"] = None if math.isnan(energy) else energy
        elif block.labelled:
            results = {"calculator": "unknown", "calculator_parameters": {}}
            results["forces"] = _array(frames.forces[index])
            results |= {} if math.isnan(energy) else {"energy": energy}
        yield shared | row | results | {"unique_id": f"{block.sid:016x}{fid:016x}", "data": data}


def _array(values: Array) -> dict[str, Any]:
    return {"__ndarray__": [values.shape, values.dtype.name, values.ravel()]}


def _packed(value: Any) -> bytes:
    return zlib.compress(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY), 1)
