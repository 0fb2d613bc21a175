"""Tell adslabs from bare slabs and molecules, and store each adslab under its system."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from ase.data import chemical_symbols

from ocdata.calculations.gas import MOLECULES
from ocdata.dataset.anomalies import find_anomalies
from ocdata.dataset.importing import composition
from ocdata.dataset.importing.composition import formula
from ocdata.dataset.importing.earlier import Earlier
from ocdata.dataset.importing.levels import with_own_mesh
from ocdata.dataset.importing.pairing import Surface, content_of
from ocdata.dataset.importing.run import SAME, Run, gaps
from ocdata.dataset.importing.shelf import Shelf
from ocdata.dataset.importing.stitching import NEXT_STEP
from ocdata.engines.base import Role
from ocdata.errors import OcdataError
from ocdata.frames import ADSORBATE, Array, Frames
from ocdata.structures.system import System, SystemInfo, system_id

_CHANCE_NEIGHBOURS = 10


def describe(frames: Frames, identity: str, slab: str, run: Run) -> System:
    """The system that begins with the first of these tagged frames."""
    adsorbate, labels = frames.tags == ADSORBATE, run.labels
    miller = np.ravel(labels.get("miller", ()))
    info = SystemInfo(
        id=identity,
        slab_id=slab,
        composition="-".join(sorted({chemical_symbols[z] for z in frames.numbers[~adsorbate]})),
        formula=formula(frames.numbers[~adsorbate]),
        adsorbate=composition.adsorbate_name(frames),
        adsorbate_formula=formula(frames.numbers[adsorbate]),
        natoms=len(adsorbate),
        bulk_id=str(labels["bulk_id"]) if "bulk_id" in labels else None,
        miller=tuple(miller.tolist()) if miller.shape == (3,) and miller.dtype.kind == "i" else None,
        site=str(labels["site"]) if "site" in labels else None,
        origin="import",
        source=run.source,
    )
    return System(info, frames.atoms(0))


class Placer:
    def __init__(self, shelf: Shelf, problems: dict[str, str]) -> None:
        self.shelf, self.problems = shelf, problems
        self.counts: Counter[str] = Counter()  # what is new by its role, "extended" and "known"
        self.earlier = Earlier(shelf)
        self._depth = shelf.campaign.settings.sampling.surface_depth
        self.slabs: dict[str, list[Run]] = defaultdict(list)  # by slab id
        self.adslabs: dict[str, list[Run]] = defaultdict(list)
        self.molecules: list[Run] = []
        self._new: list[tuple[bool, System]] = []
        self._meshes: dict[tuple[str, str], str] = {}  # by slab id and level

    @contextmanager
    def trying(self, run: Run) -> Iterator[None]:
        try:
            yield
        except OcdataError as error:
            self.problems[run.name] = str(error)

    def new_systems(self) -> list[System]:
        """Sound relaxations come first, since a small campaign validates on one of its first systems."""
        return [system for _, system in sorted(self._new, key=lambda pair: not pair[0])]

    def place_family(self, runs: list[Run]) -> None:
        """Store the adslabs among these runs of the same atoms."""
        limit = self.shelf.campaign.settings.quality.max_relaxed_force
        known = self.earlier.paths_like(runs[0])
        starts = [run.ends.positions[0] for run in runs]
        ends = np.array([run.ends.positions[-1] for run in runs if run.kind == "relax" and run.count > 1])

        def rank(index: int) -> tuple[bool, ...]:
            """What follows from another run comes after it. Of two rivals, the converged one is kept."""
            run = runs[index]
            follows = len(ends) and gaps(starts[index], ends, run.cell).min() < SAME
            return run.kind != "relax", bool(follows), not run.ends_below(limit)

        for index in sorted(range(len(runs)), key=rank):
            with self.trying(runs[index]):
                self._place(runs[index], known)

    def _place(self, run: Run, known: list[tuple[System, Array]]) -> None:
        infos, frames = self.earlier.infos, run.ends
        if run.task and (run.task.subject in infos or run.task.subject in self.earlier.slab_ids):
            if run.task.role == "slab":
                self.slabs[run.task.subject].append(self.meshed(run, run.task.subject))
            else:
                self._keep_adslab(run, infos[run.task.subject], frames.tags)
            return
        run = replace(run, task=None)
        if (named := infos.get(str(run.labels.get("system_id")))) and named.origin != "import":
            self.counts["known"] += 1  # exported from this very campaign
            return
        vacuum = composition.vacuum_directions(frames)
        if vacuum == 0:
            raise OcdataError(
                f"{run.name} has no vacuum, so it is a bulk. Import slabs, adslabs and molecules."
            )
        if vacuum == 3 and composition.tagged_adsorbate(frames) is None:
            if formula(frames.numbers) not in MOLECULES or run.kind != "relax":
                raise OcdataError(
                    f"{run.name} is a molecule or cluster of {formula(frames.numbers)}. "
                    f"The gas references are relaxed {', '.join(MOLECULES)}; leave the others out."
                )
            self.molecules.append(run)
            return
        if (system := self._system_of(run, known)) is None:
            surface, tags = self._surface_and_tags(run)
            if ADSORBATE not in tags:
                self.slabs[surface.id].append(
                    self.meshed(replace(run, ends=replace(frames, tags=tags)), surface.id)
                )
                return
            identity = system_id(
                "import", *content_of(frames.numbers, frames.fixed, run.cell, frames.positions[0])
            )
            system = describe(replace(frames, tags=tags), identity, surface.id, run)
            quality = self.shelf.campaign.settings.quality
            sound = run.ends_below(quality.max_relaxed_force) and run.count > 1
            system = replace(system, is_fragment=_is_fragment(run, sound))
            self._new.append(
                (sound and not find_anomalies(system.atoms, frames.atoms(), None, quality), system)
            )
        known.append((system, frames.positions))
        if "system_id" in run.labels:
            self.earlier.by_label[str(run.labels["system_id"])] = system
        self._keep_adslab(run, system.info, system.atoms.get_tags())

    def _system_of(self, run: Run, known: list[tuple[System, Array]]) -> System | None:
        """The system that this run starts, repeats or goes on from. All its frames belong in one split."""
        named = self.earlier.by_label.get(str(run.labels.get("system_id")))
        if named and np.array_equal(named.atoms.numbers, run.ends.numbers):
            return named
        same_fixed = [pair for pair in known if self.earlier.fixes_the_same(pair[0], run)]
        distances = [gaps(run.ends.positions[0], path, run.cell) for _, path in same_fixed]
        for (system, _), found in sorted(
            zip(same_fixed, distances, strict=True), key=lambda pair: pair[1].min()
        ):
            is_restart = found[-1] < min(NEXT_STEP, found[0]) and self.earlier.is_open(system, run)
            if found.min() < SAME or is_restart:
                return system
        return None

    def _surface_and_tags(self, run: Run) -> tuple[Surface, Array]:
        frames, surfaces = run.ends, self.earlier.surfaces
        if (adsorbate := composition.tagged_adsorbate(frames)) is not None:
            return surfaces.exactly(frames, adsorbate), frames.tags
        partner = next((found for found in surfaces.under(frames) if found[1].any()), None)
        if partner is None:
            try:
                adsorbate = composition.evident_adsorbate(frames)
            except composition.Ambiguous as reason:
                raise ambiguous(run, str(reason)) from None
            adsorbate = np.zeros(len(frames.numbers), dtype=bool) if adsorbate is None else adsorbate
            partner = surfaces.exactly(frames, adsorbate), adsorbate
        return partner[0], composition.tags_for(frames, partner[1], self._depth)

    def meshed(self, run: Run, slab: str) -> Run:
        """One level may allow two meshes on a cell. Energies on different meshes must never meet."""
        if not run.mesh:
            return run
        if (key := (slab, run.level.id)) not in self._meshes:
            self._meshes[key] = self.earlier.mesh_on(slab, run.level) or run.mesh
        return (
            run if self._meshes[key] == run.mesh else replace(run, level=with_own_mesh(run.level, run.mesh))
        )

    def _keep_adslab(self, run: Run, info: SystemInfo, tags: Array) -> None:
        run = self.meshed(run, info.slab_id)
        self.keep(run, info.id, "adslab", tags)
        self.adslabs[info.slab_id].append(run)

    def keep(self, run: Run, subject: str, role: Role, tags: Array, counted: bool = True) -> None:
        outcome = self.shelf.keep(run, subject, role, tags)
        self.counts[role if outcome == "new" else outcome] += counted


def _is_fragment(run: Run, sound: bool) -> bool:
    """As when a file holds shuffled frames, of which a few neighbours may be of one relaxation by chance."""
    among_others = "part" in run.labels and "system_id" not in run.labels
    return run.count == 1 or (among_others and (not sound or run.count < _CHANCE_NEIGHBOURS))


def ambiguous(run: Run, reason: str) -> OcdataError:
    return OcdataError(
        f"{run.name}: the adsorbate cannot be told from the slab, since {reason}. Import it together with "
        "its bare slab or adslabs, or tag the atoms (0 fixed, 1 surface, 2 adsorbate)."
    )
