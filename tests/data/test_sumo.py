import functools
import operator

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from common import geometry
from common.data import sumo
from common.data.index import index_of
from common.data.mapping import polygons_of
from common.data.routes import LaneFinder
from common.data.sumo import motion, network, roads
from common.data.sumo.demand import Settings
from common.data.tags import Tag
from common.scene import DT, Kind, Light


@pytest.fixture(scope="module")
def towns():
    return [sumo.generate("town", (0, 0, number), Settings(150, 1.0, 1.0))[0] for number in range(2)]


@pytest.fixture(params=range(2))
def town(request, towns):
    return towns[request.param]


def ego_rows(town):
    """Clean rows that have a next row, and their rear axles."""
    log = town.log
    rows = np.flatnonzero(town.clean[:-1] & (np.diff(log.owner) == 0))
    return rows, geometry.advance(log.pose, -log.axle_to_centre[log.owner])


def test_the_towns_hold_every_situation(towns):
    indices = [index_of(town) for town in towns]
    assert Tag(int(functools.reduce(operator.or_, np.concatenate([index.tags for index in indices])))) == ~Tag(0)
    assert {kind for town in towns for kind in town.log.kind} == set(range(Kind.BARRIER + 1))
    for index in indices:
        assert ((index.past >= 20) & (index.future >= 150)).sum() > 4000
        assert (index.tags == Tag.WAITING).mean() < 0.4


def test_most_driving_is_clean_and_a_tenth_of_drivers_speed(town):
    log = town.log
    rows = np.flatnonzero(np.diff(log.route_offsets)[log.owner] - log.route_step > 2)[::5]
    assert town.clean[rows].mean() > 0.93
    limit = town.map.lanes.speed_limit[LaneFinder(town.map).nearest(log.pose[rows])[0]]
    speeding = geometry.norm(log.velocity[rows]) > limit + 0.5
    assert len(set(log.owner[rows[speeding]])) > 0.1 * len(set(log.owner[rows]))


def test_egos_roll_without_slipping_and_mostly_in_comfort(town):
    rows, axle = ego_rows(town)
    x, y, turn = geometry.to_local(axle[rows + 1], axle[rows]).T
    assert np.percentile(np.abs(y - x * np.tan(turn / 2)) / DT, 99.9) < 0.05
    acceleration = np.diff(geometry.norm(town.log.velocity))[rows] / DT
    comfortable = (acceleration > -4.05) & (acceleration < 2.4) & (np.abs(x * turn) / DT**2 < 4.89)
    assert comfortable.mean() > 0.995


def test_egos_are_on_the_road_on_their_route_and_clear_of_others(town):
    log, road, (rows, axle) = town.log, town.map, ego_rows(town)
    rows = rows[::23]
    corners = geometry.corners(geometry.box(log.pose, log.size[log.owner]))
    surface = shapely.build_area(shapely.multilinestrings(road.road_edges.segments))
    assert shapely.contains_xy(surface, *corners[rows].T).all()
    blocks = polygons_of(road.blocks)[log.route_blocks[log.route_offsets[log.owner[rows]] + log.route_step[rows]]]
    assert (shapely.distance(blocks, shapely.points(axle[rows, :2])) < 0.3).mean() > 0.995
    for frame in range(0, len(log.lights), 50):
        here = np.flatnonzero(log.frame == frame)
        boxes = shapely.polygons(corners[here])
        assert (shapely.intersects(boxes[town.clean[here], None], boxes).sum(axis=1) == 1).all()


def test_lanes_are_short_and_meet_their_successors(town):
    lanes = town.map.lanes
    segments, offsets = lanes.centre.segments, lanes.centre.offsets
    lengths = np.add.reduceat(geometry.norm(segments[:, 1] - segments[:, 0]), offsets[:-1])
    assert lengths[~lanes.is_connector].max() < 30
    lane, link = np.nonzero(lanes.successors >= 0)
    gaps = segments[offsets[lanes.successors[lane, link]], 0] - segments[offsets[lane + 1] - 1, 1]
    assert geometry.norm(gaps).max() < 0.2


def test_drivers_enter_junctions_on_green(towns):
    entered = []
    for town in towns:
        log, (rows, _) = town.log, ego_rows(town)
        rows = rows[log.route_step[rows + 1] > log.route_step[rows]]
        blocks = log.route_blocks[log.route_offsets[log.owner[rows]] + log.route_step[rows + 1]]
        entry, signal = np.nonzero(blocks[:, None] == town.map.lanes.block[log.signal_lanes])
        entered += log.lights[log.frame[rows[entry]], signal].tolist()
        assert (town.map.lanes.stop_line[log.signal_lanes] >= 0).all()
    shares = np.bincount(entered, minlength=3) / len(entered)
    assert shares[Light.GREEN] > 0.75 and shares[Light.RED] < 0.05


@given(st.floats(6, 50), st.floats(0.5, 3))
def test_a_trailing_axle_settles_on_the_inner_circle(radius, arm):
    angle = np.arange(0, 40, 0.1) / radius
    heading = motion.trailing_heading(radius * geometry.direction(angle), np.pi / 2, arm)
    assert geometry.wrap(heading[-1] - angle[-1] - np.arccos(arm / radius)) == pytest.approx(0, abs=1e-3)


def test_a_town_whose_widened_surface_crosses_itself_is_read(tmp_path):
    rng = np.random.default_rng((0, 0, 65))
    town = roads.read_town(network.build(rng, tmp_path), rng)
    assert shapely.is_valid(polygons_of(town.map.areas)).all() and len(town.map.road_edges.segments)
