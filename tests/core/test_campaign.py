"""The campaign folder: its settings, its guards and its results."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocdata.calculations.result import CorruptResult, Result
from ocdata.campaign.folder import Campaign
from ocdata.campaign.plan import Plan
from ocdata.campaign.status import campaign_status
from ocdata.errors import OcdataError
from tests.support.campaigns import EMT, run_here, small_campaign, small_system
from tests.support.cli import ocdata


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    plan = run_here(small_campaign(tmp_path_factory.mktemp("c"), 1))
    return plan.store.load(f"{small_system().info.id}.relax")


def edit_settings(campaign, old, new):
    file = campaign.path / "campaign.toml"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(OcdataError, match="something other than a campaign"):
        small_campaign(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_settings_file_written_beforehand_is_used_and_its_comments_stay(tmp_path):
    (tmp_path / "campaign.toml").write_bytes(b"\xef\xbb\xbf# for Fig. 2\r\n[relax]\r\nfmax = 0.05\r\n")
    small_campaign(tmp_path, seed=7)
    settings = Campaign.open(tmp_path).settings
    assert (settings.relax.fmax, settings.seed) == (0.05, 7)
    assert "# for Fig. 2" in (tmp_path / "campaign.toml").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fmax =", "fmaxx =", "Did you mean 'relax.fmax'"),
        ("fmax = 0.03", "fmax = -1", "relax.fmax: Input should be greater than 0"),
        ("fmax = 0.03", "fmax = 0,03", "not valid TOML"),
        ("fmax = 0.03", "fmax = 0.05", "relax.fmax was 0.03 and is now 0.05"),
        ("seed = 0", "seed = 1", "seed was 0 and is now 1"),
        ("sigma = 0.05", "sigma = 0.1", "rattle.sigma was 0.05"),
        ('scheme = "random"', 'scheme = "oc20"', "splits.scheme was 'random'"),
    ],
)
def test_wrong_or_changed_settings_are_refused(tmp_path, old, new, message):
    campaign = small_campaign(tmp_path, 1)
    run_here(campaign)
    edit_settings(campaign, old, new)
    with pytest.raises(OcdataError, match=message):
        Campaign.open(tmp_path)


def test_a_larger_share_adds_follow_ups_to_finished_work(tmp_path):
    campaign = small_campaign(tmp_path, md={"share": 0.0})
    run_here(campaign)
    edit_settings(campaign, "share = 0.0", "share = 1.0")
    plan = Plan(Campaign.open(tmp_path), EMT)
    assert [task.kind for task in plan.tasks(plan.unfinished())] == ["md"] * 4


def test_changed_physics_starts_a_new_level_only_on_request(tmp_path):
    first = run_here(small_campaign(tmp_path, 1))
    changed = Campaign.prepare(tmp_path, {"calculator": {"asap_cutoff": True}})
    with pytest.raises(OcdataError, match="--new-level"):
        Plan(changed, EMT)
    Plan(changed, EMT, new_level=True).register()
    second = run_here(changed)
    with pytest.raises(OcdataError, match="Choose one with --level"):
        changed.choose_level()
    assert changed.choose_level(second.level.id).level != first.level


def test_an_engine_of_adsorption_energies_needs_no_references(tmp_path):
    plan = Plan(small_campaign(tmp_path, 2), "tests.support.calculators:adsorption_model")
    assert [task.role for task in plan.tasks(plan.unfinished())] == ["adslab"] * 2


def test_systems_come_back_as_stored_and_only_once(tmp_path):
    campaign = small_campaign(tmp_path, 3)
    added = campaign.add_systems([small_system(), small_system("Ag")])
    assert [info.composition for info in added] == ["Ag"]
    stored, original = campaign.systems.find(added[0].id[:12]), small_system("Ag")
    assert stored.info == added[0]
    assert stored.atoms == original.atoms
    assert stored.atoms.constraints[0].index.tolist() == list(range(8))
    assert stored.slab.get_tags().tolist() == [0] * 8 + [1] * 4


@given(st.data())
def test_a_flipped_bit_is_caught_or_harmless(result, data):
    content = bytearray(result.to_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    try:
        again = Result.from_bytes(bytes(content), "file")
    except CorruptResult:
        return
    assert again.task == result.task and again.summary() == result.summary()
    for name, array in result.frames.arrays().items():
        np.testing.assert_array_equal(again.frames.arrays()[name], array)


def test_status_names_a_corrupt_result_and_deleting_it_brings_it_back(tmp_path):
    campaign = small_campaign(tmp_path, 1)
    run_here(campaign)
    (path,) = tmp_path.rglob("slab-*.relax.npz")
    path.write_bytes(b"")
    assert str(path) in "".join(campaign_status(campaign).levels[0].problems.values())
    path.unlink()
    run_here(campaign)
    assert np.load(path)["energies"].size


def test_a_campaign_from_a_newer_version_is_refused(tmp_path):
    small_campaign(tmp_path, 1)
    (tmp_path / "campaign.json").write_text('{"format": 99, "id": "x"}')
    with pytest.raises(OcdataError, match="Upgrade"):
        Campaign.open(tmp_path)


def test_a_changed_digit_in_a_record_never_shifts_an_energy(tmp_path):
    plan = Plan(small_campaign(tmp_path, 1), "vasp")
    plan.request([plan.task("extra.relax", "relax", "slab", small_system().slab)])
    for path in (next(plan.store.folder.glob("requested/*")), plan.store.folder / "level.json"):
        path.write_text(path.read_text().replace("7.204", "7.304").replace("10.0", "10.1"))
        with pytest.raises(OcdataError, match=f"{path.name} is damaged"):
            campaign_status(tmp_path)


def test_keywords_in_any_case_and_an_ascii_terminal(tmp_path):
    options = ["--set", "relax.optimizer=LBFGS", "--placement", "Random", "--bulk", "mp-30"]
    ocdata("sample", "--n", 1, "-C", tmp_path, *options)
    assert Campaign.open(tmp_path).settings.relax.optimizer == "lbfgs"
    assert "gap (?)" in ocdata("surfaces", "mp-30", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
