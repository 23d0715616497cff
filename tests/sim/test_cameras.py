"""Drawn images against hand-computed pinhole geometry, shapely, and a plain ray caster."""

import dataclasses

import jax
import numpy as np
import pytest
import shapely
from scipy.spatial.transform import Rotation

from common.data.crop import MapCropper
from common.data.window import cut_scene
from common.errors import InputError
from common.roadmap import Area, Block, Control, Marking, shapes_of
from common.scene import Cameras, Kind, Light, View
from common.sim import cameras, render_boxes
from common.sim import render_ground as ground
from common.sim import render_solids as solids
from tests import builders, jaxprs
from tests.builders import mover, rectangle

# A level camera 2 m above the rear axle: the point (x, y, z) is at u = 64 - 100 y / x, v = 32 + 100 (2 - z) / x.
SHAPE = (64, 128)
INTRINSICS = np.float32([[100, 0, 64], [0, 100, 32], [0, 0, 1]])
LEVEL = np.float32([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 2], [0, 0, 0, 1]])
RIG = cameras.Rig((0.0,), *SHAPE, *np.degrees(2 * np.arctan([0.64, 0.32])).tolist(), 0.0, 2.0, 0.0, frames=3)
VIEW = dataclasses.replace(
    builders.VIEW, future=0, objects=24, areas=(4, 32), markings=(4, 8), stop_lines=(2, 8), signs=(2, 2)
)
CAR, PERSON = (np.array(solids.OBJECT_COLOURS[kind]) for kind in (Kind.VEHICLE, Kind.PEDESTRIAN))
CAR_PARK = shapely.Polygon([(8, -1), (12, -14), (30, -20), (24, -9), (33, -1)], [[(14, -5), (20, -6), (16, -11)]])
JUNCTION = shapely.Polygon([(-9, 3), (16, 4), (5, 25), (-14, 12)])
DRIVABLE = shapely.union_all([shapely.box(-100, -1.75, 250, 5.25), CAR_PARK, JUNCTION])

compiled = jax.jit(cameras.render, static_argnums=3)


def observe(*others, light=Light.NONE, ego=None, **layers):
    """`builders.straight_road` with a car park that has a hole, and a junction. The lane from x = 25 has the light."""
    areas = [shapely.orient_polygons(CAR_PARK, exterior_cw=True), shapely.orient_polygons(JUNCTION)]
    rings = [[shapely.get_coordinates(ring) for ring in shapely.get_rings(area)] for area in areas]
    layers = {"areas": shapes_of(rings, [Area.CAR_PARK, Area.INTERSECTION]), "crossings": shapes_of([]), **layers}
    log = builders.log_of([ego or mover(1.461, speed=10.0), *others], 21)
    log = log._replace(signal_lanes=np.array([10]), lights=np.full((21, 1), light, np.int8))
    return cut_scene(log, MapCropper(builders.straight_road()._replace(**layers)), 0, 20, VIEW).observe()


def picture(observation, mount=LEVEL, step=20):
    return np.asarray(compiled(observation, INTRINSICS[None], mount[None], SHAPE, step)[0]).astype(int)


def at(image, x, y, z=0.0):
    return tuple(image[int(32 + 100 * (2 - z) / x), int(64 - 100 * y / x)])


def turned(yaw, pitch=0.0, roll=0.0, height=2.0):
    mount = LEVEL.copy()
    mount[:3, :3] = Rotation.from_euler("ZYX", [yaw, pitch, roll], degrees=True).as_matrix() @ LEVEL[:3, :3]
    mount[2, 3] = height
    return mount


