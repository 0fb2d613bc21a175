"""A recipe is a network's shape and the way to train it. The shipped ones lie in models/*.toml."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from ocdata.errors import OcdataError, unknown
from ocdata.files import shipped
from ocdata.schema import ANY_CASE, Frozen, merged, read_toml, validate

TaskName = Literal["s2ef", "is2re"]
VARIANTS: dict[str, dict[str, float]] = {
    "force-only": {"energy_coefficient": 0, "force_coefficient": 100},
    "energy-only": {"force_coefficient": 0},
}
_ALIASES = {"dimenetplusplus": "dimenet++", "dimenetpp": "dimenet++", "dpp": "dimenet++"}


class CgcnnSettings(Frozen):
    atom_embedding_size: int = Field(ge=1, le=8192)
    fc_feat_size: int = Field(ge=1, le=8192)
    num_fc_layers: int = Field(ge=1, le=64)
    num_graph_conv_layers: int = Field(ge=1, le=64)
    num_gaussians: int = Field(ge=2, le=2000)
    pooling: Annotated[Literal["mean", "sum"], ANY_CASE] = "mean"
    # As OC20 trained it. But batch norm's statistics are constants in use, so the forces then differ.
    forces_through_statistics: bool = True


class SchNetSettings(Frozen):
    hidden_channels: int = Field(ge=2, le=8192)
    num_filters: int = Field(ge=1, le=8192)
    num_interactions: int = Field(ge=1, le=64)
    num_gaussians: int = Field(ge=2, le=2000)


class DimeNetSettings(Frozen):
    hidden_channels: int = Field(ge=2, le=8192)
    out_emb_channels: int = Field(ge=2, le=8192)
    num_blocks: int = Field(ge=1, le=64)
    int_emb_size: int = Field(64, ge=2, le=8192)
    basis_emb_size: int = Field(8, ge=2, le=8192)
    num_radial: int = Field(6, ge=1, le=16)
    num_spherical: int = Field(7, ge=1, le=16)
    envelope_exponent: int = Field(5, ge=1, le=64)
    num_before_skip: int = Field(1, ge=0, le=64)
    num_after_skip: int = Field(2, ge=0, le=64)
    num_output_layers: int = Field(3, ge=0, le=64)
    detach_angles: bool = False  # as the published checkpoints were trained: forces then ignore the angles


NETWORK_SETTINGS: dict[str, type[Frozen]] = {
    "cgcnn": CgcnnSettings,
    "schnet": SchNetSettings,
    "dimenet++": DimeNetSettings,
}


class Architecture(Frozen):
    """All that is needed to build a network again."""

    model: str  # a built-in name or module:factory
    task: TaskName = "s2ef"
    network: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    cutoff: float = Field(6.0, gt=0, le=15)
    max_neighbors: int = Field(50, ge=1, le=1000)


class Recipe(Architecture):
    batch_size: int = Field(8, ge=1, description="structures in a step, for each process")
    epochs: int = Field(20, ge=1)
    frame_budget: int = Field(
        0, ge=0, description="fewer epochs, if they would show more structures than this"
    )
    gentle_start: bool = Field(False, description="begin with small forces, and with like elements alike")
    optimizer: Annotated[Literal["adam", "soap"], ANY_CASE] = "adam"
    learning_rate: float = Field(1e-3, gt=0)
    schedule: Annotated[Literal["milestones", "cosine"], ANY_CASE] = "milestones"
    milestones: list[float] = Field([], description="epochs at which the learning rate falls by gamma")
    gamma: float = Field(0.1, gt=0, le=1)
    warmup_epochs: float = Field(0, ge=0)
    warmup_factor: float = Field(0.2, gt=0, le=1)
    weight_decay: float = Field(0, ge=0)
    max_gradient_norm: float = Field(0, ge=0, description="0 leaves gradients unclipped")
    energy_coefficient: float = Field(1, ge=0)
    force_coefficient: float = Field(0, ge=0)
    force_norm: Annotated[Literal["l1", "l2"], ANY_CASE] = Field(
        "l1", description="l1 is the mean over components, l2 the length"
    )
    force_smoothing: float = Field(0, ge=0, description="eV/Å: smaller errors count by their square")
    precision: Annotated[Literal["auto", "float32", "bfloat16"], ANY_CASE] = Field(
        "auto", description="auto is TF32 on a GPU"
    )
    validation_frames: int = Field(20_000, ge=1, description="the most that are scored from each subsplit")


def split_model_name(name: str) -> tuple[str, str | None]:
    """The model that a user calls `name`, and the size that the name implies, if any."""
    if ":" in name:
        return name, None
    plain = name.lower().removesuffix("-large")
    model = _ALIASES.get(plain, plain)
    if model not in NETWORK_SETTINGS:
        raise unknown("model", name, [*NETWORK_SETTINGS, "dimenet++-large"], "Your own is module:factory.")
    return model, "large" if plain != name.lower() else None


def task_name(name: str) -> TaskName:
    for task in get_args(TaskName):
        if task == name.lower():
            return task
    hint = "For IS2RS, train for s2ef and then use `ocdata relax`." if name.lower() == "is2rs" else ""
    raise unknown("task", name, get_args(TaskName), hint)


def load_recipe(
    name: str,
    task: str = "s2ef",
    size: str = "paper",
    variant: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Recipe:
    """A shipped recipe with `overrides` laid over it. A user's own network trains as SchNet does."""
    (model, implied_size), task = split_model_name(name), task_name(task)
    size = implied_size or size.lower()
    stem = "schnet" if ":" in model else model.replace("++", "pp")
    sizes = read_toml(shipped("models") / f"{stem}.toml")
    if size not in sizes:
        raise unknown(f"size of {model}", size, sizes)
    values: dict[str, Any] = {}
    for table in (sizes[layer] for layer in dict.fromkeys([sizes[size].get("like", size), size])):
        shared = {key: value for key, value in table.items() if key not in ("like", *get_args(TaskName))}
        values = merged(merged(values, shared), table.get(task, {}))
    if ":" in model:
        del values["network"]
    if variant is not None:
        if variant.lower() not in VARIANTS:
            raise unknown("variant", variant, VARIANTS)
        values |= VARIANTS[variant.lower()]
    return revised(Recipe(model=model, task=task, **values), overrides or {})


def revised(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    """`recipe` with a user's changes, checked."""
    for key in {"model", "task"} & overrides.keys():
        raise OcdataError(f"The {key} is not a setting of a recipe. Choose it with --{key}.")
    budget = {"frame_budget": 0} if "epochs" in overrides else {}
    recipe = validate(Recipe, merged(recipe.model_dump() | budget, overrides), "The recipe")
    if recipe.model in NETWORK_SETTINGS:
        validate(NETWORK_SETTINGS[recipe.model], recipe.network, f"The {recipe.model} network")
    if recipe.task == "is2re" and recipe.force_coefficient:
        raise OcdataError(
            "IS2RE has no forces to learn. Leave out the force-only variant and force_coefficient."
        )
    if not (recipe.energy_coefficient or recipe.force_coefficient):
        raise OcdataError(
            "energy_coefficient and force_coefficient are both 0, so there is nothing to learn."
        )
    return recipe
