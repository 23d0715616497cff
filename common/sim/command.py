"""NAVSIM's driving command: left or right if the route, 20 m on, lies 2 m or more to that side."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Bool, Float, Int
from common.roadmap import RoadMap
from common.scene import Command, Route

_DISTANCE, _OFFSET = 20.0, 2.0  # metres


def look_ahead(
    line: Float[Array, "segment 2 2"],
    own: Bool[Array, "segment"],
    point: Float[Array, "2"],
    distances: Float[Array, "point"],
) -> tuple[Int[Array, ""], Float[Array, "point 2"]]:
    """The command at `point`, and the points of the route that lie these distances further on.

    `line` runs through one lane of each of the route's blocks, and `own` marks the block that `point` has reached.
    """
    xp, vectors = geometry.library(line, point), line[:, 1] - line[:, 0]
    lengths = geometry.norm(vectors)
    arc = xp.concatenate([xp.zeros(1), lengths.cumsum()])
    fraction, squared = geometry.project_on_segments(point, line)
    nearest = xp.where(own, squared, np.inf).argmin()
    wanted = arc[nearest] + fraction[nearest] * lengths[nearest] + xp.concatenate([xp.array([0, _DISTANCE]), distances])
    vertices = xp.concatenate([line[:, 0], line[-1:, 1]])
    points = xp.stack([xp.interp(wanted, arc, vertices[:, axis]) for axis in range(2)], axis=-1)
    (x, y), (dx, dy) = vectors[nearest], points[1] - points[0]
    offset = (x * dy - y * dx) / xp.maximum(lengths[nearest], 1e-9)
    turn = xp.where(offset > 0, Command.LEFT, Command.RIGHT)
    return xp.where(abs(offset) >= _OFFSET, turn, Command.STRAIGHT).astype(np.int32), points[2:]


class Guide(NamedTuple):
    """A scene's route as a line through the first lane of each block. Padding repeats its last point."""

    line: Float[Array, "segment 2 2"]
    step: Int[Array, "segment"]  # the place in the route of each segment's block; -1 for padding


def guide(road: RoadMap, route: Route) -> Guide | None:
    """None if the view has no lanes or no route."""
    lanes, count = road.lanes, len(route.blocks)
    if not count or not len(lanes.centre.segments):
        return None
    first = (lanes.block == route.blocks[:, None]).argmax(axis=1)
    on_route = (route.blocks >= 0) & (lanes.block[first] == route.blocks)
    steps = jnp.full(len(lanes.block) + 1, count).at[first].min(jnp.where(on_route, np.arange(count), count))
    step = steps[polygons.owners(lanes.centre)]
    order = jnp.argsort(step, stable=True)
    line, real = lanes.centre.segments[order], step[order] < count
    return Guide(jnp.where(real[:, None, None], line, line[real.sum() - 1, 1]), jnp.where(real, step[order], -1))


def updated(route: Route, road: RoadMap, along: Guide | None, point: Float[Array, "2"]) -> Route:
    """`route` with the command for a rear axle at `point`: in the last block that holds it, or else the nearest."""
    if along is None:
        return route
    holds = polygons.contains(road.blocks, point)[route.blocks[along.step]] & (along.step >= 0)
    squared = jnp.where(along.step >= 0, geometry.project_on_segments(point, along.line)[1], jnp.inf)
    step = jnp.where(holds.any(), jnp.where(holds, along.step, -1).max(), along.step[squared.argmin()])
    # An empty NumPy array here would become an operand of `shard_map`, on which XLA crashes.
    command = look_ahead(along.line, along.step == step, point, jnp.zeros(0))[0]
    return route._replace(command=jnp.where(step >= 0, command, route.command))
