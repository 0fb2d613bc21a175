"""The public functions that no command is a thin layer over: `python -m benchmarks.functions`.

Each gets a usual input, and one with about ten times the atoms or items.
"""

import io
import itertools
import os
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from ase import Atoms
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT

import ocdata
from benchmarks.vasp_reader import lengthened
from ocdata.cli.common import table
from ocdata.models.checkpoints import save_checkpoint


def doped(atoms: Atoms) -> Atoms:
    """With no symmetry left to shorten the work."""
    atoms.numbers[[-1, -2, -5]] = 46, 79, 28
    atoms.set_tags(0)
    return atoms


def chain(carbons: int) -> Atoms:
    zigzag = [(1.27 * i, 0.85 * (i % 2), 0.0) for i in range(carbons)]
    hydrogens = [(x, y + 0.63 * (2 * (y > 0) - 1), z) for x, y, _ in zigzag for z in (-0.89, 0.89)]
    return Atoms(f"C{carbons}H{2 * carbons}", zigzag + hydrogens)


def calls(large: bool, folder: Path) -> dict:
    times = 10 if large else 1
    atoms = doped(fcc111("Cu", (10, 9, 4) if large else (3, 3, 4), vacuum=10, periodic=True))
    crystal = doped(bulk("Cu", cubic=True).repeat((5, 4, 1) if large else (2, 1, 1)))
    made, slab, co = (
        ocdata.make_bulk(crystal, "doped"),
        ocdata.prepare_slab(atoms),
        ocdata.get_adsorbate("*CO"),
    )
    surface, system = ocdata.list_surfaces(made)[-1], next(ocdata.placements(slab, co)).atoms
    model = ocdata.build_model("schnet", size="small")
    save_checkpoint(model, folder / "model.pt")
    predictor, pair = ocdata.Predictor(model), ocdata.get_adsorbate("*CH*CH")
    vasp = Path(os.environ["OCDATA_REFERENCE_DATA"]) / "vasp/relax_v5"
    (folder / "vasprun.xml").write_text(lengthened((vasp / "vasprun.xml").read_text("latin-1"), 200 * times))
    head, *steps = (vasp / "OUTCAR").read_bytes().split(b"- Iteration", 1)
    (folder / "OUTCAR").write_bytes(b"- Iteration".join([head, *steps * times]))

    def calculator():
        system.calc = ocdata.ModelCalculator(model)
        return system.get_forces()

    return {
        "make_bulk (8 and 80 atoms)": lambda: ocdata.make_bulk(crystal, "doped"),
        "list_surfaces": lambda: ocdata.list_surfaces(made),
        "build_slab": lambda: ocdata.build_slab(made, surface).atoms,
        "make_adsorbate (6 and 60 atoms)": lambda: ocdata.make_adsorbate(chain(2 * times), [0], "chain"),
        "prepare_slab (36 and 360 atoms)": lambda: ocdata.prepare_slab(atoms),
        "list_sites": lambda: ocdata.list_sites(atoms),
        "placements": lambda: list(ocdata.placements(ocdata.prepare_slab(atoms), co)),
        "placements, bidentate, first 100": lambda: list(
            itertools.islice(ocdata.placements(ocdata.prepare_slab(atoms), pair), 100)
        ),
        "random_placements (30)": lambda: list(ocdata.random_placements(slab, co, 30)),
        "draw": lambda: ocdata.draw(system, folder / "system.png"),
        "find_anomalies": lambda: ocdata.find_anomalies(system, system, slab.atoms),
        "find_minima (EMT; 4 and 40 random)": lambda: ocdata.find_minima(
            fcc111("Cu", (3, 3, 3), vacuum=10), "*O", EMT(), ocdata.SearchSettings(random=4 * times)
        ),
        "ModelCalculator": calculator,
        "Predictor": lambda: predictor([system]),
        "relax_batched (10 steps)": lambda: list(ocdata.relax_batched([system], predictor, 1e-9, 10)),
        "similarity_matrix (10 structures)": lambda: ocdata.similarity_matrix([system] * 10, jobs=1),
        "build_model (small and paper)": lambda: ocdata.build_model(
            "schnet", size="paper" if large else "small"
        ),
        "load_model": lambda: ocdata.load_model(folder / "model.pt"),
        "read_vasprun (200 and 2,000 steps)": lambda: ocdata.read_vasprun(folder / "vasprun.xml"),
        "read_outcar (28 and 280 steps)": lambda: ocdata.read_outcar(folder / "OUTCAR"),
        "list_bulks (2 elements and all)": lambda: ocdata.list_bulks(() if large else ["Cu", "Pd"]),
    }


def milliseconds(call) -> float:
    spans = []
    while len(spans) < 2 and sum(spans) < 3:  # the first may import or compile
        start = time.process_time()
        with redirect_stdout(io.StringIO()):
            call()
        spans.append(time.process_time() - start)
    return 1000 * min(spans)


def main() -> None:
    columns = []
    for large in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            columns.append({name: milliseconds(call) for name, call in calls(large, Path(folder)).items()})
    usual, large = columns
    rows = [[name, usual[name], large[name], large[name] / usual[name]] for name in usual]
    print(table(["", "usual, ms", "ten times, ms", "ratio"], rows))


if __name__ == "__main__":
    main()
