"""Filling a campaign's own table from the Materials Project. Each page is kept, so a rerun resumes."""

import json
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ocdata.campaign.folder import Campaign
from ocdata.campaign.own_structures import OwnStructures
from ocdata.campaign.records import read_json
from ocdata.errors import OcdataError
from ocdata.files import digest, write_atomic
from ocdata.materials_project import MaterialsProject, Page
from ocdata.progress import Progress, silent
from ocdata.structures.bulks import BulkTable


@dataclass(frozen=True)
class FetchReport:
    database_version: str
    fetched: str  # when, in UTC
    query: dict[str, Any]
    elements: tuple[str, ...]
    matched: int
    added: int
    already_here: int  # left as they are, since they may have been relaxed
    skipped: Counter[str]


def fetch_bulks(
    campaign: Path | str = "campaign",
    elements: Sequence[str] = (),
    max_hull: float = 0.1,
    endpoint: str | None = None,
    progress: Progress = silent,
) -> FetchReport:
    """Add the stable bulks of up to three of `elements`. The table changes only once all have come."""
    own = OwnStructures(Campaign.prepare(campaign))
    source = MaterialsProject(elements, max_hull, endpoint)
    name = digest(source.query, source.elements, source.version, length=8)
    kept = own.folder / f"download-{name}"
    pages: list[Page] = []
    received = 0
    while not pages or received < pages[-1].total:
        pages.append(_kept_page(own, source, kept, received))
        progress(received := received + len(pages[-1].ids), pages[-1].total)

    bulks, total = [bulk for page in pages for bulk in page.bulks], pages[0].total
    distinct = len({identity for page in pages for identity in page.ids})
    if distinct != total or not bulks:
        shutil.rmtree(kept, ignore_errors=True)
        raise OcdataError(
            f"The Materials Project announced {total:,} entries but sent {distinct:,}. Try again."
            if distinct != total
            else "No usable Materials Project entry fits the filters. Add elements, or raise --max-hull."
        )
    existing = own.bulks()
    new = [bulk for bulk in bulks if bulk.id not in existing]
    report = FetchReport(
        database_version=source.version,
        fetched=datetime.now(UTC).isoformat(timespec="seconds"),
        query=source.query,
        elements=source.elements,
        matched=total,
        added=len(new),
        already_here=len(bulks) - len(new),
        skipped=sum((page.skipped for page in pages), Counter()),
    )
    own.save_record("fetches", name, vars(report) | {"ids": [bulk.id for bulk in bulks]})
    own.save_bulks(new)
    shutil.rmtree(kept, ignore_errors=True)
    return report


def _kept_page(own: OwnStructures, source: MaterialsProject, folder: Path, skip: int) -> Page:
    table, record = folder / f"{skip}.npz", folder / f"{skip}.json"
    if record.exists():
        ids, skipped, total = read_json(record)
        return Page(ids, list(BulkTable.read(table)), Counter(skipped), total)
    page = source.page(skip)
    if skip + len(page.ids) < page.total:
        own.campaign.create()
        write_atomic(table, BulkTable.of(page.bulks).to_bytes())
        write_atomic(record, json.dumps([page.ids, page.skipped, page.total]))
    return page
