import signal
import subprocess
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from ase.data import chemical_symbols

from benchmarks.audit import audit, one_system_of_each
from ocdata.campaign.folder import Campaign
from ocdata.campaign.sampling import sample
from ocdata.errors import OcdataError
from ocdata.files import digest
from ocdata.structures.lattice import steady_round
from tests.support.campaigns import run_here
from tests.support.cli import OCDATA, ocdata, ocdata_json, refusal

MANY_ELEMENTS = chemical_symbols[1:57]


def systems(path):
    return list(Campaign.open(path).systems.select())


def exactly(found):
    return [(s.info, s.atoms.positions.tobytes(), s.atoms.cell.array.tobytes()) for s in found]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    path = tmp_path_factory.mktemp("drawn")
    report = sample(650, path, seed=0)
    assert report.redrawn < 0.01 * 650
    return systems(path)


def fingerprint(found):
    ids = [system.info.id for system in found]
    atoms = [(s.atoms.numbers.tolist(), s.atoms.get_tags().tolist()) for s in found]
    places = [steady_round(np.vstack([s.atoms.cell, s.atoms.positions]), 0.01).tolist() for s in found]
    return digest(ids, length=8), digest(atoms, length=8), digest(places, length=8)


def test_fingerprint_of_the_default_draw(drawn):
    """If this fails, users' seeds give other systems. Find out why before you change the digests."""
    assert fingerprint(drawn[:200]) == ("27b6afcc", "e9f56a88", "4384c31c")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_atoms": 40}, ("015ed9e7", "2733d1e3", "0c8e9a3e")),
        (
            {"bulks": ["mp-12086"], "settings": {"sampling": {"placement": "random"}}},
            ("67ab18ae", "6f80eb7b", "faa2b755"),
        ),
    ],
)
def test_fingerprints_of_other_draws(tmp_path, options, expected):
    sample(20, tmp_path, seed=7, **options)
    assert fingerprint(systems(tmp_path)) == expected


def test_workers_and_growth_change_nothing(drawn, tmp_path):
    sample(20, tmp_path)
    report = sample(650, tmp_path, jobs=2)
    assert (report.added, report.systems) == (630, 650)
    assert exactly(systems(tmp_path)) == exactly(drawn)
    assert sample(100, tmp_path).added == 0


def test_workers_that_repeat_each_other_are_put_right(tmp_path):
    chosen = {
        "bulks": ["mp-30"],
        "adsorbates": ["H", "O", "C", "N", "CO", "OH", "N2", "NO", "CH", "NH", "CC", "NNH"],
    }
    reports = [sample(620, tmp_path / str(jobs), jobs=jobs, **chosen) for jobs in (1, 2)]
    assert reports[0].setbacks["repeated"] > 100
    assert exactly(systems(tmp_path / "1")) == exactly(systems(tmp_path / "2"))
    assert len({system.info.id for system in systems(tmp_path / "1")}) == 620


def test_a_killed_command_resumes(drawn, tmp_path):
    sample(20, tmp_path)
    with subprocess.Popen([*OCDATA, "sample", "--n", "5000", "-j", "1", "-C", tmp_path]) as process:
        while not list(tmp_path.glob(".lock-systems/*")):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    sample(60, tmp_path)
    assert exactly(systems(tmp_path))[:60] == exactly(drawn[:60])


def test_the_audit_finds_nothing(drawn):
    assert not audit(drawn[:120]).faults
    # The largest cell, a layered one, sheets 17 Å apart, a molecular crystal and a triclinic one.
    assert not audit(
        one_system_of_each(["mp-866659", "mp-1683", "mp-1023925", "mp-1181222", "mp-34982"])
    ).faults


@pytest.mark.parametrize(
    ("tag", "lift", "fault"),
    [
        (2, 2.0, "out of reach"),
        (2, -1.5, "overlaps"),
        (2, 9.0, "under 20 Å"),
        (1, 0.05, "not one of the bulk's"),
    ],
)
def test_the_audit_notices_moved_atoms(drawn, tag, lift, fault):
    atoms = drawn[0].atoms.copy()
    atoms.positions[atoms.get_tags() == tag, 2] += lift
    assert fault in "".join(audit([replace(drawn[0], atoms=atoms)]).faults)


def test_the_audit_notices_tags_by_height_alone(drawn):
    def spoiled(system):
        atoms, heights = system.atoms.copy(), system.atoms.positions[:, 2]
        deep = heights < system.slab.positions[:, 2].max() - 2.001
        atoms.set_tags(np.where(deep & (atoms.get_tags() == 1), 0, atoms.get_tags()))
        return replace(system, atoms=atoms)

    assert "an under-coordinated atom is fixed" in audit(map(spoiled, drawn[:10])).faults


def test_the_strata_have_their_probabilities(drawn):
    kinds = Counter(system.info.composition.count("-") for system in drawn)
    for kind, share in enumerate((0.05, 0.65, 0.30)):
        assert abs(kinds[kind] - 650 * share) < 3 * (650 * share * (1 - share)) ** 0.5
    assert len({system.info.adsorbate for system in drawn}) == 82
    assert len({system.info.id for system in drawn}) == 650


