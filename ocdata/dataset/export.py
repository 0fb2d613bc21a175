"""From a campaign's results to S2EF and IS2RE datasets, by split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ocdata.campaign.folder import Campaign
from ocdata.dataset.analyses import write_analyses
from ocdata.dataset.energies import NO_SLAB, EnergyRow
from ocdata.dataset.export_parts import Part, Sink, Target, Written, describe, part_priorities, write_part
from ocdata.dataset.export_plan import ExportPlan, count_name, no_reference_error, plan_export
from ocdata.dataset.formats.block import Block
from ocdata.dataset.manifest import CARD, MANIFEST, Card, Format, Manifest, read_description
from ocdata.dataset.natoms import METADATA, write_natoms
from ocdata.dataset.selection import EVERYTHING, priorities, thresholds
from ocdata.dataset.spool import Spool, spooling
from ocdata.dataset.tables import write_energies, write_systems
from ocdata.errors import OcdataError, unknown
from ocdata.files import publish, replacing_folder, visible_names
from ocdata.leases import exclusive
from ocdata.processes import available_cores, parallel_map
from ocdata.progress import Progress, silent
from ocdata.wording import counted

FORMATS: tuple[Format, ...] = ("oc20", "aselmdb", "extxyz")
WITHHELD = "test-labels-withheld"  # a file in the campaign
EVALUATION_FRAMES = 1_000_000
# Fewer frames than this are written sooner than worker processes start.
_PARALLEL_FRAMES = {"oc20": 100_000, "aselmdb": 15_000, "extxyz": 5_000}


@dataclass(frozen=True)
class Export:
    path: Path
    manifest: Manifest
    labels_path: Path | None = None  # where the withheld test labels are


def withheld_labels_path(output: Path) -> Path:
    """Beside the export, so that handing that folder out gives nothing away."""
    output = output if output.name not in ("", "..") else output.resolve()
    return output.with_name(f"{output.name}-test-labels")


def export_lmdb(
    campaign: Campaign | Path | str = "campaign",
    output: Path | str | None = None,
    *,
    level: str | None = None,
    energy: str = "adsorption",
    format: str = "oc20",
    max_eval_frames: int = EVALUATION_FRAMES,
    frame_subsets: Sequence[int] = (),
    system_subsets: Sequence[int] = (),
    withhold_test_labels: bool = False,
    jobs: int | None = None,
    progress: Progress = silent,
) -> Export:
    """Write `output/{s2ef,is2re}/<split>/`, whole or not at all.

    `max_eval_frames` caps each validation and test split of S2EF. `frame_subsets` and `system_subsets`
    are the sizes of nested samples of `train`, for S2EF and for IS2RE.
    """
    campaign = Campaign.open(campaign)
    if (chosen := next((name for name in FORMATS if name == format.lower()), None)) is None:
        raise unknown("format", format, FORMATS)
    if min([max_eval_frames, *frame_subsets, *system_subsets]) < 1:
        raise OcdataError("The cap on frames and the sizes of subsets must be at least 1.")
    output = Path(output or campaign.path / ("text" if chosen == "extxyz" else "lmdb"))
    labels_path = withheld_labels_path(output) if withhold_test_labels else None
    plan = plan_export(campaign, campaign.choose_level(level), energy.lower(), chosen)
    if jobs is None:
        jobs = available_cores() if plan.frames > _PARALLEL_FRAMES[chosen] else 1
    if labels_path:
        publish(
            campaign.path / WITHHELD, "While this file is here, `ocdata report` leaves out the test labels.\n"
        )
    with ExitStack() as stack:
        root = stack.enter_context(_new_export(output))
        private = stack.enter_context(_new_export(labels_path)) if labels_path else None
        run = _Run(plan, root, private, min(jobs, len(plan.parts)), stack.enter_context(spooling()))
        run.write_s2ef(max_eval_frames, sorted(set(frame_subsets)), progress)
        if chosen != "extxyz":
            run.write_is2re(sorted(set(system_subsets)))
        if not run.written and run.left_out["s2ef"][NO_SLAB]:  # a text release with no references
            raise no_reference_error(NO_SLAB, plan.store)
        if not run.written:
            reasons = counted((+run.left_out["s2ef"]).most_common())
            causes = " ".join(list(run.corrupt.values())[:3])
            raise OcdataError(f"No frame of {campaign.path} is fit to export ({reasons}). {causes}".strip())
        manifest = run.finish(root)
        if private:
            run.finish(private)
    return Export(output, manifest, labels_path)


@contextmanager
def _new_export(path: Path) -> Iterator[Path]:
    with exclusive(path):
        if path.is_dir() and visible_names(path):
            earlier = read_description(Manifest, path / MANIFEST)
            if earlier is None:
                raise OcdataError(
                    f"{path} holds something other than an export. Choose a new folder with -o."
                )
            for file in path.rglob("[!.]*"):
                name = file.relative_to(path).as_posix()
                if not (file.is_dir() or name in earlier.files or name == MANIFEST or name.endswith("-lock")):
                    raise OcdataError(
                        f"{file} is not part of the export that would be replaced. Move it, or change -o."
                    )
        with replacing_folder(path, MANIFEST) as folder:
            yield folder


class _Run:
    """One export in the making. `private`, if given, takes the test splits with their labels."""

    def __init__(self, plan: ExportPlan, root: Path, private: Path | None, jobs: int, spool: Spool) -> None:
        self.plan, self.root, self.private, self.jobs, self.spool = plan, root, private, jobs, spool
        self.is2re: dict[str, list[Callable[[], list[Block]]]] = defaultdict(list)
        self.written: dict[Path, list[Written]] = defaultdict(list)
        self.left_out = {name: Counter(counts) for name, counts in plan.left_out.items()}
        self.corrupt = dict(plan.survey.corrupt)
        self.rows = {row.info.id: row for row in plan.rows}

    def write_s2ef(self, cap: int, subsets: list[int], progress: Progress) -> None:
        """The same reading of the results gives the IS2RE entries, which are set aside."""
        by_folder: dict[str, list[Part]] = defaultdict(list)
        for part in self.plan.parts:
            by_folder[part.folder].append(part)
        parts = []
        for folder, some in by_folder.items():
            available = sum(entry.frames for part in some for entry in part.entries)
            sizes = subsets if folder == "train" else [] if folder.startswith("train") else [cap]
            sizes = [size for size in sizes if size <= available]
            found = parallel_map(part_priorities, some, min(self.jobs, len(some)))
            limits = dict(zip(sizes, thresholds(found, sizes), strict=True)) if sizes else {}
            parts += [replace(part, targets=self._targets("s2ef", folder, limits)) for part in some]
        done = 0
        for part, outcome in zip(parts, parallel_map(write_part, parts, self.jobs), strict=True):
            self._keep(outcome.written)
            self.is2re[part.folder].append(self.spool(outcome.is2re))
            self.rows.update((row.info.id, row) for row in outcome.rows)
            self.left_out["s2ef"] += outcome.frames_left_out
            self.left_out["is2re"] += outcome.systems_left_out
            self.corrupt |= outcome.corrupt
            progress(done := done + sum(entry.frames for entry in part.entries), self.plan.frames)

    def write_is2re(self, subsets: list[int]) -> None:
        seed = self.plan.campaign.settings.seed
        for split, batches in self.is2re.items():
            limits = {}
            if split == "train" and subsets:
                found = (priorities(seed, block.sid, block.fids) for batch in batches for block in batch())
                limits = dict(zip(subsets, thresholds(found, subsets), strict=True))
            for target in self._targets("is2re", split, limits):
                sink = Sink(target, self.plan.format, 0, seed)
                for batch in batches:
                    for block in batch():
                        sink.add(block)
                self._keep(sink.close())

    def finish(self, root: Path) -> Manifest:
        """Name the shards, and add the tables and descriptions."""
        plan, campaign = self.plan, self.plan.campaign
        rows = [row for row in self.rows.values() if self._holds_labels(root, row)]
        corrupt = write_analyses(root, plan.store, plan.survey, [row.info for row in rows])
        write_systems(root / "systems.csv", (row.info for row in self.rows.values()))
        write_energies(root / "adsorption_energies.csv", rows, plan.store.level.id)
        files = {name: describe(root / name) for name in sorted(visible_names(root)) if "." in name}
        counts: dict[str, dict[str, int]] = defaultdict(dict)
        for folder in sorted(folder for folder in self.written if folder.parent.parent == root):
            card = self._finish_folder(folder)
            counts[card.task][card.split] = card.count
            for name, record in {**card.files, CARD: describe(folder / CARD)}.items():
                files[f"{card.task}/{card.split}/{name}"] = record
        if plan.format == "extxyz":
            self.left_out.pop("is2re", None)
        manifest = Manifest(
            **self._description(),
            labels_withheld=self.private is not None and root == self.root,
            files=files,
            level_id=plan.store.level.id,
            campaign_id=campaign.id,
            seed=campaign.settings.seed,
            quality=campaign.settings.quality.model_dump(),
            gas_energies=plan.gas,
            counts=counts,
            left_out={name: dict((+reasons).most_common()) for name, reasons in self.left_out.items()},
            corrupt=self.corrupt | corrupt,
        )
        (root / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        return manifest

    def _holds_labels(self, root: Path, row: EnergyRow) -> bool:
        return self.private is None or row.info.split.startswith("test") == (root == self.private)

    def _targets(self, task: str, split: str, limits: dict[int, int]) -> tuple[Target, ...]:
        """The split's own folder comes first. `limits` gives a threshold for each size of sample."""
        folder = self.root / task / split
        if split.startswith("train"):
            named = {
                f"train_{count_name(size)}": limit for size, limit in limits.items() if limit != EVERYTHING
            }
            return Target(folder), *(Target(folder.with_name(name), limit) for name, limit in named.items())
        cap = min(limits.values(), default=EVERYTHING)
        if self.private and split.startswith("test"):
            return Target(folder, cap, labelled=False), Target(self.private / task / split, cap)
        return (Target(folder, cap),)

    def _keep(self, written: dict[Path, Written]) -> None:
        for folder, part in written.items():
            self.written[folder].append(part)

    def _description(self) -> dict[str, Any]:
        plan = self.plan
        # A text release keeps the engine's own energies, and lists the references apart.
        kind = plan.store.level.energy_kind if plan.format == "extxyz" else plan.energy_kind
        return {"format": plan.format, "energy_kind": kind, "level": plan.store.level}

    def _finish_folder(self, folder: Path) -> Card:
        parts, task, is_text = self.written[folder], folder.parent.name, self.plan.format == "extxyz"
        files = {}
        for number, shard in enumerate(shard for part in parts for shard in part.shards):
            stem = str(number) if is_text else "data" if task == "is2re" else f"data.{number:04d}"
            for path, record in shard:
                files[path.rename(folder / f"{stem}{''.join(path.suffixes)}").name] = record
        count = sum(count for part in parts for _, count in part.natoms)
        if not is_text:
            write_natoms(folder / METADATA, (run for part in parts for run in part.natoms), count)
            files[METADATA] = describe(folder / METADATA)
        withheld = self.private is not None and folder.parent.parent == self.root
        card = Card(
            **self._description(),
            labels_withheld=withheld and folder.name.startswith("test"),
            files=files,
            task="is2re" if task == "is2re" else "s2ef",
            split=folder.name,
            count=count,
            systems=len(set().union(*(part.sids for part in parts))),
        )
        (folder / CARD).write_text(card.model_dump_json(indent=1), encoding="utf-8")
        return card