def ray_cast(mount, movers=(), samples=4):
    """The mean colour of `samples` by `samples` rays through each pixel."""
    v, u = (np.mgrid[: SHAPE[0] * samples, : SHAPE[1] * samples] + 0.5) / samples
    rays, eye = np.stack([(u - 64) / 100, (v - 32) / 100, np.ones_like(u)], -1) @ mount[:3, :3].T, mount[:3, 3]
    x, y, _ = np.moveaxis(eye - rays * eye[2] / rays[..., 2:], -1, 0)
    image = np.where(shapely.contains_xy(DRIVABLE, x, y)[..., None], ground.ROAD, ground.TERRAIN)
    image, nearest = np.where(rays[..., 2:] < 0, image, ground.SKY).astype(float), np.full(u.shape, np.inf)
    for each in movers:
        axes, half = Rotation.from_euler("z", each["pose"][2]).as_matrix(), np.array(each["size"]) / 2
        start, local = (eye - [*each["pose"][:2], half[2]]) @ axes, rays @ axes
        enters, leaves = (-start - np.sign(local) * half) / local, (-start + np.sign(local) * half) / local
        depth = enters.max(-1)
        hit = (depth > 0) & (depth < leaves.min(-1)) & (depth < nearest)
        shades = np.array([render_boxes.FRONT if start[0] > 0 else 1.0, render_boxes.SIDE, render_boxes.TOP])
        image[hit], nearest[hit] = (
            shades[enters.argmax(-1)[hit], None] * solids.OBJECT_COLOURS[each["kind"]],
            depth[hit],
        )
    return image.reshape(SHAPE[0], samples, SHAPE[1], samples, 3).mean(axis=(1, 3))


def assert_alike(image, expected):
    """No pixel is wrong outright, and few differ by more than the ray caster's own steps."""
    error = abs(image - expected).max(axis=-1)
    assert error.max() < 110 and (error > 30).mean() < 0.004, (error.max(), (error > 30).mean())


def test_a_rig_projects_as_worked_out_by_hand():
    np.testing.assert_allclose(RIG.calibration()[0][0], INTRINSICS, atol=1e-4)
    np.testing.assert_allclose(RIG.calibration()[1][0], LEVEL, atol=1e-6)
    rig = cameras.Rig((90.0,), 40, 60, 90.0, 90.0, pitch=45.0, elevation=3.0, forward=1.0)
    pixels, depth = cameras.project(np.array([[1.0, 3, 0], [1, 5, 3], [2, 0, 0], [1, -3, 6]]), *rig.calibration())
    np.testing.assert_allclose(pixels[:3], [[30, 20], [30, 0], [30 + 10 * 2**0.5, 40]], atol=1e-4)
    np.testing.assert_allclose(depth, np.array([6, 5, 3, -6]) / 2**0.5, atol=1e-5)


@pytest.mark.parametrize(
    ("field", "value"), [("yaws", ()), ("width", 0), ("vertical_fov", 180.0), ("elevation", 0.0), ("frame_stride", 0)]
)
def test_a_bad_rig_is_refused_by_name(field, value):
    cameras.Rig().check("rig")
    with pytest.raises(InputError, match=f"rig.{field} is"):
        cameras.Rig(**{field: value}).check("rig")


@pytest.mark.parametrize(
    "angles", [(0, 0, 0), (55, 7, 0), (-90, 20, 0), (180, -5, 0), (-20, 10, 30), (10, 5, -90), (0, 9, 170), (30, 90, 0)]
)
def test_the_road_agrees_with_shapely_from_any_camera(angles):
    mount = turned(*angles, height=12.0 if angles[1] == 90 else 2.0)
    assert_alike(picture(observe(), mount), ray_cast(mount))


def test_paint_is_where_the_map_puts_it():
    lines = [[np.array([[0.0, y], [10.0, y], [24.0, y]])] for y in (1.0, -1.0)]
    image = picture(
        observe(
            markings=shapes_of(lines, [Marking.DASHED, Marking.SOLID]),
            crossings=shapes_of([[rectangle(14.0, 18.0, 2.0, 5.0)]]),
            stop_lines=shapes_of([[rectangle(7.0, 8.0, 2.0, 4.0)]], [Control.STOP]),
        )
    )
    assert at(image, 16, 3.5) == ground.CROSSING and at(image, 7.5, 3) == ground.WHITE_PAINT
    for x, colour in (6.6, ground.ROAD), (8.1, ground.WHITE_PAINT), (12.2, ground.ROAD):  # a dash from 7.5 to 10.5
        assert at(image, x, 1) == colour
    painted = (image[:, 64:85, 0] - ground.ROAD[0]).sum(axis=1) / (ground.YELLOW_PAINT[0] - ground.ROAD[0])
    rows = np.arange(52, 64)
    np.testing.assert_allclose(painted[rows], ground.LINE_WIDTH * (rows + 0.5 - 32) / 2, rtol=0.03)


