import numpy as np
import shapely
from hypothesis import assume, given
from hypothesis import strategies as st

from common import geometry
from common.roadmap import shapes_of
from common.score.road import on_road

coordinates, sizes = st.floats(-6, 6), st.floats(0.1, 8)
poses = st.tuples(coordinates, coordinates, st.floats(-7, 7)).map(np.array)
boxes = st.builds(geometry.box, poses, st.tuples(sizes, sizes).map(np.array))


@given(poses, poses)
def test_to_world_undoes_to_local(pose, frame):
    back = geometry.to_world(geometry.to_local(pose, frame), frame)
    np.testing.assert_allclose([*back[:2], np.exp(1j * back[2])], [*pose[:2], np.exp(1j * pose[2])], atol=1e-9)


@given(boxes, boxes)
def test_overlap_agrees_with_shapely(a, b):
    first, second = (shapely.Polygon(geometry.corners(each)) for each in (a, b))
    assume(first.buffer(1e-6).intersects(second) == first.buffer(-1e-6).intersects(second))
    assert geometry.overlap(a, b) == first.intersects(second)


def test_on_road_agrees_with_shapely_around_sharp_corners_and_holes():
    star = [
        (40 * r * np.cos(a), 40 * r * np.sin(a)) for a, r in zip(np.arange(14) * np.pi / 7, [1, 0.3] * 7, strict=True)
    ]
    road = shapely.orient_polygons(shapely.Polygon(star, [[(-5, -5), (6, 0), (-5, 1)]]), exterior_cw=True)
    edges = shapes_of([[shapely.get_coordinates(ring)] for ring in shapely.get_rings(road)])
    points = np.random.default_rng(0).uniform(-50, 50, (20_000, 2))
    clear = shapely.distance(road.boundary, shapely.points(points)) > 0.01
    np.testing.assert_array_equal(on_road(points, edges)[clear], shapely.contains_xy(road, *points.T)[clear])


@given(boxes, boxes, st.tuples(coordinates, coordinates).map(np.array))
def test_time_to_overlap_is_the_first_moment_of_contact(a, b, velocity):
    first, times = float(geometry.time_to_overlap(a, b, velocity)), np.linspace(0, 20, 2001)
    gaps = geometry.separation(a, b.shifted(*np.outer(velocity, times)))
    assert (gaps[times < first] > -1e-3).all()
    assert first > 20 or geometry.separation(a, b.shifted(*(first * velocity))) < 1e-3
