"""The physics of relaxation, MD and rattling, and their exact resumption."""

from typing import get_args

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import fcc100
from ase.calculators.emt import EMT as Emt
from ase.constraints import FixAtoms
from hypothesis import given
from hypothesis import strategies as st

from ocdata.calculations.gas import energies_per_atom
from ocdata.calculations.run import Limits
from ocdata.campaign.folder import Campaign
from ocdata.engines.base import Job
from ocdata.engines.calculator import FactoryEngine
from ocdata.engines.journal import Journal
from ocdata.engines.machine import Machine
from ocdata.engines.settings import Optimizer, RelaxSettings
from ocdata.engines.stepping import thermal_velocities
from ocdata.frames import Frames
from tests.support.campaigns import EMT, run_here, small_campaign, small_system

SYSTEM = small_system()
ONLY_RELAX = {"md": {"share": 0}, "rattle": {"share": 0}}


def frames_of(plan, kind):
    return plan.store.load(f"{SYSTEM.info.id}.{kind}").frames


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    md = {"share": 1, "steps": 40, "long_share": 0}
    return run_here(small_campaign(tmp_path_factory.mktemp("c"), 1, md=md, rattle={"frame_share": 1}))


@pytest.mark.parametrize("kind", ["relax", "md", "rattle"])
def test_every_frame_has_its_own_energy_and_raw_forces(plan, kind):
    frames = frames_of(plan, kind)
    for index in range(len(frames)):
        atoms = frames.atoms(index)
        atoms.calc = Emt()
        assert frames.energies[index] == pytest.approx(atoms.get_potential_energy(), abs=1e-9)
        np.testing.assert_allclose(frames.forces[index], atoms.get_forces(apply_constraint=False), atol=1e-9)
        np.testing.assert_array_equal(atoms.positions[:8], SYSTEM.atoms.positions[:8])
    assert np.abs(frames.forces[:, :8]).max() > 0.01


def test_md_starts_at_the_minimum_and_conserves_energy(plan):
    frames = frames_of(plan, "md")
    assert len(frames) == 40
    np.testing.assert_array_equal(frames.positions[0], frames_of(plan, "relax").positions[-1])
    velocities = (frames.positions[2:] - frames.positions[:-2]) / (2 * 2 * units.fs)
    kinetic = 0.5 * np.einsum("n,fnx->f", SYSTEM.atoms.get_masses(), velocities**2)
    assert np.ptp(kinetic + frames.energies[1:-1]) < 0.03 * np.ptp(kinetic)


def test_velocities_are_at_the_temperature():
    atoms = SYSTEM.atoms.repeat((20, 20, 1))
    atoms.set_velocities(thermal_velocities(atoms, 900, seed=1))
    assert atoms.get_temperature() == pytest.approx(900, rel=0.05)


def test_rattling_moves_free_atoms_by_sigma(plan):
    moved = frames_of(plan, "rattle").positions - frames_of(plan, "relax").positions
    assert moved[:, 8:].std() == pytest.approx(0.05, rel=0.2)


@pytest.mark.parametrize("optimizer", get_args(Optimizer))
def test_a_paused_relaxation_resumes_on_the_same_path(tmp_path, optimizer):
    settings = {"relax": {"optimizer": optimizer}, **ONLY_RELAX}
    whole = frames_of(run_here(small_campaign(tmp_path / "whole", 1, **settings)), "relax")
    assert whole.max_forces()[-1] < 0.03 <= whole.max_forces()[0]
    campaign = small_campaign(tmp_path / "paused", 1, **settings)
    for limit in (1, 3, None):
        pieced = frames_of(run_here(campaign, limits=Limits(max_steps=limit)), "relax")
    np.testing.assert_allclose(pieced.positions, whole.positions, atol=1e-5)


def test_another_optimizer_carries_on_from_the_last_frame(tmp_path):
    before = frames_of(run_here(small_campaign(tmp_path, 1, **ONLY_RELAX), limits=Limits(3)), "relax")
    after = frames_of(run_here(Campaign.prepare(tmp_path, {"relax": {"optimizer": "bfgs"}})), "relax")
    np.testing.assert_array_equal(after.positions[:3], before.positions)
    assert after.max_forces()[-1] < 0.03
    assert np.abs(np.diff(after.positions, axis=0)).max(axis=(1, 2)).min() > 0


