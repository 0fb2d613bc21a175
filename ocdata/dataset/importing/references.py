"""Store imported bare slabs and gas molecules at every level that they are valid for."""

from dataclasses import replace

import numpy as np

from ocdata.dataset.importing import composition
from ocdata.dataset.importing.composition import formula
from ocdata.dataset.importing.levels import disagreements
from ocdata.dataset.importing.pairing import difference
from ocdata.dataset.importing.placing import Placer, ambiguous
from ocdata.dataset.importing.run import Run
from ocdata.engines.base import Level
from ocdata.errors import OcdataError
from ocdata.frames import ADSORBATE


def place_references(placer: Placer) -> None:
    """Call it once every family is placed. A slab that does not fit its adslabs is named as a problem."""
    limit = placer.shelf.campaign.settings.quality.max_relaxed_force
    for identity in dict.fromkeys([*placer.slabs, *placer.adslabs]):
        runs = sorted(placer.slabs.get(identity, []), key=lambda run: not run.ends_below(limit))
        users = {run.level.id: (run.level, run.name) for run in placer.adslabs.get(identity, [])}
        users = placer.earlier.adslab_levels(identity) | users
        for run in runs:
            with placer.trying(run):
                if run.kind != "relax":
                    raise OcdataError(f"{run.name} is a bare slab, but no relaxation. Leave it out.")
                if not users and not run.task and not composition.is_evidently_bare(run.ends):
                    raise ambiguous(run, "no adslab pairs with it, and its H, C, N or O may be adsorbed")
                placer.keep(run, identity, "slab", run.ends.tags)
        _pair(
            placer,
            identity,
            [*(r for r in runs if r.name not in placer.problems), *placer.earlier.slabs[identity]],
            users,
        )
    _report_near_misses(placer)
    for run in sorted(placer.molecules, key=lambda run: not run.ends_below(limit)):
        with placer.trying(run):
            _keep_molecule(placer, run, counted=True)
    for run in placer.earlier.molecules:
        with placer.trying(run):
            _keep_molecule(placer, run, counted=False)


def _pair(placer: Placer, identity: str, slabs: list[Run], users: dict[str, tuple[Level, str]]) -> None:
    for level, adslab in users.values():
        if not slabs or level.energy_kind != "total" or any(slab.level.id == level.id for slab in slabs):
            continue
        changes, slab = min(
            ((disagreements(slab.level, slab.ends.numbers, level, False), slab) for slab in slabs),
            key=lambda pair: len(pair[0]),
        )
        if changes:
            placer.problems[f"{adslab} + {slab.name}"] = _mismatch(slab.name, adslab, "; ".join(changes))
        else:  # they differ only in the POTCARs of the adsorbate
            placer.keep(
                placer.meshed(replace(slab, level=level), identity),
                identity,
                "slab",
                slab.ends.tags,
                counted=False,
            )


def _keep_molecule(placer: Placer, run: Run, counted: bool) -> None:
    """A molecule has one k-point and few elements, so it serves levels that differ in the others."""
    numbers = run.ends.numbers
    subject, tags = f"gas-{formula(numbers)}", np.full(len(numbers), ADSORBATE)
    levels = [store.level for store in placer.shelf.stores.values()]
    served = [level for level in levels if not disagreements(run.level, numbers, level, True)]
    for number, level in enumerate(served or [run.level]):
        if counted or placer.shelf.store(level).load(f"{subject}.relax") is None:
            placer.keep(replace(run, level=level), subject, "gas", tags, counted and not number)


def _report_near_misses(placer: Placer) -> None:
    """A slab that nothing uses, beside an adslab of the same atoms that has none, was meant for it."""
    surfaces, unused = placer.earlier.surfaces.by_id, {}
    for identity, runs in placer.slabs.items():
        if (
            identity in surfaces
            and identity not in placer.adslabs
            and identity not in placer.earlier.slab_ids
        ):
            unused[formula(surfaces[identity].numbers)] = (surfaces[identity], runs[0].name)
    for identity, runs in placer.adslabs.items():
        lacks_slab = (
            identity in surfaces and identity not in placer.slabs and not placer.earlier.slabs[identity]
        )
        if lacks_slab and (meant := unused.get(formula(surfaces[identity].numbers))):
            name, cause = meant[1], difference(meant[0], surfaces[identity])
            for run in runs:
                placer.problems[f"{run.name} + {name}"] = _mismatch(name, run.name, cause)


def _mismatch(slab: str, adslab: str, cause: str) -> str:
    return (
        f"The bare slab {slab} and the adslab {adslab} are not paired: {cause}. "
        "Both are kept, with total energies only. Run one again to match the other."
    )
