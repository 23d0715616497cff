import numpy as np
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from common.data.mapping import Furniture, Lane, build_map, polygons_of
from common.data.routes import LaneFinder
from common.roadmap import Area, Block

PIECES = 8


def circle(radius, start, end):
    angle = np.linspace(start, end, 12)
    return radius * np.column_stack([np.cos(angle), np.sin(angle)])


def ring_road(radius, furniture=None):
    """Two anticlockwise lanes, 4 m wide, outside `radius`. Lane 2p + i is lane i of piece p; piece 0 is a junction."""
    lanes = []
    for piece in range(PIECES):
        span = 2 * np.pi * piece / PIECES, 2 * np.pi * (piece + 1) / PIECES
        for side in range(2):
            lines = [circle(radius + 4 * side + offset, *span) for offset in (2, 0, 4)]
            beside = {} if piece == 0 else {"left": 2 * piece} if side else {"right": 2 * piece + 1}
            lanes.append(Lane(*lines, piece == 0, successors=[(2 * piece + 2 + side) % (2 * PIECES)], **beside))
    return build_map(lanes, furniture or Furniture())


@settings(max_examples=10)
@given(st.floats(15, 80))
def test_blocks_cover_the_road_and_edges_keep_it_on_their_right(radius):
    road = ring_road(radius)
    assert road.lanes.block.tolist() == np.repeat(np.arange(PIECES), 2).tolist()
    assert road.blocks.kind.tolist() == [Block.CONNECTOR] + [Block.ROAD] * 7
    assert road.areas.kind.tolist() == [Area.INTERSECTION]
    assert road.lanes.predecessors[:, 0].tolist() == np.roll(np.arange(16), 2).tolist()
    seams = np.concatenate([circle(radius + offset, 0, 11 * np.pi / 4) for offset in (0.2, 4, 7.8)])
    assert shapely.contains_xy(polygons_of(road.blocks)[:, None], *seams.T).any(axis=0).all()

    start, end = (road.road_edges.segments @ [1, 1j]).T
    middle, right = (start + end) / 2, -1j * (end - start) / abs(end - start)
    assert (abs(abs(middle + 0.5 * right) - radius - 4) < 4).all()
    assert (abs(abs(middle - 0.5 * right) - radius - 4) > 4).all()
    np.testing.assert_allclose(abs(end - start).sum(), 2 * np.pi * (2 * radius + 8), rtol=0.01)
    assert road.road_edges.counts.max() <= 10


def test_other_surfaces_become_car_parks_and_small_holes_are_paved():
    island = ring_road(20, Furniture(surfaces=[np.array([[0, -1], [21, -1], [21, 1], [0, 1.0]])]))
    parks = polygons_of(island.areas)[island.areas.kind == Area.CAR_PARK]
    assert shapely.contains_xy(parks, 10, 0.5).any() and not shapely.contains_xy(parks, 10, 1.5).any()
    assert np.hypot(*ring_road(1.2).road_edges.segments[:, 0].T).min() > 8  # a hole of 4.5 square metres
    assert np.hypot(*ring_road(1.6).road_edges.segments[:, 0].T).min() < 2


def test_route_steps_count_on_through_a_second_lap():
    angle = np.arange(0.2, 3.5 * np.pi, np.pi / 12)
    pose = np.column_stack([42 * np.cos(angle), 42 * np.sin(angle), angle + np.pi / 2])
    finder = LaneFinder(ring_road(40))
    route = finder.route(pose)
    assert route.tolist()[:14] == [*range(8), *range(6)]
    assert finder.steps(route, pose[:, :2]).tolist() == (angle // (np.pi / 4)).tolist()
