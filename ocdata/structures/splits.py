"""Which split a system belongs to. The answer never changes as a campaign grows."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import Field

from ocdata.files import stable_fraction
from ocdata.schema import ANY_CASE, Frozen
from ocdata.structures.system import SystemInfo

SUBSPLITS = ("id", "ood_ads", "ood_cat", "ood_both")
SPLITS = ("train", *(f"{stage}_{subsplit}" for stage in ("val", "test") for subsplit in SUBSPLITS))
UNASSIGNED = "unassigned"


class SplitSettings(Frozen):
    """How systems are divided for training, validation and test."""

    scheme: Annotated[Literal["oc20", "random"], ANY_CASE] = Field(
        "oc20", description="oc20 holds out adsorbates and catalysts; random divides by system"
    )
    catalyst_share: float = Field(
        0.05, ge=0, lt=0.5, description="oc20: element combinations held out for validation, and for test"
    )
    in_domain_share: float = Field(
        0.05, ge=0, lt=0.5, description="oc20: in-domain systems kept for validation, and for test"
    )
    random_share: float = Field(
        0.1, ge=0, lt=0.5, description="random: systems kept for validation, and for test"
    )


def assign_split(
    info: SystemInfo, held_out_for: str | None, settings: SplitSettings, earlier: Counter[str]
) -> str:
    """The split of the next system of a campaign.

    `held_out_for` is "val" or "test" if its adsorbate is held out. `earlier` counts the systems before it.
    """
    share = settings.random_share
    if settings.scheme == "oc20":
        share = settings.in_domain_share
        unary = "-" not in info.composition
        catalyst = None if unary else _stage("catalyst", info.composition, settings.catalyst_share)
        if held_out_for and (unary or catalyst not in (None, held_out_for)):
            return UNASSIGNED
        if held_out_for:
            return f"{held_out_for}_ood_{'both' if catalyst else 'ads'}"
        if catalyst:
            return f"{catalyst}_ood_cat"
    # A handful of systems must still train and validate, whatever their hashes say.
    if not earlier["train"]:
        return "train"
    if share and earlier["train"] >= 2 and not earlier["val_id"]:
        return "val_id"
    stage = _stage("system", info.id, share)
    return f"{stage}_id" if stage else "train"


def _stage(kind: str, key: str, share: float) -> str | None:
    fraction = stable_fraction("split", kind, key)
    return "val" if fraction < share else "test" if fraction >= 1 - share else None
