"""Bare slabs relaxed as by `ocdata run`, beside L-BFGS from the ideal cut."""

from itertools import chain, islice

from benchmarks.screening import drawn_pairs, relax
from ocdata.cli.common import table
from ocdata.engines.chgnet import ChgnetEngine


def main() -> None:
    engine, rows = ChgnetEngine(), []
    for slab, _ in chain(islice(drawn_pairs(2027, 26), 16), islice(drawn_pairs(2028, 26), 10)):
        ours, plain = relax(engine, slab.atoms, "slab"), relax(engine, slab.atoms, "adslab")
        gap = float(ours.energies[-1] - plain.energies[-1])
        rows.append([f"{slab.formula} {slab.miller}", len(ours), len(plain), gap])
    print(table(["surface", "calls", "L-BFGS", "ours − L-BFGS, eV"], rows))
    print(f"Calls: {sum(row[1] for row in rows)} against {sum(row[2] for row in rows)}.")


if __name__ == "__main__":
    main()
