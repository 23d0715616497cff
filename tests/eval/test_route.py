"""The `route` protocol is a fair benchmark: its hazards cannot be ignored, and can all be avoided."""

import jax
import numpy as np
import pytest

from common.data import store
from common.data.courses import ABILITIES, Courses
from common.errors import InputError
from common.eval import protocols
from common.eval.results import evaluate, write_results
from common.eval.study import Study
from common.scene import Command, State
from common.score import course as rules
from common.sim import course
from tests import toy_method

ROUTES = 40


@pytest.fixture(scope="module")
def config(cache_dir):
    config = toy_method.get_config()
    config.data.cache_dir, config.data.sumo.test_networks = str(cache_dir), 4
    return config


@pytest.fixture(scope="module")
def evaluated(config, tmp_path_factory):
    names = "log", "standing", "along_route", "expert"
    *baselines, expert = (protocols.rule_based(name, "planner") for name in names)
    study = Study(protocols.official("route", ROUTES, 10.0, baselines), store.prepare(config.data), "test")
    return write_results([study], [expert], tmp_path_factory.mktemp("route"), config), study


def test_the_sanity_bounds_hold(evaluated):
    result = evaluated[0]
    assert list(result["baselines"]) == ["standing", "along_route"]
    standing, blind = result["baselines"].values()
    assert standing["route"]["mean"] < 0.02
    assert all(blind[f"route.success_{ability}"]["mean"] < 0.3 for ability in ABILITIES)
    assert result["stages"][0]["scores"]["route.success"]["mean"] > 0.8
    assert result["protocols"]["route"]["replan_hz"] == 2.0


def test_each_hazard_catches_a_blind_driver_by_its_own_rule(evaluated):
    study = evaluated[1]
    hazards = np.array([study.label(place)["tags"].split()[1] for place in range(ROUTES)])
    caught = {
        "red_light": "red_light",
        "stop_sign": "stop_infraction",
        "pedestrian": "collisions_pedestrian",
        "road_works": "collisions_layout",
        "lead_brakes": "collisions_vehicle",
    }
    scores = study.scores["along_route"]
    for hazard, rule in caught.items():
        assert scores[f"route.{rule}"][hazards == hazard].mean() > 0.7
    assert np.median(scores["route"][hazards == "lead_brakes"]) == pytest.approx(0.6)


def test_routes_are_even_over_the_abilities_and_the_first_never_change(evaluated):
    courses = evaluated[1].windows
    assert (np.unique(courses.abilities, return_counts=True)[1] == ROUTES // 5).all()
    lengths = [courses.course(row).task.end - rules.RUN_UP for row in courses.rows]
    assert min(lengths) >= 100 and max(lengths) <= 150
    fewer = Courses(courses.store, "test", course.VIEW, 3)
    np.testing.assert_array_equal(fewer.course(2).rail.points, courses.course(2).rail.points)


class Watching(toy_method.Straight):
    """Drives straight on until the command says to turn, and then fails."""

    def plan(self, params, state, observation, key):
        plan, state = super().plan(params, state, observation, key)
        turning = observation.route.command != Command.STRAIGHT
        return plan._replace(poses=jax.numpy.where(turning, np.nan, plan.poses)), state


def test_the_command_follows_the_ego_and_a_nan_plan_scores_zero(evaluated):
    courses, params = evaluated[1].windows, {"policy": {"kernel": np.float32(1)}}
    case = next(
        case
        for case in map(courses.course, courses.rows[courses.abilities == "merging"])
        if case.scene.route.command == Command.STRAIGHT and abs(case.rail.points[:, 2]).max() > 1
    )
    episode = jax.jit(lambda case: course.drive(Watching(), params, case, jax.random.key(0)))(case)
    scores = jax.jit(rules.score)(case.scene, case.task, episode)[0]
    assert episode.ending == rules.Ending.INVALID and episode.valid.sum() > course.REPLAN_EVERY
    assert scores["invalid"] and scores["score"] == 0 and np.isfinite(episode.ego[:, State.VX]).all()


@pytest.mark.parametrize(("planner", "protocol"), [("log", "route"), ("expert", "pdms")])
def test_a_planner_that_cannot_drive_a_protocol_is_refused(config, tmp_path, planner, protocol):
    drivers, chosen = [protocols.rule_based(planner, "planner")], [protocols.official(protocol, 1, 10.0)]
    with pytest.raises(InputError, match=f"{planner} cannot drive {protocol}"):
        evaluate(drivers, chosen, config.data, "test", tmp_path)
