"""Run every benchmark behind docs/performance.md, or those named: `python -m benchmarks [NAME …]`."""

import subprocess
import sys

GPAW = [
    *("--engine", "gpaw", "--systems", "3", "--rivals", "SciPyFminCG", "BFGS", "BFGSLineSearch"),
    *("--set", 'sampling.elements=["Al","Mg"]', "--set", 'sampling.adsorbates=["*OH","*CH","*NH2"]'),
    *("--set", "sampling.max_atoms=7", "--set", "sampling.min_width=3", "--set", "sampling.min_depth=4"),
    *("--set", "sampling.vacuum=6", "--set", "gpaw.encut=250", "--set", "gpaw.kpoint_length=7"),
]
RUNS = {
    "commands": ["commands"],
    "functions": ["functions"],
    "sampler": ["sampler"],
    "sampler_scaling": ["sampler_scaling"],
    "audit": ["audit", "--every-bulk"],
    "vasp_reader": ["vasp_reader"],
    "cluster": ["cluster"],
    "dataset": ["dataset"],
    "models": ["models"],
    "models_relax": ["models_relax"],
    "models_accuracy": ["models_accuracy"],
    "models_fit": ["models_fit"],
    "report": ["report"],
    "similarity": ["similarity"],
    "optimizers": ["optimizers"],
    "optimizers_gpaw": ["optimizers", *GPAW],
    "bare_slabs": ["bare_slabs"],
    "screening": ["screening"],
    "uncertainty": ["uncertainty"],
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - RUNS.keys():
        sys.exit(f"Choose from {', '.join(RUNS)}.")
    failed = []
    for name in sys.argv[1:] or RUNS:
        print(f"\n## {name}", flush=True)
        module, *options = RUNS[name]
        if subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *options]).returncode:
            failed.append(name)
    sys.exit(f"These did not finish: {', '.join(failed)}." if failed else 0)
