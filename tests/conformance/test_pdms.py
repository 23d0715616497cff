"""PDMS and PDM-Closed against the outputs of NAVSIM v1.1."""

import jax
import numpy as np
import pytest

from common import geometry
from common.score import comfort, pdms, pdms_areas, pdms_objects
from common.sim import pdm_closed, pdm_forecast
from common.sim.route_path import path_of
from common.vehicle import profile, tracker
from tests.conformance import pdms_case

SCORES = (
    "no_at_fault_collisions",
    "drivable_area_compliance",
    "time_to_collision",
    "comfort",
    "driving_direction",
    "ego_progress",
    "raw_progress",
    "score",
)


@pytest.fixture(scope="module")
def cases(outside_data):
    found = [dict(np.load(path)) for path in sorted((outside_data / "golden" / "pdms").glob("*.npz"))]
    assert len(found) == 42
    return found


def assert_same_poses(actual, expected, tolerance):
    np.testing.assert_allclose(actual[..., :2], expected[..., :2], atol=tolerance)
    np.testing.assert_allclose(geometry.wrap(np.asarray(actual[..., 2] - expected[..., 2])), 0.0, atol=tolerance)


def test_scores_agree_from_the_inputs_alone(cases):
    agree = []
    for case in cases:
        inputs = ("ego_state", "proposals", "centerline", "reference_poses", "agent_", "polygon_")
        found = pdms_case.score({name: array for name, array in case.items() if name.startswith(inputs)})
        assert found["complete"].all() and not found["invalid"].any()
        agree.append(np.all([abs(found[name] - case[name]) <= 1e-3 for name in SCORES], axis=0))
    assert np.mean(agree) >= 0.999


def test_rollouts_and_comfort_signals_agree(cases):
    @jax.jit
    @jax.vmap
    def simulate(state, proposal):
        poses = pdms.densify(state[:3], proposal, 5)
        states = tracker.roll_out(state, poses, 3.089)
        return states, profile.fit(poses, profile.Penalty.NAVSIM), comfort.extrema(states, 1.461, comfort.NAVSIM)

    for case in cases:
        start = np.tile(np.float32([0, 0, 0, *case["ego_state"][3:]]), (64, 1))
        states, (speed, curvature), extrema = jax.device_get(simulate(start, case["proposals"]))
        assert_same_poses(states, pdms_case.local(case, case["simulated_states"][..., :3]), 5e-3)
        np.testing.assert_allclose(speed[:8], case["velocity_profile_first8"], atol=1e-3)
        np.testing.assert_allclose(curvature[:8], case["curvature_profile_first8"], atol=1e-3)
        np.testing.assert_allclose(extrema, case["comfort_extrema"], atol=5e-3)


def test_area_flags_agree(cases):
    locate, agree = jax.jit(pdms_areas.locate, static_argnums=4), []
    for case in cases:
        scene, poses = pdms_case.scene_of(case), pdms_case.local(case, case["simulated_states"][..., :3])
        flags = locate(scene.map, scene.route, scene.ego.body, poses, False)
        agree.append(np.stack(flags[:3], axis=-1) == case["area_flags"])
    assert np.mean(agree) >= 0.9999


def test_objects_are_interpolated_from_their_keyframes(cases):
    interpolate = jax.jit(pdms_objects.interpolate)
    for case in cases:
        found, expected = jax.device_get(interpolate(pdms_case.tracks(case, "keyframe"))), pdms_case.tracks(case)
        np.testing.assert_array_equal(found.valid, expected.valid)
        assert_same_poses(found.pose, expected.pose, 1e-3)
        np.testing.assert_allclose(found.velocity, expected.velocity, atol=1e-3)


def test_pdm_closed_agrees_on_every_candidate_and_picks_the_reference(cases):
    @jax.jit
    def decide(scene, centreline, limit):
        excused = pdm_forecast.nothing_excused()
        return pdm_closed.decide(scene.observe(), path_of(centreline), limit, pdm_closed.NAVSIM, excused)[0]

    for case in cases:
        scene = pdms_case.scene_of(case)._replace(objects=pdms_case.tracks(case, "keyframe"))
        limit, official = np.float32(np.nan_to_num(case["speed_limit"])), case["planner_scores"]
        choice = jax.device_get(decide(scene, pdms_case.centreline(case), limit))
        assert_same_poses(choice.candidates[:, :41], pdms_case.local(case, case["planner_poses"]), 1e-3)
        np.testing.assert_allclose(choice.scores, official, atol=1e-4)
        assert official[choice.scores.argmax()] >= official.max() - 1e-4
