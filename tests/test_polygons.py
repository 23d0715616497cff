import jax
import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from common import compact, polygons
from common.data.crop import pad
from common.roadmap import Shapes, shapes_of
from tests.builders import rectangle

COUNT = 40  # more than one word of bits
contains, nearest, project = map(jax.jit, (polygons.contains, polygons.nearest_segments, polygons.project))


def star(rng, centre, low, high):
    angle = (np.arange(9) + rng.uniform(0, 0.9, 9)) * 2 * np.pi / 9
    ring = centre + rng.uniform(low, high, (9, 1)) * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return np.concatenate([ring, ring[:1]])[:: rng.choice([-1, 1])]


def concave_with_holes(rng):
    rings = [[star(rng, centre, 4, 15), star(rng, centre, 1, 2)] for centre in rng.uniform(-20, 20, (COUNT, 2))]
    shapes = shapes_of(rings)
    padded = Shapes(pad(shapes.segments, 800), pad(shapes.offsets, 49, len(shapes.segments)), pad(shapes.kind, 48))
    return padded, np.array([shapely.Polygon(outer, [hole]) for outer, hole in rings])


@given(st.integers(0, 2**31), st.floats(0.1, 30))
def test_containment_and_distance_match_shapely(seed, spread):
    rng = np.random.default_rng(seed)
    shapes, expected = concave_with_holes(rng)
    points = np.float32(rng.uniform(-15, 15, 2) + rng.uniform(-spread, spread, (50, 2)))
    to_outline = shapely.distance(shapely.boundary(expected), shapely.points(points)[:, None])
    inside, found = np.asarray(contains(shapes, points)), np.asarray(nearest(shapes, points[0])[1])
    clear = to_outline > 1e-4
    assert (inside[:, :COUNT] == shapely.contains_xy(expected, points[:, :1], points[:, 1:]))[clear].all()
    np.testing.assert_allclose(found[:COUNT], to_outline[0], atol=1e-4)
    assert not inside[:, COUNT:].any() and np.isinf(found[COUNT:]).all()


def test_a_shared_edge_leaves_no_crack():
    below, above = np.array([[0, 0], [7, 3.1], [7, -5], [0, 0]]), np.array([[0, 0], [7, 3.1], [0, 5], [0, 0]])[::-1]
    on_edge = np.float32(np.linspace([0, 0], [7, 3.1], 200)[1:-1])
    assert (contains(shapes_of([[below], [above]]), on_edge).sum(axis=1) == 1).all()


def test_a_nan_point_does_not_hide_the_others():
    found = contains(shapes_of([[rectangle(0, 1, 0, 1)]]), np.float32([[np.nan, np.nan], [0.5, 0.5]]))
    assert found[:, 0].tolist() == [False, True]


@given(st.integers(0, 2**31))
def test_projection_matches_shapely(seed):
    rng = np.random.default_rng(seed)
    line = np.float32(rng.uniform([0, -2], [3, 2], (12, 2)).cumsum(axis=0))
    points, string = np.float32(rng.uniform(-5, 25, (20, 2))), shapely.LineString(line)
    arc, away = project(np.stack([line[:-1], line[1:]], axis=1), points)
    np.testing.assert_allclose(away, shapely.distance(string, shapely.points(points)), atol=1e-4)
    foot = shapely.line_interpolate_point(string, np.maximum(np.float64(arc), 0.0))
    np.testing.assert_allclose(shapely.distance(foot, shapely.points(points)), away, atol=1e-4)


def test_fold_visits_each_chosen_row_once_under_vmap():
    def total(chosen):
        return compact.fold(lambda sum_, rows, valid: sum_ + (rows * valid).sum(), 0, compact.rows(chosen), 4)

    chosen = np.random.default_rng(0).random((4, 23)) < np.array([[0.0], [0.2], [0.7], [1.0]])
    np.testing.assert_array_equal(jax.jit(jax.vmap(total))(chosen), (chosen * np.arange(23)).sum(axis=1))
