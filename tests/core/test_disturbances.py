"""Every writing command survives kills, a rival copy and a full disk, and every reading one damaged files."""

import lzma
import random
import shlex
import shutil
from pathlib import Path

import ase.io
import pytest
from ase.build import bulk

import ocdata
from tests.support.campaigns import EMT, run_here, small_campaign, small_system
from tests.support.trials import TRIALS, Command, Trial, small_disk

QUICK = "--set epochs=1 --size tiny"
COMMANDS = [
    "sample -C new --n 12 --max-atoms 60",
    "sample -C new --all --bulk Cu.cif --miller 111 --adsorbate *O",
    "bulks add Cu.cif",
    f"bulks relax mp-30 -C new --engine {EMT} -j 1",
    f"run -C unrun --engine {EMT} -j 1",
    "inputs -C unrun -o folders",
    "import frames.extxyz -C new",
    "pack",
    "export-lmdb --withhold-test-labels",
    "export-lmdb --format aselmdb -o other",
    "export-text",
    "export-xyz --what frames",
    "export-csv",
    f"train -o trained {QUICK} --subset 16",
    "predict model --allow-unseen --split val -o predicted.extxyz",
    "relax model --allow-unseen --max-steps 3 --trajectories",
    f"evaluate relaxed --single-points {EMT} -C unrun",
    f"screen -C new --bulk mp-30 --miller 111 --adsorbate *O --engine {EMT} --random 1 --top 1 -j 1",
    "report --sample 3",
    "similarity --n 6 --repeats 2 -j 1",
    f"scaling --subsets 4,8 {QUICK}",
    "leaderboard submission.npz",
]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("start")
    splits = {"random_share": 0.25}
    run_here(campaign := small_campaign(folder / "campaign", 12, splits=splits, relax={"fmax": 0.05}))
    small_campaign(folder / "unrun", 2)
    ase.io.write(folder / "Cu.cif", bulk("Cu"))
    data = ocdata.export_lmdb(campaign).path
    ocdata.export_xyz(campaign, folder / "frames.extxyz", "frames")
    model = ocdata.Predictor(ocdata.train(data, folder / "model", epochs=1).checkpoint, allow_unseen=True)
    ocdata.predict(model, data, folder / "submission.npz")
    ocdata.relax(model, data, folder / "relaxed", max_steps=2)
    ocdata.evaluate_relaxations(folder / "relaxed", plan=ocdata.Plan(campaign, EMT))
    for name, format in (("foreign", "oc20"), ("foreign-ase", "aselmdb"), ("release", "extxyz")):
        split = (
            ocdata.export_lmdb(campaign, tmp_path_factory.mktemp(name), format=format).path / "s2ef/val_id"
        )
        shutil.copytree(split, folder / name, ignore=shutil.ignore_patterns("*.json"))
    for path in (folder / "release").iterdir():
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    ocdata.pack(shutil.copytree(campaign.path, folder / "packed"))
    shutil.copytree(folder / "model", campaign.path / "runs/model")
    ase.io.write(folder / "slab.traj", small_system().slab)
    ocdata.sample(2, folder / "own", bulks=folder / "Cu.cif", slabs=folder / "slab.traj")
    ocdata.similarity_matrix([bulk("Cu")] * 2, jobs=1)  # compiled once, and not in each forked process
    return folder


@pytest.mark.parametrize("command", COMMANDS)
def test_kills_and_a_rival_change_nothing(command, start, tmp_path):
    trial = Trial(shlex.split(command), start, tmp_path / "here")
    trial.kills()
    trial.rivals()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_is_named_and_changes_nothing(command, start, tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        Trial(shlex.split(command), start, disk / "here").full_disks(disk)


def test_the_half_written_file_of_a_killed_export_is_cleared(start, tmp_path):
    words = ["export-xyz", "-C", str(start / "campaign"), "-o", "out.extxyz"]
    for change in range(Command(words, tmp_path).wait().changes):
        Command(words, tmp_path, change).wait()
    assert Command(words, tmp_path).wait().status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["out.extxyz"]


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("campaign/campaign.*", "status"),
        ("campaign/systems/*", "export-xyz --what initial"),
        ("campaign/results/*/*.json", "export-csv"),
        ("campaign/results/*/??/*.relax.npz", "export-csv"),
        ("campaign/results/*/requested/*", "status"),
        ("packed/results/*/??/pack-*", "export-xyz --what frames -C packed"),
        ("own/structures/**/*.*", "sample -C own --n 3"),
        ("campaign/lmdb/**/*.json", "inspect --all"),
        ("campaign/lmdb/s2ef/train/*", f"train -o trained {QUICK} --subset 4"),
        ("foreign/*", "inspect --all foreign"),
        ("foreign-ase/*", "inspect --all foreign-ase"),
        ("model/best.pt", "predict model --allow-unseen -o some.csv"),
        ("campaign/runs/model/*[!t]", "report --sample 0"),
        ("relaxed/**/*[n0].[jn]*", "evaluate relaxed"),
        ("submission.npz", "leaderboard submission.npz"),
        ("frames.extxyz", "import frames.extxyz -C new"),
        ("release/*", "import release -C new"),
        ("Cu.cif", "surfaces Cu.cif"),
    ],
)
def test_a_damaged_file_is_named_or_harmless(pattern, command, start, tmp_path):
    """Never a crash, a hang or a traceback."""
    rng = random.Random(pattern)
    for _ in range(4 * TRIALS):
        shutil.copytree(start, tmp_path, dirs_exist_ok=True)
        victim = rng.choice(sorted(filter(Path.is_file, tmp_path.glob(pattern))))
        victim.write_bytes(damaged(victim.read_bytes(), rng))
        done = Command(shlex.split(command), tmp_path).wait()
        assert done.status in (0, 1), done.said
        for made in set(tmp_path.iterdir()) - {tmp_path / path.name for path in start.iterdir()}:
            shutil.rmtree(made) if made.is_dir() else made.unlink()


def damaged(content, rng):
    place = rng.randrange(len(content))
    if rng.random() < 0.3:  # where headers and LMDB's pages begin
        place = min(place, place // 4096 * 4096 + rng.randrange(64))
    flipped = bytes([content[place] ^ 1 << rng.randrange(8)])
    return rng.choice(
        [
            content[:place],
            content[:place] + content[place + rng.randrange(1, 200) :],
            content[:place] + rng.randbytes(8) + content[place + 8 :],
            *[content[:place] + flipped + content[place + 1 :]] * 3,
        ]
    )
