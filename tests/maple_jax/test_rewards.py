import jax
import numpy as np
import pytest

from maple_jax import rewards
from maple_jax.agents import States
from maple_jax.settings import TeachingSettings
from maple_jax.world import Actors, World
from tests.builders import mover
from tests.maple_setup import scene

SECONDS = np.arange(9, dtype=np.float32) / 2


def straight(x, y, speed):
    return np.column_stack([x + speed * SECONDS, np.full(9, y), np.zeros(9)]), np.full(9, speed)


@jax.jit
def _judge(scene, paths):
    world = World.of(scene)
    judged = rewards.conduct(world, paths, 5)
    spread = rewards.diversity_shares(judged.descriptor[1:], judged.counted[1:, 0], judged.lawful[1:]).sum()
    return judged, rewards.safety(judged.collided), rewards.own_rewards(world, paths, judged, 5), spread


def judge(ego=(0, 0, 10), first=(20, 3.5, 10), second=(-30, 3.5, 10), extra=(), **options):
    """The ego and two reactive cars, each driven at a constant speed from an x and y. Their logs are the defaults."""
    logged = scene(mover(20.0, 3.5, 10.0), mover(-30.0, 3.5, 10.0), *extra, **options)
    x = logged.objects.pose[:, logged.present, 0]
    track = np.int32([0, *(1 + abs(x - start).argmin() for start in (20, -30))])
    pose, speed = map(np.float32, zip(*(straight(*each) for each in (ego, first, second)), strict=True))
    return _judge(logged, rewards.Paths(track, pose, speed))


def test_standing_still_scores_below_the_expert():
    (_, team, expert, _), (_, still_team, still, _) = judge(), judge(ego=(0, 0, 0))
    assert team == still_team == 1
    np.testing.assert_allclose(expert, 1, atol=1e-4)
    assert still[0] == pytest.approx(-1, abs=1e-4)
    assert judge(ego=(0, 0, 5))[2][0] == pytest.approx(0, abs=1e-4)


def test_waiting_where_the_log_waits_costs_nothing():
    assert judge(ego=(0, 0, 0), speed=0.0)[2][0] == 0


def test_a_collision_between_steps_counts_against_everybody():
    # The bumper is 4.049 m ahead of the axle, so it meets the cone after 1.6 s and the tail clears it after 2.2 s.
    judged, team, own, _ = judge(extra=[mover(20.2, size=(0.4, 0.4, 0.7))])
    assert judged.collided[0].tolist() == [False] * 3 + [True] * 2 + [False] * 3
    assert team == pytest.approx(3 / 8 - 2)
    np.testing.assert_allclose(judged.ttc[0, :4], [1.1, 0.6, 0.1, 0], atol=1e-5)
    assert own[0] == pytest.approx(1 - (1.9 + 2.4 + 2.9 + 3) / 3 / 8 / 2, abs=1e-4)


def test_a_pair_that_begins_by_overlapping_is_left_out():
    assert judge(extra=[mover(2.0, 0.0, 10.0)])[1] == 1


def test_breaking_rules_earns_no_diversity():
    assert judge()[3] == pytest.approx(0, abs=1e-5)
    assert judge(first=(20, 4.5, 10))[3] == pytest.approx(0.5 / 6, abs=1e-5)
    off_road, red, crash = (
        judge(first=(20, 7, 10)),
        judge(first=(20, 4.5, 10), red=range(71)),
        judge(second=(-30, 4, 30)),
    )
    assert off_road[0].off_road[1].all() and red[0].ran_light[1].sum() == 1 and crash[0].collided[1:].any(axis=1).all()
    for judged, _, _, spread in off_road, red, crash:
        assert abs(judged.descriptor[1] - judged.descriptor[2]).max() > 0.1 and spread == 0


def test_an_agent_is_credited_for_lawful_driving_that_is_unlike_other_planners():
    descriptor, lawful = np.full((3, 3, 6), 0.5, np.float32), np.ones((3, 3), bool)
    descriptor[:, 0, 0], lawful[2, 0] = (0.5, 0.8, 1.0), False
    credit = rewards.diversity_credit(descriptor, np.ones(3, bool), lawful, np.array([0, 0, 1]))
    np.testing.assert_allclose(credit, [[0, 0, 0], [2 * 0.3 / 6 / 6, 0, 0], [0, 0, 0]], atol=1e-7)
    assert not rewards.diversity_credit(descriptor, np.ones(3, bool), lawful, np.zeros(3, int)).any()


def test_a_target_leads_back_to_the_log_from_where_the_agent_truly_is():
    world = World.of(jax.tree.map(jax.numpy.asarray, scene(mover(20.0, 3.5, 10.0))))
    believed = np.float32([[0, 0, 0], [23, 5, 1], [0, 0, 0]])
    actors = Actors(np.int32([0, 1, -1]), believed, np.float32([[0, 1, 0], [20, 3.5, 0], [0, 0, 0]]))
    states = States(believed, np.float32([10, 10, 0]), np.zeros(3, np.float32))
    target, known = jax.jit(world.targets, static_argnums=3)(actors, states, 0, TeachingSettings(recovery=2.0))
    assert known.all(axis=1).tolist() == [True, True, False]
    np.testing.assert_allclose(target[:2, :, 0], [10 * SECONDS[1:7]] * 2, atol=1e-4)
    np.testing.assert_allclose(target[:2, :, 1], [[-5 / 32, -0.5, -27 / 32, -1, -1, -1], [0] * 6], atol=1e-4)
