"""Run the examples of a page of the manual, in order and in one folder, as a reader would."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Examples that are sized for a real study, and what a test can afford.
SMALLER = {
    "--nproc-per-node 8": "--nproc-per-node 2",
    "--size paper": "--size tiny --epochs 1",
    "--subsets 1k,10k,100k": "--subsets 8,16 --size tiny --epochs 1",
    "--sizes tiny,small,paper": "--sizes tiny,small --epochs 1",
    "--relax 50": "--relax 1 --size tiny --epochs 1",
    "mpirun -np 8 ": "",
}


def blocks(page):
    """The language and text of each fenced block."""
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, textwrap.dedent(text)) for language, text in found]


def follow(page, folder, environment, own=None):
    """`own` maps the words that a reader would replace, such as a host's name, to this test's."""
    ran = 0
    for language, text in blocks(ROOT / page):
        for words, ours in (SMALLER | (own or {})).items():
            text = text.replace(words, ours)
        if language in ("sh", "python"):
            program = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
            done = subprocess.run(
                [*program, text],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=900,
            )
            assert done.returncode == 0, f"{text}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
            ran += 1
    assert ran
