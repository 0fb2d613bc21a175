"""Extended XYZ, and OC20's text release: N.extxyz.xz, with a line for each frame in N.txt.xz."""

import json
import lzma
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from ocdata.dataset.formats.block import Block
from ocdata.frames import Array, Frames

FRAMES_PER_FILE = 5000


def xyz_frames(frames: Frames, infos: list[Mapping[str, Any]], labelled: bool = True) -> Iterator[str]:
    """The text of each frame. ASE's writer keeps 8 decimals; this one keeps every digit."""
    from ase.data import chemical_symbols

    properties = "species:S:1:pos:R:3:move_mask:L:1:tags:I:1" + (":forces:R:3" if labelled else "")
    columns = zip(frames.numbers.tolist(), frames.fixed.tolist(), frames.tags.tolist(), strict=True)
    ending = " %s %s %s\n" if labelled else "\n"
    rows = "".join(f"{chemical_symbols[z]} %s %s %s {'TF'[fixed]} {tag}{ending}" for z, fixed, tag in columns)
    for index, info in enumerate(infos):
        values = frames.positions[index]
        if labelled:
            values = np.hstack([values, frames.forces[index]])
        energy = float(frames.energies[index])
        pairs = {"energy": energy if labelled and math.isfinite(energy) else None, **info}
        comment = "".join(f" {key}={_quoted(value)}" for key, value in pairs.items() if value is not None)
        lattice = " ".join(_words(frames.cells[index]))
        head = f'{len(frames.numbers)}\nLattice="{lattice}" Properties={properties}{comment} pbc="T T T"\n'
        yield head + rows % tuple(_words(values))


def _words(values: Array) -> list[str]:
    """The shortest text that reads back as each number, as `repr` gives, but several times sooner."""
    text = orjson.dumps(values.astype(float).ravel(), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[1:-1].replace("null", "nan").split(",")


def _quoted(value: Any) -> str:
    if isinstance(value, bool):
        return "FT"[value]
    if isinstance(value, tuple):
        return f'"{" ".join(map(str, value))}"'
    if isinstance(value, str):
        return json.dumps(" ".join(value.split()), ensure_ascii=False)
    return repr(value)


class TextReleaseWriter:
    """The energies are the engine's own. The third column of the list is what to subtract from them."""

    def __init__(self, stem: Path) -> None:
        self._stem, self._count = stem, 0
        self._files: list[list[Path]] = []
        self._open = ExitStack()

    def add(self, block: Block) -> None:
        known = block.labelled and block.reference is not None
        reference = f",{block.reference!r}" if known else ""
        texts = xyz_frames(block.frames, [{}] * len(block), block.labelled)
        for fid, text in zip(block.fids.tolist(), texts, strict=True):
            if self._count % FRAMES_PER_FILE == 0:
                self._next_files()
            self._structures.write(text)
            self._list.write(f"random{block.sid},frame{fid}{reference}\n")
            self._count += 1

    def close(self) -> list[list[Path]]:
        self._open.close()
        return self._files

    def _next_files(self) -> None:
        self._open.close()
        paths = [Path(f"{self._stem}-{len(self._files)}.{kind}.xz") for kind in ("extxyz", "txt")]
        self._files.append(paths)
        self._structures, self._list = (
            self._open.enter_context(lzma.open(path, "wt", preset=0, encoding="utf-8"))  # noqa: SIM115
            for path in paths
        )