def test_filters(tmp_path):
    settings = {"sampling": {"millers": [[1, 1, 1]]}}
    report = sample(30, tmp_path, elements=["cu", "PD"], max_atoms=50, settings=settings)
    assert "renormalised: one element 7%, two elements 93%" in report.notes[0]
    for system in systems(tmp_path):
        assert set(system.slab.symbols) <= {"Cu", "Pd"} and len(system.atoms) <= 50
        assert system.info.miller == (1, 1, 1)
    assert Campaign.open(tmp_path).settings.splits.scheme == "random"
    assert sample(35, tmp_path).added == 5  # the filters are remembered
    assert all(len(system.atoms) <= 50 for system in systems(tmp_path))


def test_all_is_what_a_draw_ends_with(tmp_path):
    chosen = {"bulks": ["mp-30"], "adsorbates": ["*CO", "*N*NH"], "settings": {"sampling": {"max_miller": 1}}}
    count = sample(None, tmp_path / "all", **chosen).systems
    assert count == (3 + 4 + 4) + (7 + 12 + 12)
    sample(count, tmp_path / "drawn", **chosen)
    assert len({frozenset(s.info.id for s in systems(tmp_path / name)) for name in ("all", "drawn")}) == 1
    with pytest.raises(OcdataError, match=f"only {count} distinct"):
        sample(count + 1, tmp_path / "more", **chosen)
    assert not (tmp_path / "more").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bulks": ["mp-120866"]}, "Did you mean .*'mp-12086'"),
        ({"bulks": ["Cu3Pt"]}, "is a formula.*mp-12086"),
        ({"bulks": ["lost.cif"]}, "lost.cif is not a file"),
        ({"adsorbates": ["*C0"]}, "Unknown adsorbate"),
        ({"elements": ["Cx"]}, "Unknown element"),
        ({"elements": ["Xe"]}, r"No system fits elements = \['Xe'\]"),
        ({"max_atoms": 3}, "No system fits max_atoms = 3"),
        ({"settings": {"sampling": {"vacum": 9}}}, "Did you mean 'sampling.vacuum'"),
        ({"settings": {"sampling": {"millers": [[0, 0, 0]]}}}, "not a Miller index"),
        ({"n": 0}, "1 to 10,000,000"),
        ({"n": None}, "--all needs chosen catalysts"),
        ({"n": None, "elements": MANY_ELEMENTS, "adsorbates": ["*O"]}, "over 100,000 surfaces"),
        ({"n": 10**6, "bulks": ["mp-30"]}, "leave at most"),
    ],
)
def test_bad_input_creates_nothing(tmp_path, options, message):
    with pytest.raises(OcdataError, match=message):
        sample(**{"n": 5, "campaign": tmp_path / "new", **options})
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("change", [{"seed": 1}, {"adsorbates": ["*H"]}])
def test_a_campaign_keeps_its_seed_and_filters(tmp_path, change):
    sample(2, tmp_path)
    with pytest.raises(OcdataError, match="Put it back"):
        sample(4, tmp_path, **change)


def test_the_commands(tmp_path):
    (tmp_path / "mine.toml").write_text("[md]\nsteps = 2\nlong_steps = 2\n")
    options = ["--bulk=mp-30", "--miller=111", "--adsorbate=O", "--settings=mine.toml"]
    options += ["--set", "sampling.min_width=5"]
    report = ocdata_json("sample", "--n", 2, *options, cwd=tmp_path)
    assert (report["systems"], report["calculations"]["relax"], report["workflows"]) == (2, 2, 3)
    assert len(list((tmp_path / "campaign/fireworks").iterdir())) == 3

    campaign = Campaign.open(tmp_path / "campaign")
    assert (campaign.settings.md.steps, campaign.settings.sampling.min_width) == (2, 5)
    plan, info = run_here(campaign), next(campaign.systems.infos())
    shown = ocdata_json("show", info.id[4:12], cwd=tmp_path)
    assert (tmp_path / shown["picture"]).read_bytes().startswith(b"\x89PNG")
    energy = shown["results"][plan.level.id]["adsorption_energy"]
    assert f"E_ads {energy:.3f} eV" in ocdata("show", info.id, cwd=tmp_path).stdout

    assert [row["miller"] for row in ocdata_json("surfaces", "mp-30")][:3] == [
        [1, 0, 0],
        [1, 1, 0],
        [1, 1, 1],
    ]
    assert len(ocdata_json("adsorbates")) == 82
    assert {row["formula"] for row in ocdata_json("bulks", "list", "--elements", "Pt")} == {"Pt"}


def test_a_bad_engine_creates_nothing(tmp_path):
    assert "vasp" in refusal("sample", "--n", 1, "--engine", "vsap", cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_workers_take_every_site_in_the_same_order(tmp_path, monkeypatch):
    monkeypatch.setattr("ocdata.campaign.sampling._PLACEMENTS_FOR_A_WORKER", 1)
    for jobs in (1, 2):
        sample(None, tmp_path / str(jobs), jobs=jobs, bulks="mp-30", adsorbates=["CO", "CC"])
    assert exactly(systems(tmp_path / "1")) == exactly(systems(tmp_path / "2"))
    assert len(systems(tmp_path / "2")) > 100
