"""From the name that a user types to an engine."""

from functools import lru_cache
from pathlib import Path

from ocdata.engines.base import Engine, EngineSpec
from ocdata.errors import unknown

BUILT_IN = ("vasp", "chgnet", "gpaw", "xtb")


def resolve_engine_name(name: str) -> str:
    """The form of `name` that goes into tasks."""
    if name.lower() in BUILT_IN:
        return name.lower()
    if Path(name).is_file():
        return str(Path(name).resolve())
    if ":" in name and not Path(name).is_dir():
        return name
    if Path(name).is_dir() or "/" in name or name.endswith(".pt"):
        from ocdata.models.checkpoints import checkpoint_file

        return str(checkpoint_file(name).resolve())
    raise unknown("engine", name, BUILT_IN, "A checkpoint or an ASE calculator's module:factory works too.")


def load_engine(spec: EngineSpec) -> Engine:
    """The engine of `spec`. It is kept, so a worker loads a model once."""
    changed = Path(spec.name).stat().st_mtime_ns if Path(spec.name).is_absolute() else None
    return _load(spec.model_dump_json(), changed)


@lru_cache(maxsize=4)
def _load(spec_json: str, _changed: int | None) -> Engine:
    spec = EngineSpec.model_validate_json(spec_json)
    if spec.name == "vasp":
        from ocdata.engines.vasp.engine import VaspEngine
        from ocdata.engines.vasp.settings import VaspSettings

        return VaspEngine(VaspSettings(**spec.options))
    if spec.name == "gpaw":
        from ocdata.engines.gpaw import GpawEngine, GpawSettings

        return GpawEngine(GpawSettings(**spec.options))
    if spec.name == "chgnet":
        from ocdata.engines.chgnet import ChgnetEngine

        return ChgnetEngine()
    if spec.name == "xtb":
        from ocdata.engines.xtb import XtbEngine

        return XtbEngine()
    if Path(spec.name).is_absolute():
        from ocdata.engines.checkpoint import CheckpointEngine

        return CheckpointEngine(Path(spec.name))
    from ocdata.engines.calculator import FactoryEngine

    return FactoryEngine(spec.name, spec.options)
