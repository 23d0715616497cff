"""The closed loop and its score against nuplan-devkit's outputs."""

import numpy as np
import pytest

from common import geometry
from common.scene import Kind
from tests.conformance import cls_case


@pytest.fixture(scope="module")
def cases(outside_data):
    return [dict(np.load(path)) for path in sorted((outside_data / "golden" / "cls").glob("*.npz"))]


@pytest.fixture(scope="module")
def runs(cases):
    """The case, episodes and scores of each file, by the prefix of the official outputs."""
    return {prefix: [(case, *cls_case.run(case, prefix == "r")) for case in cases] for prefix in ("nr", "r")}


@pytest.mark.parametrize("prefix", ["nr", "r"])
@pytest.mark.parametrize("name", cls_case.NAMES)
def test_scores_agree(runs, prefix, name):
    ours = np.concatenate([scores[name] for _, _, scores in runs[prefix]])
    official = np.concatenate([case[f"{prefix}_{cls_case.NAMES[name]}"] for case, _, _ in runs[prefix]])
    np.testing.assert_allclose(ours, official, atol=1e-3)


def test_every_episode_fits_and_has_its_logs_length(runs):
    for case, _, scores in runs["nr"] + runs["r"]:
        assert scores["complete"].all() and not scores["invalid"].any()
        assert (scores["steps"] == len(case["expert_states"])).all()


def test_controller_states_agree(runs):
    for case, episodes, _ in runs["nr"]:
        error = episodes.ego[:, : len(case["expert_states"])] - case["ego_states"]
        error[..., 2] = geometry.wrap(error[..., 2])
        assert abs(error).max() < 1e-2


def test_vehicles_without_tied_leaders_agree(runs):
    for case, episodes, _ in runs["r"]:
        steps, count = case["agent_valid"].shape
        pose, velocity, valid = (field[:, :count, :steps].swapaxes(1, 2) for field in episodes.objects[:3])
        compared = case["r_vehicle_tie_free"][:, None] & case["r_vehicle_valid"]
        np.testing.assert_array_equal(valid & case["r_vehicle_tie_free"][:, None], compared)
        np.testing.assert_array_equal(valid[:, 0] & (case["agent_type"] == Kind.VEHICLE), case["r_vehicle_valid"][:, 0])
        assert geometry.norm((pose - case["r_vehicle_pose"])[compared][:, :2]).max() < 0.1
        assert abs(geometry.wrap((pose - case["r_vehicle_pose"])[compared][:, 2])).max() < 0.02
        assert abs(geometry.norm(velocity) - case["r_vehicle_speed"])[compared].max() < 0.05


@pytest.mark.parametrize(
    ("rule", "series", "fails"),
    [
        ("time_to_collision", "ttc_series", lambda seconds: seconds < 0.95),
        ("driving_direction", "direction_series", lambda metres: metres <= -2),
        ("speed_limit_compliance", "overspeed_series", lambda excess: excess > 0),
    ],
)
def test_rules_first_fail_where_the_official_series_do(runs, rule, series, fails):
    for case, _, scores in runs["nr"]:
        failed = fails(case[f"nr_{series}"])
        np.testing.assert_array_equal(scores[f"{rule}_step"], np.where(failed.any(axis=1), failed.argmax(axis=1), -1))
