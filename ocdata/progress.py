"""How long work says how far it has come."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # called with (done, total)


def silent(done: int, total: int) -> None:
    """The default, which shows nothing."""
