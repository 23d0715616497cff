"""Where the ego's box is on the map, at each step of each proposal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from common import geometry, polygons
from common.arrays import Array, Bool, Float
from common.errors import InputError
from common.roadmap import Area, Block, RoadMap
from common.scene import Body, Route


class Flags(NamedTuple):
    multi_lane: Bool[Array, "*shape"]  # the corners are spread over several lanes, and none holds all four
    off_road: Bool[Array, "*shape"]  # a corner is on nothing drivable
    off_route: Bool[Array, "*shape"]  # the centre is in no lane of the route
    in_intersection: Bool[Array, "*shape"]  # the rear axle is

    @property
    def out_of_lane(self) -> Bool[Array, "*shape"]:
        return self.multi_lane | self.off_road


def locate(road_map: RoadMap, route: Route, body: Body, poses: Float[Array, "*shape 3"], lanes_are_road: bool) -> Flags:
    """Roadblocks, intersections and car parks are drivable. If `lanes_are_road`, lanes are, and car parks as lanes."""
    lanes, blocks, areas = road_map.lanes, road_map.blocks, road_map.areas
    if not len(lanes.outline.segments) or not (lanes_are_road or len(blocks.segments)):
        raise InputError(
            "PDMS needs lane outlines and roadblock polygons, and the scene has none. Cut it by pdms.VIEW."
        )
    box = body.box(poses)
    corner_x, corner_y = jnp.moveaxis(geometry.corners(box), (-1, -2), (0, 1))

    def corners_and(x: Array, y: Array) -> tuple[Array, Array]:
        return jnp.concatenate([corner_x, x[None]]), jnp.concatenate([corner_y, y[None]])

    in_lanes = polygons.membership(lanes.outline, *corners_and(box.x, box.y))
    intersection, car_park = areas.kind == Area.INTERSECTION, areas.kind == Area.CAR_PARK
    in_areas = polygons.membership(areas, *corners_and(poses[..., 0], poses[..., 1]), intersection | car_park)
    holders = in_lanes[:, :4]
    if lanes_are_road:
        holders = jnp.concatenate([holders, polygons.only(in_areas[:, :4], car_park)])
        on_road = holders.any(axis=0)
    else:
        in_blocks = polygons.membership(blocks, corner_x, corner_y, blocks.kind == Block.ROAD)
        on_road = in_areas[:, :4].any(axis=0) | in_blocks.any(axis=0)
    some = holders[:, 0] | holders[:, 1] | holders[:, 2] | holders[:, 3]
    whole = holders[:, 0] & holders[:, 1] & holders[:, 2] & holders[:, 3]
    return Flags(
        multi_lane=(jax.lax.population_count(some).sum(axis=0) > 1) & ~whole.any(axis=0),
        off_road=~on_road.all(axis=0),
        off_route=~polygons.in_any(in_lanes[:, 4], route.holds(lanes.block)),
        in_intersection=polygons.in_any(in_areas[:, 4], intersection),
    )
