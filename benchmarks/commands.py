"""Every command on a small campaign, a usual one and one ten times that: `python -m benchmarks.commands`.

The systems are freshly sampled. Their results are invented, with 30 frames each, since only the time counts.
Commands that run a model or an engine get a share of the systems. benchmarks.cluster has the queue's.
"""

import argparse
import random
import shlex
import tempfile
from pathlib import Path

import ase.io
import numpy as np

import ocdata
from benchmarks.measuring import measure
from ocdata.calculations.result import Result
from ocdata.cli.common import table
from ocdata.dataset.references import gas_energy
from ocdata.engines.vasp.level import PAPER_GAS_ENERGIES
from ocdata.frames import Frames
from ocdata.structures.bulks import shipped_bulks
from ocdata.structures.own_bulks import empty_widths

EMT = "--engine ase.calculators.emt:EMT"
METALS = "--elements Cu,Ag,Au,Pd,Pt,Ni,Al --max-atoms 60"
FRAMES = 30
# {n} is the number of systems, and {tenth} and {hundredth} are at least 1. Later lines use earlier output.
COMMANDS = {
    "sample": "sample --n {n} --seed {seed} -j 1",
    "sample --all": "sample -C all --all --bulk mp-30 --miller 211 --adsorbate *CO --placement random -j 1"
    " --set sampling.random_placements={n}",
    "inputs": "inputs -o folders",
    "status": "status",
    "show": "show {system}",
    "export-lmdb": "export-lmdb -j 1",
    "export-lmdb, aselmdb": "export-lmdb --format aselmdb -o ase -j 1",
    "export-text": "export-text -j 1",
    "export-xyz, frames": "export-xyz --what frames -o frames.extxyz",
    "export-csv": "export-csv",
    "inspect --all": "inspect --all",
    "import": "import frames.extxyz -C imported -j 1",
    "import, again": "import frames.extxyz -C imported -j 1",
    "report": "report",
    "pack": "pack",
    "bulks add (n/10)": "bulks add bulks.extxyz -C own",
    "bulks relax (n/100)": f"bulks relax {{metal_bulks}} -C relaxed {EMT} -j 1",
    "run (n/100)": f"run -C local {EMT} -j 1",
    "screen (n/100 pairs)": f"screen -C screened {{slabs}} --adsorbate *O --random 4 {EMT} -j 1",
    "train (n frames)": "train --size tiny --subset {n} --epochs 1 -o model"
    " --set validation_frames={hundredth}",
    "evaluate (n frames)": "evaluate model --split train --limit {n}",
    "predict": "predict model --allow-unseen --split test --limit {tenth} -o some.csv",
    "relax (n/100)": "relax model --allow-unseen --split train --limit {hundredth} --max-steps 20",
    "evaluate, relaxed": "evaluate campaign/relaxed",
    "leaderboard": "leaderboard submission.npz",
    "scaling (n/10 frames)": "scaling --size tiny --subsets {hundredth},{tenth} --epochs 1"
    " --set validation_frames={hundredth}",
    "similarity (√n·3)": "similarity --n {root} --repeats 1 -j 1",
}


def invent_results(campaign: Path, seed: int) -> None:
    plan, rng = ocdata.Plan(ocdata.Campaign.open(campaign), "vasp"), np.random.default_rng(seed)
    formulas = {f"{info.id}.relax": info.adsorbate_formula for info in plan.campaign.systems.infos()}
    for task in plan.tasks(plan.unfinished()):
        atoms, fading = task.geometry.atoms(), np.linspace(1, 0.001, FRAMES)[:, None, None]
        moves = rng.normal(0, 0.002, (FRAMES, len(atoms), 3)).cumsum(axis=0) * (atoms.get_tags() > 0)[:, None]
        energies = gas_energy(formulas.get(task.id, ""), PAPER_GAS_ENERGIES) - 100 + fading.ravel()
        frames = Frames.of(atoms, atoms.positions + moves, energies, rng.normal(size=moves.shape) * fading)
        plan.store.publish(Result(task, frames, True, True))


def write_submission(folder: Path) -> None:
    arrays = {}
    for split in (folder / "campaign/lmdb/s2ef").glob("test_*"):
        samples, name = list(ocdata.open_dataset(split)), split.name.removeprefix("test_")
        forces = [sample.forces[~sample.fixed] for sample in samples]
        arrays[f"{name}_ids"] = [f"{sample.sid}_{sample.fid}" for sample in samples]
        arrays[f"{name}_energy"], arrays[f"{name}_forces"] = np.zeros(len(samples)), np.concatenate(forces)
        arrays[f"{name}_chunk_idx"] = np.cumsum(list(map(len, forces)))[:-1]
    np.savez(folder / "submission.npz", **arrays)


def own_inputs(folder: Path, count: int, seed: int) -> dict[str, object]:
    """Write the files that commands read, and return the values for their lines."""
    tenth, hundredth, rng = max(2, count // 10), max(1, count // 100), random.Random(seed)
    crystals = (shipped_bulks()[key].atoms for key in rng.sample(shipped_bulks().ids, 2 * tenth))
    dense = [atoms for atoms in crystals if empty_widths(atoms.positions, atoms.cell.array).max() < 4]
    ase.io.write(folder / "bulks.extxyz", dense[:tenth])
    words = shlex.split(f"sample -C local --n {hundredth} --seed {seed} {METALS} --no-workflows")
    measure(*words, cwd=folder)
    slabs = {
        system.info.slab_id: system.slab for system in ocdata.Campaign.open(folder / "local").systems.select()
    }
    for name, slab in slabs.items():
        ase.io.write(folder / f"{name}.traj", slab)
    metals = [row.id for row in ocdata.list_bulks(["Cu", "Ag", "Au", "Pd", "Pt", "Ni", "Al"])]
    return {
        "n": count,
        "tenth": tenth,
        "hundredth": hundredth,
        "root": round(3 * count**0.5),
        "seed": seed,
        "slabs": " ".join(f"--slab {name}.traj" for name in slabs),
        "metal_bulks": " ".join(rng.sample(metals, hundredth)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[30, 1000, 10_000])
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--keep", type=Path, help="a new folder to leave the campaigns in")
    options = parser.parse_args()
    rows = {name: [name] for name in COMMANDS}
    for count in options.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := (options.keep or Path(scratch)) / str(count)).mkdir(parents=True)
            values = own_inputs(folder, count, options.seed)
            for name, line in COMMANDS.items():
                if name == "status":
                    invent_results(folder / "campaign", options.seed)
                    values["system"] = next(ocdata.Campaign.open(folder / "campaign").systems.infos()).id
                if name == "leaderboard":
                    write_submission(folder)
                cost = measure(*shlex.split(line.format(**values)), cwd=folder)
                rows[name] += [round(cost.seconds, 1), round(cost.megabytes)]
                print(count, name, *rows[name][-2:], flush=True)
    header = [title for count in options.sizes for title in (f"{count:,}: CPU s", "MB")]
    print(table([f"seed {options.seed}", *header], rows.values()))


if __name__ == "__main__":
    main()