def test_a_spent_budget_finishes_a_relaxation_unconverged_and_without_md(tmp_path):
    plan = run_here(small_campaign(tmp_path, 1, relax={"max_steps": 3}, md={"share": 1}))
    summaries = plan.store.survey(SYSTEM.info.id).summaries
    assert sorted(summary.kind for summary in summaries.values()) == ["rattle", "relax"]
    relaxed = summaries[f"{SYSTEM.info.id}.relax"]
    assert (relaxed.finished, relaxed.converged, relaxed.frames) == (True, False, 3)


@given(st.floats(0, 1))
def test_a_cut_journal_gives_exactly_its_whole_frames(plan, tmp_path_factory, share):
    frames, folder = frames_of(plan, "md")[:5], tmp_path_factory.mktemp("journal")
    journal = Journal(folder, SYSTEM.atoms)
    for index in range(5):
        journal.append(frames[index : index + 1], 0.0)
    (path,) = folder.iterdir()
    content = path.read_bytes()
    cut = int(share * len(content))
    path.write_bytes(content[:cut] + bytes(len(content)))  # zeros, as after a power cut
    np.testing.assert_array_equal(journal.read()[0].forces, frames.forces[: cut // (len(content) // 5)])


def test_stitching_drops_only_a_repeated_frame(plan):
    frames = frames_of(plan, "md")
    restart = frames[4:9]
    wrapped = Frames.of(
        SYSTEM.atoms, restart.positions + frames.cells[0, 0], restart.energies, restart.forces
    )
    np.testing.assert_array_equal(frames[:5].stitched(wrapped).energies, frames.energies[:9])
    np.testing.assert_array_equal(frames[:4].stitched(restart).energies, frames.energies[:9])


def test_gas_energies_reproduce_the_four_molecules():
    e = energies_per_atom({"H2": -7.0, "H2O": -14.0, "CO": -15.0, "N2": -16.0})
    assert (2 * e["H"], 2 * e["H"] + e["O"], e["C"] + e["O"], 2 * e["N"]) == (-7.0, -14.0, -15.0, -16.0)
    assert energies_per_atom({"H2O": -14.0, "CO": -15.0}) == {}


def test_the_embedded_potential_agrees_with_chgnets_own_calculator():
    from chgnet.model import CHGNetCalculator

    from ocdata.engines.chgnet import ChgnetEngine

    ours, theirs = SYSTEM.atoms.copy(), SYSTEM.atoms.copy()
    ours.calc, theirs.calc = ChgnetEngine().calculator, CHGNetCalculator(use_device="cpu")
    assert ours.get_potential_energy() == pytest.approx(theirs.get_potential_energy(), abs=1e-4)
    np.testing.assert_allclose(ours.get_forces(), theirs.get_forces(), atol=1e-4)
    ours.positions[-1, 2] += 9
    assert np.abs(ours.get_forces()[-1]).max() == 0


def test_a_bare_slab_leaves_a_saddle_that_symmetry_holds_it_on(tmp_path):
    slab = fcc100("Cu", (2, 2, 1), vacuum=8, periodic=True)
    slab += Atoms("Cu", [slab.positions[0] + [0, 0, 2.3]])  # right on top of another
    slab.set_constraint(FixAtoms(range(4)))
    energies = {}
    for role in ("adslab", "slab"):
        (folder := tmp_path / role).mkdir()
        job = Job(folder, Machine(), role, 1, Frames.of(slab), 300)
        frames = FactoryEngine(EMT, {}).relax(slab, RelaxSettings(fmax=0.01), job).frames
        assert frames.is_relaxed(0.01) and (frames.positions[:, :4] == slab.positions[:4]).all()
        energies[role] = frames.energies[-1]
    assert energies["slab"] < energies["adslab"] - 0.5