def test_dashes_past_the_budget_become_a_fainter_line():
    lines = [[np.array([[0.0, 1.0], [length, 1.0]])] for length in (24.0, 1200.0)]
    lines[1][0][:, 1] = -1.0
    image = picture(observe(markings=shapes_of(lines, [Marking.DASHED] * 2)))
    assert at(image, 6.6, 1) == ground.ROAD and at(image, 8.1, 1) == ground.WHITE_PAINT
    np.testing.assert_allclose([at(image, 6.6, -1), at(image, 8.1, -1)], (50 + 255) / 2, atol=1)


def test_a_box_has_its_outline_to_a_fraction_of_a_pixel():
    """Its rear face, 10 m away, spans u from 53.75 to 74.25 and v from 21.5 to 52."""
    image = picture(observe(mover(12.0, size=(4.0, 2.05, 3.05))))
    assert (image[22:52, 54:74] == CAR).all()
    np.testing.assert_allclose(image[25, [53, 74]], [0.25 * CAR + 0.75 * np.array(ground.SKY)] * 2, atol=1)
    np.testing.assert_allclose(image[21, 60], (CAR + ground.SKY) / 2, atol=1)
    assert (image != picture(observe())).any(axis=-1).sum() == 22 * 31


def test_a_box_narrower_than_a_pixel_keeps_its_area():
    for y in 0.0, 0.1, 0.3:
        row = picture(observe(mover(50.0, y, kind=Kind.PEDESTRIAN, size=(0.1, 0.2, 4.0))))[30, :, 1]
        assert (ground.SKY[1] - row).sum() / (ground.SKY[1] - PERSON[1]) == pytest.approx(0.4, abs=0.03)


def test_faces_show_the_heading():
    for heading, shade in (0.0, 1.0), (np.pi, render_boxes.FRONT), (np.pi / 2, render_boxes.SIDE):
        np.testing.assert_allclose(picture(observe(mover(12.0, heading=heading)))[42, 64], shade * CAR, atol=1)


@pytest.mark.parametrize(("car", "person", "colour"), [(12.0, 20.0, CAR), (20.0, 12.0, PERSON)])
def test_the_nearer_box_hides_the_further(car, person, colour):
    others = mover(car, size=(4.0, 2.0, 3.0)), mover(person, kind=Kind.PEDESTRIAN, size=(1.0, 1.0, 3.0))
    assert tuple(picture(observe(*others))[34, 64]) == tuple(colour)


def test_a_person_hides_the_far_end_of_a_truck_that_reaches_behind_the_camera():
    others = mover(7.0, 4.0, size=(18.0, 2.5, 3.5)), mover(10.0, 2.2, kind=Kind.PEDESTRIAN, size=(0.6, 0.6, 1.8))
    image = picture(observe(*others))
    assert at(image, 9.7, 2.2, 1.0) == tuple(PERSON)
    assert_alike(image, ray_cast(LEVEL, others))


@pytest.mark.parametrize("seed", range(6))
def test_crowds_agree_with_a_ray_caster(seed):
    rng = np.random.default_rng(seed)
    places = rng.permutation([(x, y) for x in (-7, 0, 7, 14, 21) for y in (-11, -4, 4, 11)])[:14].astype(float)
    others = [
        mover(*place, heading=rng.uniform(-3, 3), kind=rng.integers(4), size=rng.uniform(0.6, [6, 3, 3.5]))
        for place in places
    ]
    mount = turned(*rng.uniform([-70, -5, -25], [70, 15, 25]))
    assert_alike(picture(observe(*others), mount), ray_cast(mount, others))


def test_what_is_invalid_behind_or_around_the_camera_draws_nothing():
    empty, observation = picture(observe()), observe(mover(12.0))
    absent = observation.objects._replace(valid=np.zeros_like(observation.objects.valid))
    np.testing.assert_array_equal(picture(observation._replace(objects=absent)), empty)
    np.testing.assert_array_equal(picture(observe(mover(-12.0), mover(0.5, size=(4.0, 2.0, 3.0)))), empty)


def test_lights_show_their_colour_to_their_own_traffic_alone():
    for light in Light.RED, Light.YELLOW, Light.GREEN:
        assert at(picture(observe(light=light)), 26, 0, 3) == solids.LIGHT_COLOURS[light]
    crossing, oncoming = mover(25.0, -15.0, heading=np.pi / 2), mover(45.0, heading=np.pi)
    for ego in crossing, oncoming:
        np.testing.assert_array_equal(picture(observe(light=Light.RED, ego=ego)), picture(observe(ego=ego)))


