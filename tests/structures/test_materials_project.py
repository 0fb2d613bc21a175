"""The real mp-api client against a server on this machine."""

import json

import pytest

from ocdata import materials_project
from ocdata.campaign.fetching import fetch_bulks
from ocdata.campaign.folder import Campaign
from ocdata.campaign.own_structures import OwnStructures
from ocdata.campaign.sampling import sample
from ocdata.errors import OcdataError
from tests.support.materials_project import ENTRIES, KEY, serving

DOWN = (503, "<html><body>Service Unavailable</body></html>")
KEPT = ["mp-149", "mp-30", "mp-2", "mp-126"]


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("MP_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(materials_project, "RETRY_SECONDS", (0,))
    with serving() as server:
        server.fetch = lambda **options: fetch_bulks(
            tmp_path / "campaign", endpoint=server.address, **options
        )
        server.table = lambda: OwnStructures(Campaign.open(tmp_path / "campaign")).bulks().ids
        yield server


def test_short_pages_and_null_fields(server, tmp_path):
    report = server.fetch()
    assert server.table() == KEPT
    assert report.skipped == {
        "with a missing field": 2,
        "outside the filters": 1,
        "with an unusable structure": 1,
    }
    filters = {"nelements_max": "3", "energy_above_hull_max": "0.1", "formation_energy_per_atom_max": "0.0"}
    assert all(query.items() >= filters.items() for query in server.queries)
    [record] = (tmp_path / "campaign/structures/fetches").iterdir()
    assert (
        json.loads(record.read_text()).items()
        >= {"database_version": "2026.1", "query": report.query}.items()
    )
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*.*"))
    assert (server.fetch().added, server.table()) == (0, KEPT)
    assert sample(20, tmp_path / "campaign").bulks == 4


@pytest.mark.parametrize(
    "trouble",
    [(429, {}), DOWN, (200, {"data": ENTRIES[3:6]}), (200, {"data": [], "meta": {"total_doc": 8}})],
    ids=["429", "HTML 503", "no meta", "empty page"],
)
def test_a_passing_trouble_loses_nothing(server, trouble):
    server.troubles[3] = [trouble]
    server.fetch()
    assert server.table() == KEPT and not server.troubles[3]


@pytest.mark.parametrize(("trouble", "cause"), [(DOWN, "web page"), ((429, {}), "limiting the rate")])
def test_a_lasting_trouble_is_named_and_the_rerun_resumes(server, trouble, cause):
    server.troubles[6] = [trouble] * 20
    with pytest.raises(OcdataError, match=cause):
        server.fetch()
    assert server.table() == []
    server.troubles, server.queries = {}, []
    assert server.fetch().matched == 8 and server.table() == KEPT
    assert [query["_skip"] for query in server.queries] == ["6"]


def test_a_repeated_page_is_noticed(server):
    server.troubles[3] = [(200, {"data": ENTRIES[:3], "meta": {"total_doc": 8}})]
    with pytest.raises(OcdataError, match="announced 8 entries but sent 5"):
        server.fetch()


@pytest.mark.parametrize(("key", "cause"), [("x" * 32, "refused the API key"), ("short-secret", "malformed")])
def test_a_bad_key_is_not_echoed(server, monkeypatch, tmp_path, key, cause):
    monkeypatch.setenv("MP_API_KEY", key)
    with pytest.raises(OcdataError, match=cause) as raised:
        server.fetch()
    assert key not in str(raised.value) and not (tmp_path / "campaign").exists()


def test_elements_narrow_the_query(server):
    server.fetch(elements=["pd", "Cu"])
    assert server.queries[0]["chemsys"] == "Cu,Pd,Cu-Pd" and server.table() == ["mp-30", "mp-2"]
