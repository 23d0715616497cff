"""The camera pipeline on a real rig and real images. Pixel positions were read off the images by a model."""

import itertools

import jax
import numpy as np
import pytest
import shapely
from PIL import Image

from common.scene import View
from common.sim import cameras, render_ground
from tests import builders
from tests.conformance import nuscenes_case

RIG = cameras.Rig(height=225, width=320)
FRONT, FRONT_RIGHT, FRONT_LEFT = 0, 1, 5
# The middles of three dashes of the lane line under the car. Their places follow from their pixels, the camera's height
# of 1.511 m, its focal length of 1266 pixels and the point (823, 484) straight ahead; they come out 2 m apart.
DASH_PIXELS = np.array([[774, 780], [801, 709], [819, 665]])
DASHES = np.array([[8.16, 0.27, 0.0], [10.2, 0.17, 0.0], [12.27, 0.055, 0.0]])


@pytest.fixture(scope="module")
def real(outside_data):
    return nuscenes_case.cameras(outside_data / "data" / "nuscenes")


@pytest.fixture(scope="module")
def sensed(real):
    observation = builders.scene_of().observe()._replace(cameras=real)
    return jax.device_get(jax.jit(cameras.sense, static_argnums=0)(RIG, observation).cameras)


def test_the_nearest_cameras_are_taken_and_resized_as_pillow_does(real, sensed):
    chosen = [FRONT_LEFT, FRONT, FRONT_RIGHT]
    np.testing.assert_array_equal(sensed.camera_to_ego, real.camera_to_ego[chosen])
    expected = [
        Image.fromarray(image).resize((320, 225), Image.Resampling.BILINEAR) for image in real.images[0, chosen]
    ]
    assert abs(sensed.images - np.array([expected] * 2, int)).max() <= 1


def test_points_on_a_painted_line_project_on_its_paint_before_and_after_resizing(real, sensed):
    gaps = (DASHES[1:] + DASHES[:-1]) / 2
    for rig, front, scale in (real, FRONT, [1, 1]), (sensed, 1, [5, 4]):
        pixels, _ = cameras.project(np.vstack([DASHES, gaps]), rig.intrinsics[front], rig.camera_to_ego[front])
        np.testing.assert_allclose(pixels[:3] * scale, DASH_PIXELS, atol=3)
        brightness = rig.images[0, front, pixels[:, 1].astype(int), pixels[:, 0].astype(int)].mean(axis=-1)
        assert brightness[:3].min() > brightness[3:].max() + 25


def test_a_sticker_on_a_truck_projects_on_itself_in_two_cameras(real, sensed):
    """The truck's tail is 299 pixels across. At the usual width of 2.5 m, that is 10.6 m from the front camera."""
    sticker, expected = np.array([12.3, 5.55, 1.42]), [[1557, 491], [163, 494]]
    for rig, pair, scale in (real, [FRONT_LEFT, FRONT], [1, 1]), (sensed, [0, 1], [5, 4]):
        pixels, _ = cameras.project(sticker, rig.intrinsics[pair], rig.camera_to_ego[pair])
        np.testing.assert_allclose(pixels * scale, expected, atol=12)


def test_a_box_is_drawn_where_the_real_rig_projects_it(sensed):
    view = View(objects=1, blocks=(16, 0))
    observation = builders.scene_of(builders.mover(12.0, 5.5, size=(4.0, 2.0, 2.5)), view=view).observe()
    calibration = sensed.intrinsics, sensed.camera_to_ego
    images = np.asarray(jax.jit(cameras.render, static_argnums=3)(observation, *calibration, (225, 320), 20), int)
    drawn = images[..., 2] - images[..., 0] > render_ground.SKY[2] - render_ground.SKY[0] + 5
    corners, (v, u) = np.array([*itertools.product((10, 14), (4.5, 6.5), (0, 2.5))]), np.mgrid[:225, :320] + 0.5
    for camera in 0, 1:
        outline = shapely.MultiPoint(cameras.project(corners, *(each[camera] for each in calibration))[0]).convex_hull
        inside = shapely.contains_xy(outline.buffer(-1), u, v)
        assert inside.sum() > 1000 and drawn[camera][inside].all()
        assert not drawn[camera][~shapely.contains_xy(outline.buffer(1), u, v)].any()
    assert not drawn[2].any()