def test_a_stop_sign_faces_its_traffic():
    face = np.array([[20.0, -3.3], [20.0, -2.7]])
    assert at(picture(observe(signs=shapes_of([[face]], [Control.STOP]))), 20, -3, 2.1) == solids.STOP_SIGN
    np.testing.assert_array_equal(picture(observe(signs=shapes_of([[face[::-1]]], [Control.STOP]))), picture(observe()))


def test_sensing_shows_earlier_frames_from_earlier_poses_and_hides_the_rest():
    """The gap closes at 6 m/s, and the ego's log starts 0.7 s ago."""
    observation = observe(mover(12.0, speed=4.0, size=(4.0, 2.0, 3.0)))
    observation = observation._replace(ego=observation.ego._replace(valid=np.arange(21) >= 13))
    sensed = jax.jit(lambda each: cameras.sense(RIG, each))(observation)
    row = np.asarray(sensed.cameras.images[:, 0, 29, :, 0], float)
    widths = (ground.SKY[0] - row).sum(axis=1) / (ground.SKY[0] - CAR[0])
    np.testing.assert_allclose(widths, 200 / np.array([14.2, 13.0, 10.0]), atol=0.05)
    left = jax.tree.leaves((sensed.objects, sensed.map, sensed.lights, sensed.route.blocks))
    assert all(not len(leaf) or leaf.tolist() == [0] for leaf in left)
    assert sensed.route.command == observation.route.command
    np.testing.assert_array_equal(sensed.ego.state, observation.ego.state)


def test_real_frames_are_the_last_ones_and_the_oldest_is_repeated():
    for levels, expected in ([10, 20], [10, 10, 20]), ([10, 20, 30, 40], [20, 30, 40]):
        images = np.broadcast_to(np.uint8(levels)[:, None, None, None, None], (len(levels), 1, 8, 8, 3))
        observation = observe()._replace(cameras=Cameras(images, INTRINSICS[None], LEVEL[None]))
        assert (
            jax.jit(cameras.sense, static_argnums=0)(RIG, observation).cameras.images[:, 0, 0, 0, 0].tolist()
            == expected
        )


@pytest.mark.parametrize("y", [np.linspace(-23.8, 23.4, 64), np.linspace(3.1, -12.2, 50)])
def test_the_drivable_grid_agrees_with_shapely(y):
    x = np.linspace(-7.9, 55.3, 96)
    grid = jax.jit(lambda road_map: cameras.drivable_grid(road_map, x, y))(observe().map)
    points = shapely.points(*np.meshgrid(x, y, indexing="ij"))
    clear = shapely.distance(DRIVABLE.boundary, points) > 0.15
    np.testing.assert_array_equal(np.asarray(grid)[clear], shapely.contains(DRIVABLE, points)[clear])


def test_connector_blocks_are_not_drivable_and_bad_grids_are_refused():
    road_map, x = observe().map, np.linspace(40.0, 49.0, 4)
    connectors = road_map.blocks._replace(kind=np.full_like(road_map.blocks.kind, Block.CONNECTOR))
    assert not jax.jit(lambda each: cameras.drivable_grid(each, x, x - 45))(road_map._replace(blocks=connectors)).any()
    with pytest.raises(InputError, match="evenly spaced"):
        cameras.drivable_grid(road_map, x, x**2)
    with pytest.raises(InputError, match="roadblock polygons"):
        cameras.drivable_grid(road_map._replace(blocks=shapes_of([])), x, x)


def test_layers_are_added_and_set_capacities_kept():
    view = cameras.with_layers(View(lanes=(7, 9), blocks=(5, 0)))
    assert view.lanes == (7, 9) and view.blocks[0] == 5 and view.road_edges == (0, 0)
    assert all(min(getattr(view, name)) for name in ("blocks", "areas", "markings", "crossings", "stop_lines", "signs"))


def test_products_keep_full_precision():
    real = Cameras(np.zeros((1, 1, 8, 8, 3), np.uint8), INTRINSICS[None], LEVEL[None])
    for observation in observe(), observe()._replace(cameras=real):
        assert jaxprs.assert_highest_precision(lambda each: cameras.sense(RIG, each), observation)
