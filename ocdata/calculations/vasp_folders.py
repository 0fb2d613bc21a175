"""Folders for users who run VASP with job scripts of their own: writing them, and reading them again."""

import shutil
from pathlib import Path

import orjson

from ocdata.archives import OPENERS
from ocdata.calculations.task import Task
from ocdata.engines.vasp.inputs import STATIC_TAGS, Inputs, relax_tags, species_order
from ocdata.engines.vasp.outcar import read_outcar
from ocdata.engines.vasp.output import NoWholeStep, VaspOutput
from ocdata.engines.vasp.potcars import build_potcar, setup_of
from ocdata.engines.vasp.settings import VaspSettings
from ocdata.engines.vasp.vasprun import read_vasprun
from ocdata.errors import OcdataError
from ocdata.files import TEMPORARY_PREFIX

RECORD = "ocdata.json"


def write_folder(task: Task, parent: Path, potcars: Path | None = None) -> bool:
    """Write the folder of a relaxation or single point, whole or not at all. False if it was there."""
    folder = parent / task.id
    settings, atoms = VaspSettings(**task.engine.options), task.geometry.atoms()
    tags = relax_tags(task.protocol.relax.fmax, settings.steps_per_call, task.role)
    inputs = Inputs(atoms, settings, task.role, tags if task.kind == "relax" else STATIC_TAGS)
    if folder.exists():
        earlier = read_task(folder) if (folder / RECORD).is_file() else None
        if earlier and (earlier.level, earlier.geometry) == (task.level, task.geometry):
            return False
        raise OcdataError(f"{folder} holds another calculation, so it is left alone. Choose a new folder.")
    new = parent / f"{TEMPORARY_PREFIX}{task.id}"
    shutil.rmtree(new, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        spec = "".join(f"{setup_of(element, settings.setups)}\n" for element in inputs.elements)
        for name, text in {**inputs.files(), "POTCAR.spec": spec}.items():
            (new / name).write_text(text, encoding="utf-8")
        if potcars:
            (new / "POTCAR").write_bytes(build_potcar(inputs.elements, settings.setups, potcars))
        record = {"poscar_order": species_order(atoms.numbers).tolist(), "task": task.model_dump(mode="json")}
        (new / RECORD).write_bytes(orjson.dumps(record))
        new.rename(folder)
    finally:
        shutil.rmtree(new, ignore_errors=True)
    return True


def read_task(folder: Path) -> Task:
    try:
        return Task.model_validate(orjson.loads((folder / RECORD).read_bytes())["task"])
    except (ValueError, LookupError, TypeError):
        raise OcdataError(
            f"{folder / RECORD} is damaged. Run `ocdata inputs` into a new folder, and copy it from there."
        ) from None


def read_output(folder: Path) -> VaspOutput:
    """The vasprun.xml in a folder, or else its OUTCAR, compressed or not."""
    empty = None
    for name, reader in (("vasprun.xml", read_vasprun), ("OUTCAR", read_outcar)):
        for suffix in ("", *OPENERS):
            if (path := folder / f"{name}{suffix}").is_file():
                try:
                    return reader(path)
                except NoWholeStep as error:
                    empty = empty or error
    raise empty or OcdataError(f"{folder} has no vasprun.xml or OUTCAR. Run VASP in it first.")
