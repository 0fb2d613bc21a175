"""Self-contained HTML pages. Everything that a template is given is escaped, so users' text stays text."""

import base64
import hashlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import orjson
from markupsafe import Markup

from ocdata.archives import refuse_to_replace
from ocdata.training.metrics import LABELS, RATES

ASSETS = Path(__file__).parent / "assets"
_SIGNATURE = b'<meta name="generator" content="ocdata">'


def render(template: str, scripts: Sequence[str], **values: Any) -> str:
    """The page, with its style and `scripts` inside it. Its policy lets it run those and fetch nothing."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        count=_count, percent=_percent, fixed=_fixed, hours=_hours, data=_data, metric=_metric
    )
    sources = [(ASSETS / name).read_text(encoding="utf-8") for name in scripts]
    hashes = (base64.b64encode(hashlib.sha256(source.encode()).digest()).decode() for source in sources)
    allowed = " ".join(f"'sha256-{value}'" for value in hashes) or "'none'"
    return environment.get_template(template).render(
        policy=f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src {allowed}",
        signature=Markup(_SIGNATURE.decode()),
        style=Markup((ASSETS / "style.css").read_text(encoding="utf-8")),
        scripts=map(Markup, sources),
        date=time.strftime("%Y-%m-%d"),
        metric_labels=LABELS,
        **values,
    )


def check_replaceable(path: Path) -> None:
    """Refuse an output path that holds anything but one of our pages."""
    refuse_to_replace(path, _SIGNATURE)


def _count(value: int) -> str:
    return f"{value:,}"


def _percent(share: float | None, digits: int = 1) -> str:
    return "–" if share is None else f"{100 * share:.{digits}f}%"


def _fixed(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:z,.{digits}f}".replace("-", "−")


def _metric(value: float | None, name: str) -> str:
    """To as many digits as the paper's tables."""
    return _percent(value, 2) if name in RATES else _fixed(value, 4)


def _hours(value: float) -> str:
    """Core-hours, which run from a second to millions. Imported results have none on record."""
    if value < 0.001:
        return "< 0.001" if value else "–"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _data(value: Any) -> Markup:
    """JSON that cannot end the script element around it."""
    return Markup(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode().replace("<", "\\u003c"))
