"""Bringing a campaign to N systems."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from more_itertools import always_iterable, chunked, flatten

from ocdata.campaign.folder import Campaign
from ocdata.campaign.own_structures import OwnStructures
from ocdata.campaign.selection import Selection
from ocdata.campaign.settings import Settings
from ocdata.errors import OcdataError
from ocdata.processes import parallel_map
from ocdata.progress import Progress, silent
from ocdata.schema import merged, validate
from ocdata.structures.sampler import Draw, Sampler
from ocdata.structures.system import System

MAX_SYSTEMS = 10_000_000
MAX_SURFACES = 100_000  # for --all. At about 100 sites each, one adsorbate on these fills a campaign
_CHUNK = 100
_DRAWS_FOR_A_WORKER = 300  # fewer would not repay its start
_PLACEMENTS_FOR_A_WORKER = 2000
_COMBINATIONS = 8  # of a slab and an adsorbate, for a worker at a time
_COUNTED_EXACTLY = 3000


@dataclass
class SampleReport:
    campaign: Path
    seed: int
    systems: int = 0  # sampled, in all
    added: int = 0
    surfaces: int = 0
    bulks: int = 0
    adsorbates: int = 0
    redrawn: int = 0  # of the added systems, those that took more than one try
    setbacks: Counter[str] = field(default_factory=Counter)  # how many of those met each cause
    splits: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


def sample(
    n: int | None,
    campaign: Path | str = "campaign",
    seed: int | None = None,
    *,
    bulks: Sequence[str | Path] = (),
    slabs: Sequence[str | Path] = (),
    adsorbates: Sequence[str | Path] = (),
    elements: Sequence[str] = (),
    max_atoms: int | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    progress: Progress = silent,
) -> SampleReport:
    """Bring a campaign to `n` sampled systems, or with `n=None` give it every surface and site.

    `settings` holds any other change to campaign.toml. Without `jobs` it works in this process.
    """
    lists = {"bulks": bulks, "slabs": slabs, "adsorbates": adsorbates, "elements": elements}
    filters = {key: list(map(str, always_iterable(names))) for key, names in lists.items()}
    changes = sampling_changes(seed, max_atoms=max_atoms, **filters)
    return Sampling(n, campaign, merged(settings or {}, changes)).run(jobs or 1, progress)


def sampling_changes(seed: int | None, **sampling: Any) -> dict[str, Any]:
    """Changes to the settings, from options of which those left out are None or empty."""
    given = {key: value for key, value in sampling.items() if value not in (None, [])}
    return {"sampling": given} | ({} if seed is None else {"seed": seed})


class Sampling:
    """A request that has passed every check. Nothing is written until `run`."""

    def __init__(self, n: int | None, path: Path | str, changes: Mapping[str, Any]) -> None:
        if n is not None and not 1 <= n <= MAX_SYSTEMS:
            raise OcdataError(f"A campaign holds 1 to {MAX_SYSTEMS:,} systems, not {n:,}.")
        before = Campaign.prepare(path)
        asked = validate(Settings, merged(before.settings.model_dump(mode="json"), changes), "The options")
        self._selection = selection = Selection(OwnStructures(before), asked.sampling)
        changes = merged(changes, {"sampling": selection.settings.model_dump(mode="json")})
        defaults = {"splits": {"scheme": "random"}} if selection.narrowed else {}
        self.campaign = Campaign.prepare(path, changes, defaults)
        self._sampler = Sampler(selection.population, self.campaign.settings.seed)
        self._everything = n is None
        self._target = self._count_everything() if n is None else n
        if n is not None and selection.settings.placement == "sites":
            self._refuse_too_many(n)

    def run(self, jobs: int = 1, progress: Progress = silent) -> SampleReport:
        campaign = self.campaign
        report = SampleReport(campaign.path, campaign.settings.seed, notes=self._selection.notes())
        self._selection.save(OwnStructures(campaign))
        systems = (self._all if self._everything else self._drawn)(report, jobs, progress)
        report.added = len(campaign.add_systems(systems))
        infos = [info for info in campaign.systems.infos() if info.origin == "sample"]
        report.systems, report.splits = len(infos), Counter(info.split for info in infos)
        report.surfaces = len({info.slab_id for info in infos})
        report.bulks = len({info.bulk_id for info in infos} - {None})
        report.adsorbates = len({info.adsorbate for info in infos})
        if not self._everything and report.systems < self._target:
            raise _too_many(self._target, f"only {report.systems:,}")
        return report

    def _drawn(self, report: SampleReport, jobs: int, progress: Progress) -> Iterator[System]:
        taken, count, start = set(), 0, 0
        for info in self.campaign.systems.infos():
            taken.add(info.id)
            count += info.origin == "sample"
            start = start if info.draw is None else max(start, info.draw + 1)
        numbers = range(start, start + self._target - count)
        # Workers know nothing of the earlier systems. The rare draw that repeats one is made again here.
        jobs = min(jobs, len(numbers) // _DRAWS_FOR_A_WORKER)
        chunks = (numbers[i : i + _CHUNK] for i in range(0, len(numbers), _CHUNK))
        answers = parallel_map(partial(_draw_in_worker, str(self.campaign.path)), chunks, jobs)
        with closing(draw for chunk in answers for draw in chunk) as ahead:
            for done, number in enumerate(numbers, 1):
                draw = next(ahead) if jobs > 1 else None
                if draw is None or draw.system is None or draw.system.info.id in taken:
                    draw = self._sampler.draw(number, taken)
                if draw.system is None:
                    return
                taken.add(draw.system.info.id)
                report.redrawn += bool(draw.setbacks)
                report.setbacks.update(draw.setbacks.keys())
                progress(done, len(numbers))
                yield draw.system

    def _all(self, report: SampleReport, jobs: int, progress: Progress) -> Iterator[System]:
        done, systems = 0, self._sampler.everything()
        if (jobs := min(jobs, self._target // _PLACEMENTS_FOR_A_WORKER)) > 1:
            chunks = chunked(self._selection.population.numbered_combinations(), _COMBINATIONS)
            systems = flatten(parallel_map(partial(_place_in_worker, str(self.campaign.path)), chunks, jobs))
        for done, system in enumerate(systems, 1):
            progress(done, self._target)
            yield system
        if done < self._target:
            report.notes.append(
                f"{self._target - done:,} placements are left out: the adsorbate cannot bind there."
            )

    def _count_everything(self) -> int:
        settings = self._selection.settings
        if not (settings.bulks or settings.slabs or settings.elements or settings.source == "own"):
            raise OcdataError("--all needs chosen catalysts. Add --bulk, --slab or --elements, or give --n.")
        # Sites can be counted only on built slabs, which would take this many a quarter of an hour.
        if self._selection.population.has_more_surfaces_than(MAX_SURFACES):
            raise OcdataError(
                f"--all would cover over {MAX_SURFACES:,} surfaces. Choose fewer catalysts, or give --n."
            )
        if (count := self._sampler.count_up_to(MAX_SYSTEMS + 1)) > MAX_SYSTEMS:
            raise OcdataError(
                f"--all would make over {MAX_SYSTEMS:,} systems. Narrow it, as with --adsorbate."
            )
        return count

    def _refuse_too_many(self, n: int) -> None:
        # A few configurations cannot be placed, so a close call is settled by placing them all.
        enough = n + n // 4 + 10
        count = self._sampler.count_up_to(enough)
        if _COUNTED_EXACTLY < count < n:
            raise _too_many(n, f"at most {count:,}")
        if count < enough and (count := sum(1 for _ in self._sampler.everything())) < n:
            raise _too_many(n, f"only {count:,}")


def _too_many(n: int, count: str) -> OcdataError:
    return OcdataError(
        f"{n:,} systems were asked for, but the filters leave {count} distinct ones. "
        "Lower --n, use --all, loosen a filter, or sample densely with --placement random."
    )


@lru_cache(maxsize=1)
def _worker_sampler(path: str) -> Sampler:
    campaign = Campaign.open(path)
    return Sampler(
        Selection(OwnStructures(campaign), campaign.settings.sampling).population, campaign.settings.seed
    )


def _draw_in_worker(path: str, numbers: range) -> list[Draw]:
    return list(map(_worker_sampler(path).draw, numbers))


def _place_in_worker(path: str, combinations: list[tuple[str, int, int]]) -> list[System]:
    sampler = _worker_sampler(path)
    population = sampler.population
    return [
        system
        for catalyst, surface, adsorbate in combinations
        for system in sampler.all_on(population.slab(catalyst, surface), population.adsorbates[adsorbate])
    ]
