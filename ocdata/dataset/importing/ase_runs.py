"""Runs from `.traj` and extended XYZ files, which may hold one calculation or many."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms

from ocdata.calculations.task import Kind
from ocdata.dataset.importing.discovery import Source
from ocdata.dataset.importing.images import labelled_frame, traj_images, xyz_images
from ocdata.dataset.importing.levels import Filing
from ocdata.dataset.importing.run import Run, check_frames, gaps, same_cell
from ocdata.dataset.spool import Spool
from ocdata.engines.base import Level
from ocdata.errors import OcdataError
from ocdata.frames import EnergyKind, Frames

# What `export-xyz` writes. A change in one of the first five begins another calculation.
_DEFINING = ("system_id", "calculation", "level", "energy_kind", "deviation")
_DESCRIBING = ("bulk_id", "miller", "adsorbate", "site")
# An optimiser takes no such step (Å) from such small forces (eV/Å), nor a still longer one from any.
_SETTLED_FORCE, _STEP_FROM_SETTLED, _LONGEST_STEP = 0.1, 0.3, 2.0


def read_ase_runs(source: Source, filing: Filing, spool: Spool | None) -> list[Run]:
    path, runs = source.path, []
    for first, (level, mesh), frames in _calculations(source, filing):
        labels = {key: first.info[key] for key in (*_DEFINING, *_DESCRIBING) if key in first.info}
        run = Run.of(path, source.name, level, _kind(first), Frames.joined(frames), mesh=mesh, labels=labels)
        runs.append((replace(run, kind="md") if _is_dynamics(run, first) else run).set_aside(spool))
    if not runs:
        raise OcdataError(
            f"{path} holds no energy or forces. Import calculated frames, or use `ocdata sample --slab`."
        )
    for number, run in enumerate(runs if len(runs) > 1 else (), 1):
        run.labels["part"] = f"calculation {number:,}"
    return runs


def _calculations(source: Source, filing: Filing) -> Iterator[tuple[Atoms, tuple[Level, str], list[Frames]]]:
    """The first structure, the level and k-points, and the frames of each, as soon as it ends."""
    path = source.path
    current: tuple[Atoms, tuple[Level, str], list[Frames]] | None = None
    settings: Any = None
    for number, atoms in enumerate(traj_images(path) if source.kind == "traj" else xyz_images(path), 1):
        frame = labelled_frame(atoms, f"{path}, frame {number:,}")
        if frame is None:
            if number == 1:  # scripts often save the start before it is calculated
                continue
            raise OcdataError(f"{path}, frame {number:,} has no energy or forces. Import calculated frames.")
        check_frames(frame, path)
        ongoing = current[1] if current and _continues(current[0], current[2][-1], atoms, frame) else None
        earlier, settings = settings, _settings(atoms)
        theory = ongoing if ongoing and settings == earlier else _level(atoms, frame, source, filing)
        if current is None or theory != ongoing:
            if current:
                yield current
            current = atoms, theory, []
        current[2].append(frame)
    if current:
        yield current


def _settings(atoms: Atoms) -> Any:
    return str(getattr(atoms.calc, "name", "")), repr(getattr(atoms.calc, "parameters", None))


def _continues(first: Atoms, last: Frames, atoms: Atoms, frame: Frames) -> bool:
    if any(str(first.info.get(key)) != str(atoms.info.get(key)) for key in _DEFINING):
        return False
    if not (np.array_equal(last.numbers, frame.numbers) and np.array_equal(last.fixed, frame.fixed)):
        return False
    if not same_cell(last.cells, frame.cells):
        return False
    if "system_id" in atoms.info or _is_moving(atoms):  # MD may be saved at long intervals
        return True
    step = gaps(last.positions[0], frame.positions[0], frame.cells[0])
    return bool(step < (_STEP_FROM_SETTLED if last.max_forces()[0] < _SETTLED_FORCE else _LONGEST_STEP))


def _kind(atoms: Atoms) -> Kind:
    kinds: dict[str, Kind] = {"md": "md", "rattle": "rattle", "single_point": "rattle"}
    return kinds.get(str(atoms.info.get("calculation")), "relax")


def _is_moving(atoms: Atoms) -> bool:
    return bool(atoms.has("momenta") and atoms.get_momenta().any())


def _is_dynamics(run: Run, first: Atoms) -> bool:
    """ASE's dynamics save momenta. An optimiser only passes on those it found, so there forces fall."""
    return run.count > 1 and _is_moving(first) and not run.ends_below(0.1)


def _level(atoms: Atoms, frame: Frames, source: Source, filing: Filing) -> tuple[Level, str]:
    if source.kind == "traj":
        try:
            return filing.of_calculator(str(atoms.calc.name), atoms.calc.parameters, frame, source.path)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            if atoms.calc is not None:
                raise OcdataError(f"{source.path} has damaged settings ({error!r}). Copy it again.") from None
    kinds: dict[str, EnergyKind] = {"total": "total", "adsorption": "adsorption"}
    if (kind := kinds.get(str(atoms.info.get("energy_kind", "total")).lower())) is None:
        raise OcdataError(f"{source.path}: energy_kind must be total or adsorption.")
    physics = {"exported_from": str(atoms.info["level"])} if "level" in atoms.info else {}
    return filing.recorded("imported", physics, source.path, kind), ""
