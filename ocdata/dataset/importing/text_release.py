"""OC20's text release: shuffled frames of many systems, with a list of their ids and reference energies."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from ocdata.calculations.result import Result
from ocdata.dataset.importing.composition import formula, tagged_adsorbate
from ocdata.dataset.importing.discovery import Source
from ocdata.dataset.importing.images import labelled_frame, text_lines, xyz_images
from ocdata.dataset.importing.levels import Filing
from ocdata.dataset.importing.run import Run
from ocdata.dataset.importing.shelf import Shelf
from ocdata.dataset.manifest import CARD, Card, read_description
from ocdata.dataset.selection import GIVEN_FIDS, GIVEN_REFERENCE, is_loose_frames, loose_frames_id
from ocdata.errors import OcdataError
from ocdata.frames import ADSORBATE, Array, Frames
from ocdata.structures.system import SystemInfo, slab_id

_LINE = re.compile(r"random(\d{1,16}) *[,;\t] *frame(\d{1,9})(?: *[,;\t] *(\S{1,40}))?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Excerpt:
    """The frames of one system that one file has."""

    system_id: str
    run: Run
    fids: Array
    reference: float | None


def own_slab_id(system_id: str) -> str:
    """The release has no bare slabs, and its frames are too far along to tell which systems share one."""
    return slab_id("release", system_id)


def read_release(source: Source, filing: Filing) -> list[Excerpt]:
    path = source.path
    found: dict[int, list[tuple[int, float | None, Frames]]] = defaultdict(list)
    for number, (atoms, entry) in enumerate(zip_longest(xyz_images(path), _entries(source)), 1):
        where = f"{path}, frame {number:,}"
        if atoms is None or entry is None:
            raise OcdataError(
                f"{path} and {source.partner} list different numbers of frames. Copy both again."
            )
        if (frame := labelled_frame(atoms, where)) is None:
            raise OcdataError(f"{where} has no energy or forces, as in a test split. Import labelled splits.")
        found[entry[0]].append((entry[1], entry[2], frame))
    card = read_description(Card, path.with_name(CARD))
    level = card.level if card else filing.recorded("imported", {"from": "text release"}, path)
    excerpts = []
    for sid, entries in found.items():
        fids, references, frames = zip(*sorted(entries, key=lambda entry: entry[0]), strict=True)
        if len({(frame.numbers.tobytes(), frame.tags.tobytes()) for frame in frames}) > 1 or not _agree(
            references
        ):
            raise OcdataError(
                f"{source.partner} gives random{sid} to frames with different atoms or reference energies, "
                f"so it is not the list of {path.name}. Copy both again."
            )
        if len(set(fids)) < len(fids):
            raise OcdataError(f"{source.partner} lists a frame of random{sid} twice. Copy it again.")
        if tagged_adsorbate(frames[0]) is None:
            raise OcdataError(f"{path}: random{sid} lacks OC20's tags (0 fixed, 1 surface, 2 adsorbate).")
        run = Run.of(path, source.name, level, "single_point", Frames.joined(frames))
        excerpts.append(Excerpt(f"sys-{sid:013x}", run, np.array(fids), references[0]))
    return excerpts


def _agree(references: tuple[float | None, ...]) -> bool:
    known = [value for value in references if value is not None]
    return not known or (len(known) == len(references) and max(known) - min(known) < 1e-6)


def _entries(source: Source) -> Iterator[tuple[int, int, float | None]]:
    assert source.partner is not None
    with text_lines(source.partner) as lines:
        for number, line in enumerate(lines, 1):
            if not (cells := line.replace('"', "").strip().rstrip(",; \t")):
                continue
            match = _LINE.fullmatch(cells)
            try:
                reference = float(match[3]) if match and match[3] else None
            except ValueError:
                reference = math.nan
            if not match or int(match[1]) >= 2**52 or not math.isfinite(reference or 0):
                raise OcdataError(
                    f"{source.partner}, line {number:,}: expected random<sid>,frame<fid>,<reference energy>, "
                    f"but found {line.strip()[:60]!r}. Correct or remove that line."
                )
            yield int(match[1]), int(match[2]), reference


class LooseFrames:
    """Stores excerpts. Releases of different sizes overlap, so frames are known by their ids."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._tasks: dict[str, dict[str, list[str]]] = {}  # level -> system -> its results

    def keep(self, excerpt: Excerpt, system: SystemInfo | None) -> bool:
        """False if the campaign has all these frames. `system` is the one that has this id already."""
        run, frames = excerpt.run, excerpt.run.load()
        adsorbate = formula(frames.numbers[frames.tags == ADSORBATE])
        if system and (system.natoms, system.adsorbate_formula) != (len(frames.numbers), adsorbate):
            raise _other_atoms(excerpt)
        store = self._shelf.store(run.level)
        if run.level.id not in self._tasks:
            self._tasks[run.level.id] = defaultdict(list)
            for summary in store.survey().summaries.values():
                self._tasks[run.level.id][summary.subject].append(summary.id)
        tasks = self._tasks[run.level.id][excerpt.system_id]
        if not all(map(is_loose_frames, tasks)):  # the release was exported from this campaign
            return False
        new = np.ones(len(frames), dtype=bool)
        for earlier in filter(None, map(store.load, tasks)):
            if not np.array_equal(frames.numbers, earlier.frames.numbers):
                raise _other_atoms(excerpt)
            new &= ~np.isin(excerpt.fids, earlier.arrays[GIVEN_FIDS])
        if not new.any():
            return False
        frames, arrays = frames[new], {GIVEN_FIDS: excerpt.fids[new]}
        if excerpt.reference is not None:
            arrays[GIVEN_REFERENCE] = np.array(excerpt.reference)
        task = self._shelf.task(loose_frames_id(excerpt.system_id, excerpt.fids[new]), run, "adslab", frames)
        store.publish(Result(task, frames, True, True, arrays=arrays, provenance=[{"files": [run.name]}]))
        tasks.append(task.id)
        self._shelf.frames_added += len(frames)
        return True


def _other_atoms(excerpt: Excerpt) -> OcdataError:
    return OcdataError(
        f"{excerpt.run.name} gives the id of {excerpt.system_id} to other atoms than before. "
        "Import it into another campaign."
    )
