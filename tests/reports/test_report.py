"""The page in a real browser, each number against a count from the records that the campaign was made of."""

import io
import shutil
import statistics
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread

from ocdata.dataset.export import export_lmdb
from ocdata.errors import OcdataError
from ocdata.reports import distributions, explorer
from ocdata.reports.profile import OC20_ELEMENTS
from ocdata.reports.report import build_report
from ocdata.reports.scenes import upright
from ocdata.structures.bulks import shipped_bulks
from tests.reports.invented import HOSTILE, invented_campaign
from tests.support.campaigns import small_campaign, small_system
from tests.support.cli import ocdata_json, refusal


@pytest.fixture(scope="module")
def invented(tmp_path_factory):
    campaign, records = invented_campaign(tmp_path_factory.mktemp("report") / "<b>alloys")
    return campaign, records, build_report(campaign)


def fixed(value, digits=2):
    return f"{value:.{digits}f}".replace("-", "−")


def counted(counts, total):
    return sorted([name, str(count), f"{count / total:.1%}"] for name, count in counts.items())


def choose(page, record):
    page.fill("#search", record.id)
    page.click("#table tbody tr")


def test_profile_and_energies(invented, visit):
    _, records, report = invented
    page, relaxed = visit(report.path), [r for r in records if r.outcome == "relaxed"]
    shares = {name: (here, there) for name, here, there in page.rows(".shares")}
    assert len(shares) == 13 and shares["Binary"][1] == "61.4%" and shares["C2"][1] == "44.4%"
    for name, (here, _) in shares.items():
        assert here == f"{sum(name in r.classes for r in relaxed) / len(relaxed):.1%}" != "0.0%"
    cells = [text.split() for text in page.locator("#elements div").all_text_contents()]
    elements = {cell[0]: int(cell[1]) for cell in cells if cell[1:] and cell[1] != "0"}
    assert elements == Counter(element for r in relaxed for element in r.elements)
    # Cerium is not among OC20's elements, so four of the five count towards its 27,775.
    assert [row[1] for row in page.rows("#compositions")] == ["5", "0.01%", f"{len(relaxed) / 5:.1f}"]
    assert sorted(page.rows("#splits")) == counted(Counter(r.split for r in records), len(records))

    energies = [r.energy for r in relaxed]
    extremes = (min(energies), statistics.median(energies), max(energies))
    assert page.facts("#overall") == [str(len(energies)), *map(fixed, extremes)]
    groups = {
        name: [r.energy for r in relaxed if r.adsorbate == name] for name in {r.adsorbate for r in relaxed}
    }
    names = sorted(groups, key=lambda name: statistics.median(groups[name]))
    assert page.rows("#adsorbates") == [
        [n, fixed(statistics.median(groups[n])), str(len(groups[n]))] for n in names
    ]
    some = groups[names[0]]
    quartiles = [min(some), *statistics.quantiles(some, method="inclusive"), max(some)]
    assert page.get_attribute("#adsorbates tbody tr", "title") == " · ".join(map(fixed, quartiles)) + " eV"


def test_quality_cost_and_levels(invented, visit):
    _, records, report = invented
    page, outcomes = visit(report.path), Counter(r.outcome for r in records)
    ran = [r for r in records if r.outcome in ("relaxed", "not converged")]
    frames, failed = sum(r.frames for r in ran), outcomes["calculation failed"]
    everything = frames + len(records) + 1  # the slabs and one Bader result
    totals = [len(records), outcomes["relaxed"], everything, failed, round(everything / 2)]
    assert page.facts("#totals") == list(map(str, totals))
    forces = [len(ran), sum(r.fmax < 0.03 for r in ran), sum(r.fmax > 0.05 for r in ran)]
    assert page.facts("#forces") == list(map(str, forces))
    assert sorted(page.rows("#outcomes")) == counted(outcomes, len(records))
    causes = Counter(r.cause for r in records if r.outcome == "calculation failed")
    assert sorted(page.rows("#failures")) == counted(causes, failed)
    desorbed = sum(r.desorbed for r in ran)
    anomalies = {"dissociated": 0, "desorbed": desorbed, "reconstructed": 0, "intercalated": 0}
    assert sorted(page.rows("#anomalies")) == counted(anomalies, len(ran))
    assert page.inner_text("#flagged") == f"{desorbed} of {len(ran)} relaxations have at least one."

    cost = {name: cells for name, *cells in page.rows("#cost .card:first-of-type")}
    adslabs = [len(ran), failed, outcomes["not calculated"], frames, round(frames / 2), "1,800"]
    assert cost["Adsorbate on slab"] == list(map(str, adslabs))
    assert cost["Bare slab"] == ["45", "0", "0", "45", "22.5", "1,800"]
    assert cost["Rattled"] == ["0", "0", str(len(ran)), "0", "–", "–"]

    x, y = zip(*((r.energy, r.other_energy) for r in records[:20] if r.outcome == "relaxed"), strict=True)
    gaps = [b - a for a, b in zip(x, y, strict=True)]
    figures = (statistics.mean(map(abs, gaps)), statistics.mean(gaps), statistics.correlation(x, y))
    assert page.facts("#levels") == [str(len(x)), *(fixed(value, 3) for value in figures)]
    assert page.locator("#levels svg").count() == 2 and "the 1 beyond ±10 eV" in page.inner_text("#levels")


