"""A map's lane outlines, roadblocks and areas as one list of polygons, so that one search serves them all."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from common import polygons
from common.arrays import Array, Bool, Float
from common.roadmap import Area, Block, RoadMap, Shapes


class Holders(NamedTuple):
    """What holds each point."""

    lanes: Bool[Array, "*points lane"]
    blocks: Bool[Array, "*points block"]
    in_intersection: Bool[Array, "*points"]
    on_road: Bool[Array, "*points"]  # in an area, or in a roadblock that is not a connector


def surfaces(road: RoadMap) -> Shapes:
    """Each layer is followed by one more shape, which owns its padding."""
    layers = road.lanes.outline, road.blocks, road.areas
    starts = np.cumsum([0] + [len(layer.segments) for layer in layers], dtype=np.int32)
    offsets = jnp.concatenate([*(layer.offsets + starts[i] for i, layer in enumerate(layers)), starts[-1:]])
    return Shapes(jnp.concatenate([layer.segments for layer in layers]), offsets, jnp.zeros(len(offsets) - 1, int))


def road_and_lanes(road: RoadMap, lanes: Bool[Array, "row lane"]) -> Bool[Array, "row _"]:
    """The drivable polygons and some lanes, as masks over `surfaces`."""
    drivable = jnp.hstack([False, road.blocks.kind == Block.ROAD, False, jnp.ones_like(road.areas.valid), False])
    return jnp.concatenate([lanes, jnp.broadcast_to(drivable, (len(lanes), len(drivable)))], axis=1)


def holders(road: RoadMap, points: Float[Array, "*points 2"]) -> Holders:
    ends = np.cumsum([len(road.lanes.block) + 1, len(road.blocks.kind) + 1])
    lanes, blocks, areas = (part[..., :-1] for part in jnp.split(polygons.contains(surfaces(road), points), ends, -1))
    in_intersection = (areas & (road.areas.kind == Area.INTERSECTION)).any(axis=-1)
    on_road = areas.any(axis=-1) | (blocks & (road.blocks.kind == Block.ROAD)).any(axis=-1)
    return Holders(lanes, blocks, in_intersection, on_road)
