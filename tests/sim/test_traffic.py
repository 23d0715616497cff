import jax
import numpy as np
import pytest

from common import geometry
from common.roadmap import shapes_of
from common.scene import DT, Kind
from common.sim import closed_loop, traffic_paths
from common.sim.replay import Replay
from tests.builders import CAR, SPEED_LIMIT, mover, straight_road
from tests.jaxprs import assert_highest_precision
from tests.sim.crossroads import STEPS, STOP_LINE, scene_of

CAPACITY = closed_loop.Capacity(agents=3, path=16, footprint=8)
HALF = CAR[0] / 2
WALKER = {"kind": Kind.PEDESTRIAN, "size": (0.6, 0.6, 1.7)}


@jax.jit
def _drive(scene):
    return closed_loop.drive(Replay(), {}, scene, jax.random.key(0), reactive=True, capacity=CAPACITY)


def drive(*others, speed=0.0, **options):
    """Objects come nearest first."""
    episode = jax.device_get(_drive(scene_of(*others, speed=speed, **options)))
    return episode, episode.objects.pose[..., 0], geometry.norm(episode.objects.velocity)


def test_a_free_vehicle_follows_the_end_of_its_path_along_its_lane():
    episode, x, speed = drive(mover(-60.0, 3.0, speed=5.0), speed=5.0)
    np.testing.assert_allclose(episode.objects.pose[0, :, 1], 3.5, atol=1e-4)
    np.testing.assert_allclose(np.diff(x[0]), DT * speed[0, :-1], atol=1e-3)
    assert 7.5 < speed[0, -1] < 9.5  # IDM's steady speeds for gaps of 35 and 60 m, between which the path's end stays
    assert episode.complete


def test_a_follower_brakes_for_the_gap_beyond_its_headway():
    _, x, speed = drive(mover(-40.0, speed=6.0))
    for step, headway in (0, 0.0), (1, 1.5):  # before its first update, a footprint is the box alone
        v = speed[0, step]
        gap = -1.127 - x[0, step] - HALF - headway * v
        change = 1 - (v / SPEED_LIMIT) ** 4 - ((1 + 1.5 * v + v * v / (2 * np.sqrt(2))) / gap) ** 2
        assert speed[0, step + 1] == pytest.approx(v + DT * change, abs=1e-4)
    assert speed[0, -1] < 0.5 and x[0, -1] + HALF < -1.127


def test_a_vehicle_waits_at_red_and_goes_at_green():
    _, x, speed = drive(mover(25.0, 3.5, speed=5.0), red=range(100))
    assert STOP_LINE - 8 < x[0, 99] + HALF < STOP_LINE and speed[0, 99] < 0.5
    assert x[0, -1] > STOP_LINE and speed[0, -1] > 3


def test_a_light_that_turns_red_later_stops_a_vehicle_at_the_stop_line():
    _, x, speed = drive(mover(20.0, 3.5, speed=5.0), red=range(5, STEPS + 1))
    assert STOP_LINE - 3 < x[0, -1] + HALF < STOP_LINE and speed[0, -1] < 0.5


def test_a_queue_forms_behind_a_pedestrian():
    _, x, _ = drive(mover(5.0, 3.5, speed=5.0), mover(-10.0, 3.5, speed=5.0), mover(35.0, 3.5, **WALKER))
    assert (x[0] + HALF < 34.7).all() and (x[1] + 2 * HALF < x[0]).all()
    assert x[0, -1] > 28 and x[1, -1] > 18


def test_only_vehicles_in_lanes_and_replayed_objects_exist():
    kept = [mover(10.0, 3.5), mover(20.0, 8.0, speed=1.0, **WALKER)]
    gone = [mover(12.0, 3.5), mover(30.0, 9.0), mover(40.0, kind=Kind.BICYCLE)]  # overlapping, parked, a bicycle
    episode, x, _ = drive(*kept, *gone)
    np.testing.assert_array_equal(episode.objects.valid.any(axis=1)[:5], [True, False, True, False, False])
    np.testing.assert_allclose(x[2], 20 + DT * np.arange(STEPS), atol=1e-4)


def test_a_vehicle_is_removed_a_hundred_metres_from_the_ego():
    episode, x, _ = drive(mover(80.0, speed=10.0))
    last = episode.objects.valid[0].sum() - 1
    assert x[0, last - 1] <= 101.461 < x[0, last] and not episode.objects.valid[0, last + 1 :].any()


def test_too_many_vehicles_make_the_episode_incomplete():
    assert not drive(*(mover(10.0 * i, 3.5) for i in range(CAPACITY.agents + 1)))[0].complete


def test_pieces_stay_within_a_centimetre_of_the_centre_line():
    x = np.linspace(0, 60, 241)
    line = np.column_stack([x, np.where(x < 30, 0.02 * abs(x - 11), 0.38 + (x - 30) ** 2 / 60)])
    lanes = jax.tree.map(lambda field: field[:1], straight_road().lanes._replace(centre=None, outline=None))
    shape = shapes_of([[line]])
    rails = jax.device_get(jax.jit(traffic_paths.lay_rails)(lanes._replace(centre=shape, outline=shape)))
    vertices = line[rails.piece_segments[: rails.lane_pieces[1] + 1]]
    squared = geometry.project_on_segments(line[:, None], np.stack([vertices[:-1], vertices[1:]], axis=1))[1]
    assert np.sqrt(squared.min(axis=1)).max() <= 0.0101 and len(vertices) < 30


def test_products_have_full_precision():
    assert assert_highest_precision(_drive, scene_of()) > 0
