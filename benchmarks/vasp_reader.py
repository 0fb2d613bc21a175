"""Reading a 200-step vasprun.xml: ours beside pymatgen's and ASE's.

python -m benchmarks.vasp_reader

Each file is a real one from OCDATA_REFERENCE_DATA, with its ionic steps repeated to make 200.
"""

import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import ase.io
from pymatgen.io.vasp import Vasprun

from ocdata.cli.common import table
from ocdata.engines.vasp.vasprun import read_vasprun

STEPS = 200
SOURCES = ("oc20_vasp544_vasprun.xml", "relax_v5/vasprun.xml", "md_v6/vasprun.xml")
READERS: dict[str, Callable[[Path], int]] = {
    "ours": lambda path: len(read_vasprun(path).frames),
    "pymatgen": lambda path: len(Vasprun(path, parse_potcar_file=False).ionic_steps),
    "pymatgen, no bands": lambda path: len(
        Vasprun(path, parse_potcar_file=False, parse_dos=False, parse_eigen=False).ionic_steps
    ),
    "ASE": lambda path: len(ase.io.read(path, ":")),
}


def lengthened(text: str, count: int = STEPS) -> str:
    """As in a real run, only the last step has bands and densities of states."""
    steps = re.findall(r" <calculation>.*?</calculation>\n", text, re.DOTALL)
    bare = [re.sub(r"  <eigenvalues>.*(?= </calculation>)", "", step, flags=re.DOTALL) for step in steps]
    return text.replace("".join(steps), "".join([*islice(cycle(bare), count - 1), steps[-1]]))


def cpu_seconds(reader: Callable[[Path], int], path: Path) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        assert reader(path) == STEPS
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    warnings.simplefilter("ignore")
    folder, rows = Path(os.environ["OCDATA_REFERENCE_DATA"]) / "vasp", []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "vasprun.xml")
        for name in SOURCES:
            path.write_text(lengthened((folder / name).read_text("latin-1")), "latin-1")
            ours, *peers = (cpu_seconds(reader, path) for reader in READERS.values())
            cells = [f"{seconds * 1000:.0f} ms ({seconds / ours:.1f}x)" for seconds in peers]
            rows.append([name, f"{path.stat().st_size / 1e6:.1f}", f"{ours * 1000:.0f} ms", *cells])
    print(table(["steps from", "MB", *READERS], rows))


if __name__ == "__main__":
    main()