def test_histograms_hold_every_system(invented, monkeypatch, tmp_path):
    campaign, records, _ = invented
    drawn, draw = [], distributions.histogram_figure
    monkeypatch.setattr(distributions, "histogram_figure", lambda *a, **k: drawn.append(a) or draw(*a, **k))
    build_report(campaign, tmp_path / "page.html", sample=0)
    energies = [r.energy for r in records if r.outcome == "relaxed"]
    forces = [r.fmax for r in records if r.outcome in ("relaxed", "not converged")]
    for (counts, edges, *_), values in zip(drawn, (energies, forces), strict=True):
        below = [sum(value <= edge + 1e-9 for value in values) for edge in edges[1:]]
        assert np.cumsum(counts).tolist() == below and below[-1] == len(values)


def test_search_sort_and_view_a_system(invented, visit):
    _, records, report = invented
    page = visit(report.path)
    for words, wanted in [
        ("C", lambda r: "C" in r.elements),
        ("Cu *OH", lambda r: "Cu" in r.elements and r.adsorbate == "*OH"),
        ("FAILED (111)", lambda r: r.outcome == "calculation failed"),
    ]:
        page.fill("#search", words)
        shown = page.eval_on_selector_all("#table tbody tr", "rows => rows.map(row => row.dataset.id)")
        assert shown == [r.id for r in records if wanted(r)] != []
    page.fill("#search", "")
    page.click("th[data-key=energy] button")
    page.click("#next")
    ranked = sorted((r for r in records if r.outcome == "relaxed"), key=lambda r: r.energy)[15:30]
    assert page.inner_text("#matches") == "16–30 of 45"
    assert page.rows("#table") == [
        [
            r.formula,
            "(1 1 1)",
            r.adsorbate,
            fixed(r.energy, 3),
            "relaxed" + ", desorbed" * r.desorbed,
            r.split,
        ]
        for r in ranked
    ]

    def coloured_pixels():
        picture = imread(io.BytesIO(page.locator("#viewer").screenshot()))[..., :3]
        return (picture[..., 0] - picture[..., 2] > 0.2).mean()

    record = records[0]
    choose(page, record)
    last = (
        f"Step 2 of 2 · adsorption energy {fixed(record.energy, 3)} eV · largest force {record.fmax:.3f} eV/Å"
    )
    assert page.inner_text("#frame-facts") == last
    assert page.locator("#legend span").all_text_contents() == ["Cu", "O"]
    copper = coloured_pixels()
    page.check("#by-charge input")
    assert copper > 0.05 and 0 < coloured_pixels() < copper / 3  # only the negative oxygen is red now
    assert "carries -0.88 e" in page.inner_text("#analyses")
    page.fill("#frame", "0")
    assert f"Step 0 of 2 · adsorption energy {fixed(record.energy + 2, 3)}" in page.inner_text("#frame-facts")
    assert not page.is_checked("#by-charge input")
    page.click("#play")
    page.wait_for_selector(f"#frame-facts:text-is('{last}')")


