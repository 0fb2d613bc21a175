"""Run a command in a forked process and disturb it: a kill, a full disk, or a rival copy.

OCDATA_TRIALS sets how many times each disturbance is tried.
"""

import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from ocdata.campaign.folder import MARKER, Campaign
from ocdata.cli.main import main

TRIALS = int(os.environ.get("OCDATA_TRIALS", 1))
_CHANGES = {"os.rename", "os.link", "os.symlink", "os.remove", "os.mkdir", "os.rmdir"}
_SAME_BYTES = {".lmdb", ".csv", ".extxyz", ".xz", ".png", ".toml", ".yaml", ".spec", ""}


class Command:
    """It kills itself just before its `fatal_change`-th change to a file, if that is given."""

    def __init__(self, words, folder, fatal_change=None):
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._counter = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._started = time.monotonic()
        self.pid = os.fork()
        if not self.pid:
            self._be(words, folder, fatal_change)

    def _be(self, words, folder, fatal_change):
        def watch(event, arguments):
            if event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
                if self._counter.tell() == fatal_change:
                    os.kill(os.getpid(), signal.SIGKILL)
                self._counter.write(b".")

        status = 1
        try:
            signal.alarm(120)
            os.chdir(folder)
            sys.stdout = sys.stderr = self._output
            sys.argv = ["ocdata", *words]
            sys.addaudithook(watch)
            main()
        except SystemExit as stop:
            status = stop.code or 0
        finally:
            self._output.flush()
            os._exit(status)

    def wait(self):
        self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.seconds = time.monotonic() - self._started
        with self._output, self._counter:
            self._output.seek(0)
            self.said, self.changes = self._output.read(), self._counter.seek(0, 2)
        assert "a fault in ocdata" not in self.said and "Traceback" not in self.said, self.said
        return self


def contents(folder):
    """What a user would find there, less times and hidden files."""
    found = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if {"results", "systems", "work", "answers"} & set(name.parts) or "/." in f"/{name}" or path.is_dir():
            continue
        if path.name == MARKER:
            found |= {(name, key): value for key, value in _campaign(Campaign.open(path.parent)).items()}
        elif path.suffix == ".npz":
            with np.load(path) as arrays:
                found[name] = {key: values.tobytes() for key, values in arrays.items()}
        elif path.name == "best.pt":
            from ocdata import load_model

            found[name] = load_model(path).weights_digest()
        elif path.name == "leaderboard.csv":
            found[name] = [row.split(",")[:-2] for row in path.read_text().splitlines()]
        else:
            found[name] = path.suffix in _SAME_BYTES and hashlib.sha256(path.read_bytes()).hexdigest()
    return found


def _campaign(campaign):
    systems = [(system.info, system.atoms.positions.tobytes()) for system in campaign.systems.select()]
    found = {"systems": systems}
    for store in campaign.levels():
        survey = store.survey()
        assert not survey.corrupt and not survey.failures
        found |= {
            (store.level.id, key): store.load(key).frames.energies.round(7).tolist()
            for key in survey.summaries
        }
    return found


class Trial:
    """One command, in copies of `start` at `folder`. Each must end as an undisturbed run does."""

    def __init__(self, words, start, folder, state=contents, reset=lambda: None):
        self.words, self.start, self.folder, self.state, self.reset = words, start, folder, state, reset
        self.random = random.Random(" ".join(words))
        self._restore()
        self.undisturbed = self._finish()
        self.expected = state(folder)

    def kills(self):
        for _ in range(TRIALS):
            self._restore()
            Command(self.words, self.folder, self.random.randrange(self.undisturbed.changes)).wait()
            victim = Command(self.words, self.folder)
            time.sleep(self.random.uniform(0, self.undisturbed.seconds))
            os.kill(victim.pid, signal.SIGKILL)
            victim.wait()
            self._check()

    def rivals(self):
        for _ in range(TRIALS):
            self._restore()
            first = Command(self.words, self.folder)
            time.sleep(self.random.choice([0, self.random.uniform(0, self.undisturbed.seconds)]))
            for copy in (Command(self.words, self.folder).wait(), first.wait()):
                assert copy.status == 0 or "again" in copy.said, copy.said
            self._check()

    def full_disks(self, disk):
        self._restore()
        before = shutil.disk_usage(disk).used
        self._finish()
        needed = max(4096, shutil.disk_usage(disk).used - before)
        for _ in range(TRIALS):
            self._restore()
            _resize(disk, before + self.random.randrange(0, needed, 4096))
            try:
                cramped = Command(self.words, self.folder).wait()
            finally:
                _resize(disk, 2**30)
            assert cramped.status == 0 or "space" in cramped.said or "room" in cramped.said, cramped.said
            self._check()

    def _restore(self):
        self.reset()
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self.start, self.folder, symlinks=True)

    def _finish(self):
        done = Command(self.words, self.folder).wait()
        assert done.status == 0, done.said
        return done

    def _check(self):
        self._finish()
        assert self.state(self.folder) == self.expected


def _resize(disk, size):
    subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)


@contextmanager
def small_disk(path: Path, size=2**30):
    path.mkdir(exist_ok=True)
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], capture_output=True
    )
    if mounted.returncode:
        pytest.skip(f"a small tmpfs cannot be mounted here: {mounted.stderr.decode().strip()}")
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
