"""How to relax and how to run MD, whatever the engine."""

from typing import Annotated, Literal

from pydantic import Field

from ocdata.schema import ANY_CASE, Frozen

Optimizer = Literal["default", "cg", "lbfgs", "bfgs", "surrogate"]


class RelaxSettings(Frozen):
    """Relaxation of slabs, adslabs and gas molecules."""

    fmax: float = Field(0.03, gt=0, description="eV/Å: stop when every free atom's force is below this")
    optimizer: Annotated[Optimizer, ANY_CASE] = Field(
        "default",
        description="default is the engine's own (VASP: cg); surrogate needs the fewest force calls",
    )
    max_steps: int = Field(0, ge=0, description="give up after this many frames; 0 is the engine's own limit")
    max_core_hours: float = Field(1728, gt=0, description="give up after spending this much")


class MdSettings(Frozen):
    """NVE dynamics from converged adslabs."""

    share: float = Field(0.75, ge=0, le=1, description="of the converged relaxations")
    temperature: float = Field(900, gt=0, description="K, of the initial velocities")
    timestep: float = Field(2, gt=0, description="fs")
    steps: int = Field(40, ge=1)
    long_steps: int = Field(160, ge=1)
    long_share: float = Field(0.25, ge=0, le=1, description="of the MD runs, which take long_steps")
