"""Turns of phrase that messages in several layers share."""

from collections.abc import Iterable, Sequence


def counted(counts: Iterable[tuple[str, int]], separator: str = ", ") -> str:
    """Such as "1,200 train, 30 val_id"."""
    return separator.join(f"{count:,} {name}" for name, count in counts)


def first_and_more(names: Sequence[str]) -> str:
    """Such as "POSCAR and 3 more"."""
    return names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
