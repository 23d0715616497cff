import jax
import numpy as np
import pytest

from common.sim import route
from common.sim.route_path import path_of
from tests.builders import BLOCKS, scene_of

start_lane, search = jax.jit(route.start_lane), jax.jit(route.search)
path_along = jax.jit(route.path_along, static_argnums=3)


def path_from(scene, pose, points=route.POINTS):
    lanes, pose = scene.map.lanes, np.float32(pose)
    chain = search(lanes, scene.route, start_lane(lanes, scene.route, scene.ego.body, pose))
    return jax.device_get(path_along(lanes, chain, pose, points))


@pytest.mark.parametrize(("pose", "start"), [((5, 0, 0), (0, 0)), ((60, 3, 0), (50, 3.5)), ((30, -9, 0), (25, 0))])
def test_the_path_starts_in_the_egos_lane_or_the_nearest(pose, start):
    path = path_from(scene_of(), pose)
    np.testing.assert_allclose(path.poses[[0, -1], :2], [start, (250, start[1])], atol=1e-4)
    assert path.length == pytest.approx(250 - start[0])


def test_the_search_takes_the_branch_that_reaches_the_end():
    scene = scene_of()
    predecessors = scene.map.lanes.predecessors
    predecessors[11, 1] = 8  # from the right lane of block 4 into the left lane of block 5
    predecessors[20] = -1  # the right lane stops after block 9
    chain = search(scene.map.lanes, scene.route, np.int32(8))
    assert chain[chain >= 0].tolist() == [8, *range(11, 2 * BLOCKS, 2)]
    predecessors[11, 1] = -1
    chain = search(scene.map.lanes, scene.route, np.int32(8))
    assert chain[chain >= 0].tolist() == [8, 10, 12, 14, 16, 18]


def test_a_path_that_does_not_fit_keeps_its_length():
    path = path_from(scene_of(), (5, 0, 0), points=20)
    assert (path.arc[-1], path.length) == (100, 250)
    assert path.covers(np.float32(90)) and not path.covers(np.float32(110))


def test_without_a_route_the_path_is_the_egos_pose():
    scene = scene_of()
    scene.route.blocks[:] = -1
    path = path_from(scene, (5, 1, 0))
    assert path.length == 0 and (path.poses == [5, 1, 0]).all()


def test_a_long_segment_keeps_its_heading_until_near_its_end():
    path = path_of(np.float32([[0, 0, 0], [50, 0, 0.4], [51, 0.4, 0.4]]))
    np.testing.assert_allclose(path.at(np.float32([-3, 25, 49])), [[0, 0, 0], [25, 0, 0], [49, 0, 0.2]], atol=1e-5)