def test_names_stay_text_and_a_phone_needs_no_sideways_scrolling(invented, visit):
    _, records, report = invented
    page = visit(report.path, width=360)
    choose(page, records[3])
    assert page.inner_text("h1") == "<b>alloys"
    assert page.inner_text("#system-title").startswith(HOSTILE) and HOSTILE in page.inner_text(
        "#system-facts"
    )
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_sampled_page_says_so(invented, visit, monkeypatch, tmp_path):
    campaign, records, _ = invented
    monkeypatch.setattr(explorer, "MAX_ROWS", 30)
    plain = build_report(campaign, tmp_path / "plain.html", sample=5)
    page = visit(plain.path)
    assert (plain.listed, plain.structures, plain.examined) == (30, 5, 5)
    assert "random 30 of the 45 systems. A sample of 5 of the 45" in page.inner_text("#sampled")
    assert "a random sample of 35" in page.inner_text("#flagged") and page.locator("tr.drawn").count() == 5
    assert page.facts("#totals")[:2] == ["45", "30"]
    page.click("#table tbody tr:not(.drawn):has-text('relaxed')")
    absent = page.inner_text("#system-problem").partition("--include ")[2]
    assert absent in {r.id for r in records} and page.is_hidden("#scene")
    more = build_report(campaign, tmp_path / "more.html", sample=5, include=[absent])
    assert (more.structures, more.examined) == (6, 5)


def test_withheld_test_labels_stay_off_the_page(invented, visit, tmp_path):
    campaign, records, _ = invented
    copy = shutil.copytree(campaign.path, tmp_path / "c")
    export_lmdb(copy, tmp_path / "elsewhere", level="vasp", withhold_test_labels=True)
    report = build_report(copy)
    page, text = (
        visit(report.path),
        report.path.read_text().partition('id="table-data"')[2].partition("3Dmol")[0],
    )
    relaxed = [r for r in records if r.outcome == "relaxed"]
    secret = [r for r in relaxed if r.split == "test_id"]
    assert secret and page.facts("#overall")[0] == str(len(relaxed) - len(secret))
    page.fill("#search", "test_id")
    assert {tuple(row[3:5]) for row in page.rows("#table")} == {("–", "withheld")}
    choose(page, secret[0])
    assert page.is_hidden("#relaxation") and "shown unrelaxed" in page.inner_text("#system-facts")
    assert [f"{round(r.energy, 3)}]" in text for r in relaxed] == [r not in secret for r in relaxed]


def test_command_works_before_any_result(tmp_path, visit):
    campaign = small_campaign(tmp_path / "c", 3)
    assert ocdata_json("report", "-C", campaign.path)["structures"] == 3
    page = visit(campaign.path / "report.html")
    assert page.facts("#totals") == ["3", "0", "0", "0", "–"] and len(page.rows("#table")) == 3
    (tmp_path / "thesis.html").write_text("<p>Mine</p>")
    assert "thesis.html holds something" in refusal(
        "report", "-C", campaign.path, "-o", tmp_path / "thesis.html"
    )
    assert (tmp_path / "thesis.html").read_text() == "<p>Mine</p>"
    with pytest.raises(OcdataError, match="Unknown system"):
        build_report(campaign, include=["nothing"])


def test_a_corrupt_result_is_named_and_gives_no_energy(invented, tmp_path):
    campaign, records, whole = invented
    copy = shutil.copytree(campaign.path, tmp_path / "c")
    (damaged,) = copy.glob(f"results/vasp-*/*/{records[0].id}.relax.npz")
    damaged.write_bytes(damaged.read_bytes()[:-100])
    report = build_report(copy)
    assert len(report.problems) == 1 and str(damaged) in report.problems[0]
    assert (report.energies, report.examined) == (whole.energies - 1, whole.examined - 1)


@given(st.integers(0, 10**6))
def test_a_scene_is_whole_and_upright_however_it_was_stored(seed):
    random, atoms = np.random.default_rng(seed), small_system().atoms
    tags, path = atoms.get_tags(), atoms.positions + random.normal(0, 0.05, (3, len(atoms), 3))
    turn = np.linalg.qr(random.normal(size=(3, 3)))[0]
    cell = atoms.cell.array @ turn
    stored = (path @ np.linalg.inv(atoms.cell.array) + random.random(3)) % 1 @ cell
    shown = upright(stored, cell, tags)
    assert shown[..., 2] == pytest.approx(path[..., 2] - path[0, :, 2].mean())
    assert np.linalg.norm(shown - shown[0], axis=2) == pytest.approx(np.linalg.norm(path - path[0], axis=2))
    nearest = np.sort(np.linalg.norm(shown[0] - shown[0, -1], axis=1))[1:4]
    assert nearest.max() < 2.6  # the adsorbate keeps the three atoms of its hollow


def test_the_families_are_the_elements_of_the_shipped_bulks():
    from ase.data import chemical_symbols

    assert {chemical_symbols[z] for bulk in shipped_bulks() for z in set(bulk.numbers)} == OC20_ELEMENTS
