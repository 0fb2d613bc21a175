"""Mean pairwise similarity, the OC20 paper's measure of how diverse a set of structures is (section 11)."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations_with_replacement
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ocdata.archives import npz_bytes
from ocdata.campaign.folder import MARKER, Campaign
from ocdata.dataset.reader import SUFFIXES, open_dataset
from ocdata.errors import OcdataError
from ocdata.files import write_atomic
from ocdata.frames import Array
from ocdata.processes import available_cores, parallel_map
from ocdata.progress import Progress, silent
from ocdata.reports.graph_kernel import KernelSettings, build_graph, kernel_block
from ocdata.structures.reading import read_structures

if TYPE_CHECKING:
    from ase import Atoms

FORMAT_VERSION = 1
POOL, MAX_SYSTEMS = 10_000, 10_000
_BLOCK = 125  # graphs a side: large enough that building them again in each block costs little
Item = TypeVar("Item")


@dataclass(frozen=True)
class Similarity:
    mean: float
    std: float | None  # over the repeats; None if there was one
    repeats: list[float]
    systems: int  # in each repeat
    available: int
    settings: KernelSettings
    picture: Path | None


def similarity_matrix(
    structures: Sequence[Atoms],
    settings: KernelSettings | None = None,
    jobs: int | None = None,
    progress: Progress = silent,
) -> Array:
    """[N, N] the normalised graph kernel: 1 for structures that are alike, towards 0 for unlike ones."""
    settings = settings or KernelSettings()
    parts = [slice(start, start + _BLOCK) for start in range(0, len(structures), _BLOCK)]
    pairs = list(combinations_with_replacement(parts, 2))
    work = ((structures[i], None if i == j else structures[j], settings) for i, j in pairs)
    kernel = np.zeros((len(structures), len(structures)))
    blocks = parallel_map(_block, work, min(jobs or available_cores(), len(pairs)))
    for done, ((i, j), block) in enumerate(zip(pairs, blocks, strict=True), 1):
        kernel[i, j], kernel[j, i] = block, block.T
        progress(done, len(pairs))
    norms = np.sqrt(np.diag(kernel))
    return kernel / np.outer(norms, norms)


def mean_pairwise_similarity(
    source: Campaign | Path | str | Sequence[Atoms] = "campaign",
    output: Path | str | None = None,
    *,
    systems: int = 1000,
    repeats: int = 6,
    seed: int = 0,
    settings: KernelSettings | None = None,
    jobs: int | None = None,
    progress: Progress = silent,
) -> Similarity:
    """The mean over `repeats` draws of `systems` structures from a pool of up to 10,000.

    `source` is a campaign (its unrelaxed systems), one split of a dataset, a file of structures, or a list.
    The folder `output` gets each repeat's matrix, which a later call reuses, and a picture of the first.
    """
    settings = settings or KernelSettings()
    if not 2 <= systems <= MAX_SYSTEMS or repeats < 1 or seed < 0:
        raise OcdataError(f"Ask for 2 to {MAX_SYSTEMS:,} systems, at least 1 repeat and a seed of 0 or more.")
    random = np.random.default_rng(seed)
    pool, available = _pool(source, random)
    if available < 2:
        raise OcdataError(f"A similarity needs at least 2 structures, and there are {available}.")
    if len(pool) <= systems:  # every repeat would draw them all
        systems, repeats = len(pool), 1
    means: list[float] = []
    picture = Path(output) / "similarity.png" if output else None

    def overall(done: int, total: int) -> None:
        progress(len(means) * total + done, repeats * total)

    for _ in range(repeats):
        # By element, so that the picture shows families of structures as blocks.
        drawn = sorted(_draw(pool, systems, random), key=lambda atoms: np.bincount(atoms.numbers).argmax())
        kept = Path(output) / f"matrix-{_fingerprint(drawn, settings)}.npz" if output else None
        matrix = _stored(kept)
        if matrix is None:
            matrix = similarity_matrix(drawn, settings, jobs, overall).astype(np.float32)
            if kept:
                write_atomic(kept, npz_bytes({"format": FORMAT_VERSION, "matrix": matrix}))
        means.append(float(matrix[np.triu_indices(systems, 1)].mean(dtype=float)))
        if picture and len(means) == 1:
            from ocdata.reports.figures import as_png, matrix_figure

            write_atomic(picture, as_png(matrix_figure(matrix, f"Mean pairwise similarity {means[0]:.3f}")))
    spread = float(np.std(means, ddof=1)) if repeats > 1 else None
    return Similarity(float(np.mean(means)), spread, means, systems, available, settings, picture)


def _block(work: tuple[Sequence[Atoms], Sequence[Atoms] | None, KernelSettings]) -> Array:
    rows, columns, settings = work
    others = None if columns is None else [build_graph(atoms, settings) for atoms in columns]
    return kernel_block([build_graph(atoms, settings) for atoms in rows], others, settings)


def _indices(available: int, count: int, random: np.random.Generator) -> list[int]:
    return sorted(random.choice(available, min(count, available), replace=False).tolist())


def _draw(items: Sequence[Item], count: int, random: np.random.Generator) -> list[Item]:
    return [items[index] for index in _indices(len(items), count, random)]


def _pool(
    source: Campaign | Path | str | Sequence[Atoms], random: np.random.Generator
) -> tuple[list[Atoms], int]:
    """Up to POOL structures, and how many there were to choose from."""
    if isinstance(source, str | Path) and (Path(source) / MARKER).exists():
        source = Campaign.open(source)
    if isinstance(source, Campaign):
        ids = [info.id for info in source.systems.infos()]
        wanted = set(_draw(ids, POOL, random))
        return [system.atoms for system in source.systems.select(lambda info: info.id in wanted)], len(ids)
    if isinstance(source, str | Path):
        path = Path(source)
        if not path.is_file() or path.suffix in SUFFIXES:
            dataset = open_dataset(path)
            return [dataset[index].atoms() for index in _indices(len(dataset), POOL, random)], len(dataset)
        source = read_structures(path)
    return _draw(source, POOL, random), len(source)


def _fingerprint(structures: Sequence[Atoms], settings: KernelSettings) -> str:
    hasher = hashlib.sha256(f"{FORMAT_VERSION} {settings.model_dump_json()}".encode())
    for atoms in structures:
        for array in (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc):
            hasher.update(array.tobytes())
    return hasher.hexdigest()[:16]


def _stored(path: Path | None) -> Array | None:
    if path is not None:
        with suppress(Exception):  # one that is missing or fails its checksum is computed again
            return np.load(io.BytesIO(path.read_bytes()))["matrix"]
    return None
