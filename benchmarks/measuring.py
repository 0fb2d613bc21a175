"""What a whole `ocdata` command costs."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from ocdata.processes import THREAD_VARIABLES

# A process inherits its parent's peak of memory, so the command is started from a small one.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print([usage.ru_utime + usage.ru_stime, usage.ru_maxrss])
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float  # of CPU, with those of the workers that it has waited for
    wall_seconds: float
    megabytes: float  # the peak of its largest process
    answer: Any


def measure(*words: object, program: str | None = None, **options: Any) -> Cost:
    """Of `ocdata`, with its answer; or of another `program` that is installed beside it."""
    words = words if program else (*words, "--json")
    path = Path(sys.executable).with_name(program or "ocdata")
    command = [sys.executable, "-Sc", _LAUNCHER, str(path), *map(str, words)]
    environment, start = os.environ | dict.fromkeys(THREAD_VARIABLES, "1"), time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True, **options)
    *printed, usage = done.stdout.splitlines()
    seconds, kilobytes = json.loads(usage)
    answer = None if program else json.loads(printed[0])
    return Cost(seconds, time.perf_counter() - start, kilobytes / 1024, answer)
