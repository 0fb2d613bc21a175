"""The checkpoints that the Open Catalyst Project published, and those that fairchem 1.x writes."""

import re
from pathlib import Path
from typing import Any

import torch

from ocdata.errors import OcdataError
from ocdata.frames import LARGEST_ADSORPTION_ENERGY, EnergyKind
from ocdata.models.model import Model
from ocdata.models.recipes import Architecture

OC20_ELEMENTS = (
    "H C N Na Al Si P S Cl K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag "
    "Cd In Sn Sb Te Cs Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi B O"
)


def from_published(content: dict[str, Any], file: Path) -> Model:
    from ase.data import atomic_numbers

    weights = {re.sub(r"^(module\.)*", "", key): value for key, value in content["state_dict"].items()}
    config = content["config"]
    attributes = config["model"] if isinstance(config["model"], dict) else config["model_attributes"]
    if not attributes.get("use_pbc", True) or attributes.get("readout", "add") not in ("add", "sum"):
        raise OcdataError(f"{file} is not periodic, or does not sum over atoms, unlike OC20's baselines.")
    name, network = _shape(weights, attributes, file)
    architecture = Architecture(
        model=name,
        task="s2ef" if attributes.get("regress_forces", True) else "is2re",
        network=network,
        cutoff=attributes.get("cutoff", 6.0 if name == "cgcnn" else 10.0),  # their classes' defaults
    )
    model = Model(architecture)
    # SchNet's filter networks are stored twice, under two names.
    model.network.load_state_dict({key: value for key, value in weights.items() if ".conv.nn." not in key})

    normalizers = content.get("normalizers") or {}
    energy = normalizers.get("target") or normalizers.get("energy") or {"mean": 0.0, "std": 1.0}
    forces = normalizers.get("grad_target") or normalizers.get("forces") or {"mean": 0.0, "std": 1.0}
    if float(forces["mean"]) or _find(config, "lin_ref"):
        raise OcdataError(f"{file} shifts its forces, or keeps its element energies in another file.")
    model.energy_offset.fill_(float(energy["mean"]))
    model.energy_scale.fill_(float(energy["std"] if "std" in energy else energy["rmsd"]))
    model.force_scale.fill_(float(forces["std"] if "std" in forces else forces["rmsd"]))
    if references := (content.get("elementrefs") or {}).get("energy"):
        values = references["element_references"]
        model.element_energies[: len(values)] = values
    model.energy_kind = _energy_kind(config, model)
    model.seen.fill_(False)[torch.tensor([atomic_numbers[symbol] for symbol in OC20_ELEMENTS.split()])] = True
    return model


def _shape(weights: dict[str, Any], attributes: dict[str, Any], file: Path) -> tuple[str, dict[str, Any]]:
    """The network and its settings, from the weights: a config may leave them to defaults."""

    def rows(key: str) -> int:
        return len(weights[key])

    def count(prefix: str) -> int:
        return len({key.removeprefix(prefix).partition(".")[0] for key in weights if key.startswith(prefix)})

    if "embedding_fc.weight" in weights:
        return "cgcnn", {
            "atom_embedding_size": rows("embedding_fc.weight"),
            "fc_feat_size": rows("conv_to_fc.0.weight"),
            "num_fc_layers": count("fcs.") + 1,
            "num_graph_conv_layers": count("convs."),
            "num_gaussians": rows("distance_expansion.offset"),
        }
    if "interactions.0.conv.lin1.weight" in weights:
        return "schnet", {
            "hidden_channels": rows("interactions.0.lin.weight"),
            "num_filters": rows("interactions.0.conv.lin1.weight"),
            "num_interactions": count("interactions."),
            "num_gaussians": rows("distance_expansion.offset"),
        }
    if "interaction_blocks.0.lin_sbf1.weight" in weights:
        basis, spherical_by_radial = weights["interaction_blocks.0.lin_sbf1.weight"].shape
        return "dimenet++", {
            "hidden_channels": rows("emb.lin.weight"),
            "out_emb_channels": rows("output_blocks.0.lin_up.weight"),
            "num_blocks": count("interaction_blocks."),
            "int_emb_size": rows("interaction_blocks.0.lin_down.weight"),
            "basis_emb_size": basis,
            "num_radial": rows("rbf.freq"),
            "num_spherical": spherical_by_radial // rows("rbf.freq"),
            "envelope_exponent": attributes.get("envelope_exponent", 5),
            "num_before_skip": count("interaction_blocks.0.layers_before_skip."),
            "num_after_skip": count("interaction_blocks.0.layers_after_skip."),
            "num_output_layers": count("output_blocks.0.lins."),
            "detach_angles": True,
        }
    raise OcdataError(f"{file} is not a CGCNN, SchNet or DimeNet++. Use it through its own ASE calculator.")


def _energy_kind(config: dict[str, Any], model: Model) -> EnergyKind:
    """These files do not say it outright."""
    losses = _find(config, "loss_functions") or _find(config, "loss_fns")
    unlearnt = losses and not any(loss.get("energy", {}).get("coefficient") for loss in losses)
    if unlearnt or _find(config, "energy_coefficient") == 0:
        return "none"
    marked = _find(config, "train_on_oc20_total_energies") or _find(config, "total_energy")
    referenced = model.element_energies.any() or abs(model.energy_offset) > LARGEST_ADSORPTION_ENERGY
    return "total" if marked or referenced or "oc22_lmdb" in repr(config) else "adsorption"


def _find(config: Any, key: str) -> Any:
    """The first value of `key` at any depth: its place changed from release to release."""
    if isinstance(config, dict) and key in config:
        return config[key]
    children = config.values() if isinstance(config, dict) else config if isinstance(config, list) else ()
    return next((found for child in children if (found := _find(child, key)) is not None), None)
