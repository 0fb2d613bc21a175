"""Inputs at each stated limit work under a cap on memory and time, and those past it are refused."""

import resource
import shlex

import ase.io
import numpy as np
import pytest
from ase.build import bulk, fcc111

from tests.support.cli import ocdata, refusal


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def alloy(atoms):
    """With no symmetry to shorten the work."""
    atoms.numbers[np.random.default_rng(0).random(len(atoms)) < 0.3] = 46
    atoms.info = {}
    atoms.set_tags(0)
    return atoms


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, repeats in (("bulk500", 5), ("bulk600", (5, 5, 6))):
        ase.io.write(folder / f"{name}.xyz", alloy(bulk("Cu", cubic=True).repeat(repeats)))
    for name, rows in (("slab1000.xyz", 25), ("slab1040.xyz", 26), ("slab2040.cif", 51)):
        ase.io.write(folder / name, alloy(fcc111("Cu", (20, rows, 2), vacuum=10, periodic=True)))
    (folder / "large.xyz").write_bytes(bytes(20_000_001))
    (folder / "large.toml").write_text("#" * 1_000_001)
    for count in (1900, 2000):
        (folder / f"keys{count}.toml").write_text(
            "[calculator]\n" + "".join(f"k{i}=1\n" for i in range(count))
        )
    (folder / "deep.toml").write_text(f"[calculator]\na = {'[' * 400}{']' * 400}\n")
    return folder


@pytest.mark.parametrize(
    "options",
    [
        "--bulk bulk500.xyz",
        "--slab slab1000.xyz --adsorbate *CH*CH",
        "--bulk mp-30 --miller 6,5,1",
        "--settings keys1900.toml",
    ],
)
def test_at_the_limit(options, folder, tmp_path):
    done = ocdata("sample", "--n", 2, "-C", tmp_path, *shlex.split(options), cwd=folder, preexec_fn=capped)
    assert "holds 2 systems" in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--bulk bulk600.xyz", "1 to 500"),
        ("--slab slab1040.xyz", "1 to 1,000"),
        ("--slab slab2040.cif", "over 2,000 sites"),
        ("--slab large.xyz", "over 20 MB"),
        ("--miller 7,1,1", "less than or equal to 6"),
        ("--settings large.toml", "over 1,000,000 bytes"),
        ("--settings keys2000.toml", "over 2,000 keys"),
        ("--settings deep.toml", "20 levels"),
        (f"--set calculator{'.a' * 30}=1", "20 levels"),
        ("--n 10000001", "1 to 10,000,000"),
    ],
)
def test_past_the_limit(options, message, folder, tmp_path):
    words = ["sample", "--n", 2, "-C", tmp_path / "new", *shlex.split(options)]
    assert message in refusal(*words, cwd=folder, preexec_fn=capped)
    assert not (tmp_path / "new").exists()
