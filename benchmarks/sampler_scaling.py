"""Time and memory of `ocdata sample` as a campaign grows: `python -m benchmarks.sampler_scaling`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measuring import measure
from ocdata.cli.common import table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[1000, 100_000])
    parser.add_argument("--keep", type=Path, help="a new folder to leave the campaigns in, for the audit")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for count in options.sizes:
            folder = (options.keep or Path(scratch)) / str(count)
            seconds, _, megabytes, report = measure("sample", "--n", count, "--jobs", 1, "-C", folder)
            relative = seconds / (rows[0][1] if rows else seconds)
            redrawn = f"{report['redrawn'] / count:.2%} {report['setbacks']}"
            rows.append((count, seconds, 1000 * seconds / count, relative, round(megabytes), redrawn))
    print(table(["systems", "CPU (s)", "ms each", "times the first", "peak MB", "redrawn"], rows))


if __name__ == "__main__":
    main()
