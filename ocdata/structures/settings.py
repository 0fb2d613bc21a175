"""The `[sampling]` table of campaign.toml."""

from typing import Annotated, Literal

from pydantic import Field

from ocdata.schema import ANY_CASE, Frozen

MAX_MILLER = 6
MillerIndex = Annotated[int, Field(ge=-MAX_MILLER, le=MAX_MILLER)]
Weight = Annotated[float, Field(ge=0)]


class SamplingSettings(Frozen):
    """How systems are drawn."""

    source: Annotated[Literal["auto", "shipped", "own", "both"], ANY_CASE] = Field(
        default="auto",
        description="the table of bulks; auto means the campaign's own if it has any, else shipped",
    )
    bulks: tuple[str, ...] = Field(default=(), description="only these bulks")
    slabs: tuple[str, ...] = Field(default=(), description="the user's own slabs")
    adsorbates: tuple[str, ...] = Field(default=(), description="only these adsorbates; empty means all 82")
    elements: tuple[str, ...] = Field(default=(), description="only catalysts made of nothing but these")
    millers: tuple[tuple[MillerIndex, MillerIndex, MillerIndex], ...] = Field(
        default=(), description="only these facets; empty means all up to max_miller"
    )
    max_atoms: int | None = Field(default=None, ge=2, description="the largest system, adsorbate included")
    element_weights: tuple[Weight, Weight, Weight] = Field(
        default=(0.05, 0.65, 0.30), description="the odds of a catalyst with 1, 2, and 3 or more elements"
    )
    max_miller: int = Field(default=2, ge=1, le=MAX_MILLER, description="the largest Miller index")
    termination_gap: float = Field(
        default=0.1, ge=0.01, description="Å; a wider gap between atomic planes is a termination"
    )
    min_depth: float = Field(default=7.0, gt=0, le=50, description="Å of material in a slab")
    min_width: float = Field(
        default=8.0, ge=0, le=40, description="Å from an atom to its nearest periodic image"
    )
    vacuum: float = Field(default=20.0, ge=6, le=100, description="Å of vacuum above the adsorbate")
    surface_depth: float = Field(
        default=2.0, ge=0, description="Å; atoms this near the top one are always free"
    )
    sites: Annotated[Literal["builtin", "catkit"], ANY_CASE] = Field(
        default="builtin", description="what enumerates the sites"
    )
    placement: Annotated[Literal["sites", "random"], ANY_CASE] = Field(
        default="sites", description="sites takes the distinct sites; random takes any spot and rotation"
    )
    random_placements: int = Field(
        default=100,
        ge=1,
        le=100_000,
        description="with --all and random: placements of an adsorbate on a surface",
    )
