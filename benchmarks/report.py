"""The report of a large campaign: time to build, size, and time to open in Chromium.

python -m benchmarks.report [--systems 100000] [--keep DIR]

The campaign is synthetic. Its catalysts and adsorbates are random labels on the 20 real OC20 relaxations
of OCDATA_REFERENCE_DATA. Each system has its own slab, rattle and (three in four) MD result, as loose files.
To spare the disk some 150 GB, only the files whose frames the report reads are whole. The others end after
their summary, and the benchmark fails if the report finds that out.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.io import read
from playwright.sync_api import sync_playwright

from ocdata.calculations.result import FORMAT_VERSION, Result, Summary
from ocdata.calculations.task import Kind
from ocdata.campaign.folder import Campaign
from ocdata.campaign.plan import Plan
from ocdata.cli.common import table
from ocdata.dataset.references import gas_energy
from ocdata.files import stable_fraction
from ocdata.frames import ADSORBATE, ORGANIC, Frames, fixed_mask
from ocdata.reports.report import SAMPLE
from ocdata.structures.adsorbates import shipped_adsorbates
from ocdata.structures.bulks import shipped_bulks
from ocdata.structures.system import System, SystemInfo, slab_id, system_id


def real_relaxations() -> list[Frames]:
    """They have no tags. The adsorbate is the run of light atoms at the end."""
    relaxations = []
    for path in sorted(Path(os.environ["OCDATA_REFERENCE_DATA"], "oc20_trajectories").glob("*.traj")):
        images = read(path, ":")
        first = images[0]
        light = np.logical_and.accumulate(np.isin(first.numbers, ORGANIC)[::-1])[::-1]
        first.set_tags(np.where(light, ADSORBATE, ~fixed_mask(first)))
        labels = ([image.calc.results[name] for image in images] for name in ("energy", "forces"))
        relaxations.append(Frames.of(first, [image.positions for image in images], *labels))
    return relaxations


def synthetic_systems(count: int, starts: list[Atoms]) -> Iterator[System]:
    random, adsorbates = np.random.default_rng(0), shipped_adsorbates()
    bulks = [(bulk.id, bulk.atoms.symbols) for bulk in shipped_bulks()]
    bulks = [(key, "-".join(sorted(set(symbols))), symbols.get_chemical_formula()) for key, symbols in bulks]
    for draw in range(count):
        (bulk, *catalyst), adsorbate = (some[random.integers(len(some))] for some in (bulks, adsorbates))
        atoms, miller = starts[draw % len(starts)], tuple(random.integers(0, 3, 3).tolist())
        names = (system_id(draw), slab_id(draw), *catalyst, adsorbate.name, adsorbate.formula)
        yield System(SystemInfo(*names, len(atoms), bulk, miller, 0, "hollow", draw=draw), atoms)


def build_campaign(path: Path, count: int) -> None:
    relaxations, random = real_relaxations(), np.random.default_rng(1)
    campaign = Campaign.prepare(path)
    infos = campaign.add_systems(synthetic_systems(count, [frames.atoms(0) for frames in relaxations]))
    plan = Plan(campaign, "vasp")
    plan.register()
    whole = set(sorted((info.id for info in infos), key=lambda key: stable_fraction("report", key))[:SAMPLE])

    def write_head(key: str, kind: Kind, frames: int, energy: float) -> None:
        fmax = random.uniform(0.01, 0.03) if random.random() < 0.9 else random.lognormal(-2.2, 0.6)
        role = "slab" if key.startswith("slab") else "adslab"
        summary = Summary(key, kind, role, True, bool(fmax < 0.03), 1, frames, energy, fmax, frames * 0.3, "")
        (shard := plan.store._shard(key)).mkdir(exist_ok=True)
        with zipfile.ZipFile(shard / f"{key}.npz", "w") as archive:
            archive.writestr("summary.json", json.dumps({"format": FORMAT_VERSION, **summary._asdict()}))

    for index, info in enumerate(infos):
        frames = relaxations[index % len(relaxations)]
        total = frames.energies[-1]
        slab = total - gas_energy(info.adsorbate_formula, plan.level.gas_energies) - random.normal(-1, 2)
        if info.id in whole:
            bare = System(info, frames.atoms(0)).slab
            positions = frames.positions[:, frames.tags != ADSORBATE]
            still = Frames.of(bare, positions, np.full(len(frames), slab), np.zeros_like(positions))
            for subject, role, some in ((info.id, "adslab", frames), (info.slab_id, "slab", still)):
                result = Result(plan.task(f"{subject}.relax", "relax", role, some.atoms(0)), some, True, True)
                plan.store.publish(replace(result, core_hours=0.3 * len(some)))
        else:
            write_head(f"{info.id}.relax", "relax", len(frames), total)
            write_head(f"{info.slab_id}.relax", "relax", len(frames), slab)
        write_head(f"{info.id}.rattle", "rattle", len(frames) // 5, total)
        if stable_fraction(0, info.id, "md") < 0.75:
            write_head(f"{info.id}.md", "md", 40, total)


def time_in_browser(page_path: Path) -> list[tuple[str, float, float]]:
    """Wall time, and the CPU time of all the browser's processes."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()
        session = browser.new_browser_cdp_session()

        def cpu_time() -> float:
            return sum(each["cpuTime"] for each in session.send("SystemInfo.getProcessInfo")["processInfo"])

        steps = {
            "open, until the table is filled": lambda: page.goto(page_path.resolve().as_uri()),
            "filter the table": lambda: page.evaluate("search.value = 'Cu train'; search.oninput()"),
            "open a structure": lambda: page.evaluate("document.querySelector('#table tbody tr').click()"),
        }
        times = []
        for name, step in steps.items():
            before, start = cpu_time(), time.perf_counter()
            step()
            page.wait_for_function("() => document.querySelector('#table tbody tr')")
            times.append((name, time.perf_counter() - start, cpu_time() - before))
        browser.close()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--systems", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="Build the campaign here, or use the one that is here.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ocdata-benchmark-") as scratch:
        path = options.keep or Path(scratch, "campaign")
        if not path.exists():
            build_campaign(path, options.systems)
        before, start = os.times(), time.perf_counter()
        command = [sys.executable, "-m", "ocdata", "report", "-C", str(path), "--json"]
        report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        wall, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
        rows = [("ocdata report", wall, cpu)]
        rows += time_in_browser(Path(report["path"]))
    print(table(["", "wall (s)", "CPU (s)"], rows))
    print(
        f"{report['systems']:,} systems: {report['listed']:,} in the table, {report['structures']:,} in 3D, "
        f"{report['examined']:,} checked for anomalies. The page takes {report['bytes'] / 1e6:.1f} MB."
    )


if __name__ == "__main__":
    main()
