import dataclasses

import numpy as np
import pytest

from common.scene import DT, Kind, State
from common.score import nuplan
from tests.builders import mover
from tests.jaxprs import assert_highest_precision
from tests.sim.crossroads import STEPS, VIEW, scene_of

TIME = np.arange(STEPS) * DT
CONE = {"kind": Kind.CONE, "size": (0.4, 0.4, 0.7)}


def straight(speed, y=0.0):
    states = np.zeros((STEPS, len(State)), np.float32)
    states[:, State.X], states[:, State.Y], states[:, State.VX] = speed * TIME, y, speed
    return states


def score(scene, states):
    return {
        name: value.item() for name, value in nuplan.score(scene, nuplan.with_logged_objects(scene, states)).items()
    }


def test_the_experts_own_drive_is_perfect():
    scores = score(scene_of(mover(30.0, 3.5, speed=10.0)), straight(10.0))
    assert scores["score"] == pytest.approx(1.0, abs=3e-3)  # the expert has one step more
    assert {scores[f"{name}_step"] for name in nuplan.SCORES[1:]} == {-1}
    assert (scores["steps"], scores["complete"], scores["invalid"]) == (STEPS, True, False)


@pytest.mark.parametrize(
    ("speed", "share", "total"), [(5.0, 74.5 / 150, (5 * 74.5 / 150 + 11) / 16), (1.0, 14.9 / 150, 0)]
)
def test_progress_is_a_share_of_the_experts(speed, share, total):
    scores = score(scene_of(), straight(speed))
    assert (scores["ego_progress"], scores["score"]) == pytest.approx((share, total), abs=1e-5)


def test_a_crash_into_a_standing_car_is_foreseen_and_blamed():
    scores = score(scene_of(mover(40.0)), straight(10.0))  # the bumpers start 33.4 m apart
    assert (scores["score"], scores["no_at_fault_collisions_step"], scores["time_to_collision_step"]) == (0, 34, 25)


def test_being_hit_from_behind_is_not_blamed():
    assert score(scene_of(mover(-20.0, speed=15.0)), straight(10.0))["no_at_fault_collisions"] == 1


@pytest.mark.parametrize(("cones", "expected"), [(1, 0.5), (2, 0.0)])
def test_one_static_object_halves_the_score_and_two_end_it(cones, expected):
    scene = scene_of(*(mover(30.0 + 10 * i, **CONE) for i in range(cones)))
    assert score(scene, straight(10.0))["no_at_fault_collisions"] == expected


@pytest.mark.parametrize(("overhang", "step"), [(0.25, -1), (0.35, 100)])
def test_a_corner_may_leave_the_road_by_thirty_centimetres(overhang, step):
    y = np.where(np.arange(STEPS) < 100, -0.25, -overhang) - 1.75 + 2.297 / 2
    scores = score(scene_of(), straight(10.0, y))
    assert (scores["drivable_area_compliance"], scores["drivable_area_compliance_step"]) == (step < 0, step)


@pytest.mark.parametrize(("speed", "expected"), [(-1.5, 1.0), (-3.0, 0.5), (-6.0, 0.0)])
def test_reversing_counts_as_the_wrong_direction(speed, expected):
    assert score(scene_of(), straight(speed))["driving_direction"] == expected


def test_speeding_is_measured_against_the_limit():
    scores = score(scene_of(), straight(13.0))
    assert scores["speed_limit_compliance"] == pytest.approx(1 - STEPS / (STEPS - 1) / 2.23, abs=1e-5)


def test_hard_braking_is_uncomfortable_when_it_happens():
    states = straight(10.0)
    states[70:90, State.AX] = -6.0
    scores = score(scene_of(), states)
    assert scores["comfort"] == 0 and 70 <= scores["comfort_step"] <= 75


def test_a_log_that_ends_early_scores_as_a_shorter_run():
    others, states = [mover(120.0)], straight(12.5, y=np.clip(TIME - 9, 0, 9))
    states[85:, State.AX], states[95:] = np.linspace(0, 4, STEPS - 85), np.nan
    cut = score(scene_of(*others, frames=91), states)
    short = score(scene_of(*others, frames=91, view=dataclasses.replace(VIEW, future=90)), states[:90])
    assert cut == pytest.approx(short, abs=1e-6)
    assert cut["steps"] == 90 and 0 < cut["score"] < 1


def test_a_state_that_is_not_finite_scores_zero():
    states = straight(10.0)
    states[40, State.Y] = np.nan
    scores = score(scene_of(), states)
    assert scores["invalid"] and {scores[name] for name in nuplan.SCORES} == {0}


def test_a_scene_that_dropped_objects_is_incomplete():
    crowd = [mover(10.0 * i, 9.0, **CONE) for i in range(VIEW.objects + 1)]
    assert not score(scene_of(*crowd), straight(10.0))["complete"]


def test_the_wrong_number_of_states_is_refused():
    with pytest.raises(ValueError, match=r"got 80 states.*150"):
        nuplan.with_logged_objects(scene_of(), straight(10.0)[:80])


def test_products_have_full_precision():
    scene = scene_of()
    assert_highest_precision(nuplan.score, scene, nuplan.with_logged_objects(scene, straight(10.0)))
