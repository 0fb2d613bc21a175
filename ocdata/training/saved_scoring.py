"""The sums of an evaluation under way. They wait in the user's cache, since the data may be read-only."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ocdata.files import write_atomic
from ocdata.frames import Array
from ocdata.training.ledger import SAVE_SECONDS
from ocdata.training.metrics import Tally
from ocdata.training.scoring import Scoring

_AT_ONCE = 64


class SavedScoring:
    """A cache that cannot be read or written costs only the resuming."""

    def __init__(self, key: str) -> None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._path = cache / "ocdata" / f"evaluation-{key}.json"

    def carry_on(self, score: Callable[[Array], Scoring], length: int) -> Iterator[Scoring]:
        """Yield the running score of `length` places, from where the last call stopped."""
        scoring, saved = self._load(), time.monotonic()
        yield scoring
        for start in range(scoring.count, length, _AT_ONCE):
            scoring += score(np.arange(start, min(length, start + _AT_ONCE)))
            if scoring.count == length or time.monotonic() - saved >= SAVE_SECONDS:
                values = [scoring.count, scoring.model.sums, scoring.baseline.sums, sorted(scoring.unseen)]
                with suppress(OSError):
                    write_atomic(self._path, json.dumps(values), durable=False)
                saved = time.monotonic()
            yield scoring

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def _load(self) -> Scoring:
        try:
            count, model, baseline, unseen = json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            return Scoring()
        return Scoring(count, Tally(model), Tally(baseline), set(unseen))
