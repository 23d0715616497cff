import dataclasses

import numpy as np
import pytest

from common.data.crop import MapCropper
from common.data.sizing import fit_view
from common.data.window import cut_scene
from common.scene import Command, Light, State
from tests.builders import VIEW, log_of, mover, scene_of, straight_road

ROAD = MapCropper(straight_road())


def test_the_frame_is_the_rear_axles_at_the_present():
    ego = mover(50, y=2, speed=4, heading=np.pi / 2)
    scene = cut_scene(log_of([ego, mover(47, y=12, speed=3)]), ROAD, 0, 20, VIEW)
    np.testing.assert_allclose(scene.ego.state[30, : State.AX], [4, 0, 0, 4, 0], atol=1e-5)
    np.testing.assert_allclose(scene.objects.pose[0, 20], [11.461, 3, -np.pi / 2], atol=1e-5)
    np.testing.assert_allclose(scene.objects.velocity[0, 20], [0, -3], atol=1e-5)
    assert scene.route.command == Command.STRAIGHT


def test_the_crop_follows_the_route_and_keeps_links():
    lanes = scene_of(view=dataclasses.replace(VIEW, radius=10.0, reach=50.0)).map.lanes
    assert lanes.centre.valid.sum() == 8  # the blocks from x = -25 to 75
    assert lanes.successors[:8, 0].tolist() == [2, 3, 4, 5, 6, 7, -1, -1]
    assert lanes.centre.segments[0, 0].tolist() == [-25, 0]


def test_what_does_not_fit_is_the_furthest_and_is_reported():
    scene = scene_of(mover(60), mover(-15), mover(30), view=dataclasses.replace(VIEW, objects=2))
    assert scene.objects.pose[:, 20, 0].tolist() == [-15, 30]
    assert not scene.complete


@pytest.mark.parametrize("small", [{"objects": 1}, {"lanes": (3, 9)}, {"route": 2}, {"blocks": (2, 0)}])
def test_a_fitted_view_drops_nothing_and_adds_no_layer(small):
    def cut(_, view):
        return scene_of(mover(60), mover(-15), view=view)

    view = dataclasses.replace(VIEW, **small)
    fitted = fit_view(view, [0], cut)
    assert not cut(0, view).complete
    assert cut(0, fitted).complete
    assert (fitted.lanes, fitted.markings) == ((32, 112), (0, 0))


def test_an_observation_shows_nothing_of_an_object_that_appears_later():
    log = log_of([mover(1.461), mover(30)])
    log.valid[101:130] = False
    scene = cut_scene(log, ROAD, 0, 20, VIEW)
    assert scene.objects.valid[0, 29]
    assert not any(field.any() for field in scene.observe().objects)


def test_lights_are_given_at_every_step():
    lights = np.where(np.arange(101) < 50, Light.RED, Light.GREEN).astype(np.int8)[:, None]
    scene = cut_scene(log_of([mover(1.461)])._replace(signal_lanes=np.array([9]), lights=lights), ROAD, 0, 20, VIEW)
    np.testing.assert_array_equal(scene.lights[9], lights[:, 0])
    assert (np.delete(scene.lights, 9, axis=0) == Light.NONE).all()
