"""The centreline: a chain of lanes along the route, without lane changes, as PDM-Closed searches for it."""

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Bool, Float, Int
from common.errors import InputError
from common.roadmap import Lanes
from common.scene import Body, Route
from common.sim.route_path import Path, path_of

DEPTH = 30  # roadblocks searched, counting the current one
POINTS = 512
_BEHIND = 16  # vertices kept behind the ego when a path does not fit


def start_lane(lanes: Lanes, route: Route, body: Body, pose: Float[Array, "3"]) -> Int[Array, ""]:
    """The on-route lane that holds the rear axle and fits its heading best.

    Failing that, the one that holds the box centre, or else the nearest to the box. -1 if the map has none.
    """
    if not len(lanes.outline.segments) or not len(route.blocks):
        raise InputError("Following a route needs a view whose `lanes`, `lane_outlines` and `route` are above zero.")
    box, on_route, count = body.box(pose), route.holds(lanes.block), len(lanes.block)
    holds_axle, holds_centre = polygons.contains(lanes.outline, jnp.stack([pose[:2], jnp.stack([box.x, box.y])]))
    nearest = jnp.asarray(lanes.centre.segments)[polygons.nearest_segments(lanes.centre, pose[:2])[0]]
    error = abs(geometry.wrap(geometry.segment_poses(nearest)[0][:, 2] - pose[2]))
    gaps = geometry.gap(box, geometry.segment_box(jnp.asarray(lanes.outline.segments)))
    gaps = jax.ops.segment_min(gaps, polygons.owners(lanes.outline), count, indices_are_sorted=True)
    cost = jnp.where(holds_axle, error, jnp.where(holds_centre, 4.0, 5.0 + gaps))
    return jnp.where(on_route.any(), jnp.where(on_route, cost, jnp.inf).argmin(), -1)


def _segment_lengths(lanes: Lanes) -> Float[Array, "segment"]:
    return geometry.norm(jnp.asarray(lanes.centre.segments[:, 1] - lanes.centre.segments[:, 0]))


def search(lanes: Lanes, route: Route, start: Int[Array, ""]) -> Int[Array, "depth"]:
    """The shortest chain of lanes from `start`, one in each next block of the route, as far as any gets; then -1."""
    count, predecessors = len(lanes.block), jnp.asarray(lanes.predecessors)
    length = jax.ops.segment_sum(_segment_lengths(lanes), polygons.owners(lanes.centre), count, indices_are_sorted=True)
    here = jnp.argmax(route.blocks == jnp.asarray(lanes.block)[start])
    blocks = jax.lax.dynamic_slice_in_dim(jnp.pad(route.blocks, (0, DEPTH), constant_values=-1), here + 1, DEPTH - 1)

    def relax(cost: Array, block: Array) -> tuple[Array, Array]:
        arrival = jnp.where(predecessors >= 0, cost[predecessors], jnp.inf).min(axis=1, initial=jnp.inf)
        cost = jnp.where((lanes.block == block) & (block >= 0), arrival + length, jnp.inf)
        return cost, cost

    def step_back(later: Array, cost: Array) -> tuple[Array, Array]:
        linked = (later < 0) | (np.arange(count)[:, None] == predecessors[later]).any(axis=1)
        cost = jnp.where(linked, cost, jnp.inf)
        lane = jnp.where(jnp.isfinite(cost.min()), cost.argmin(), -1)
        return lane, lane

    first = jnp.where(np.arange(count) == start, 0.0, jnp.inf)
    costs = jnp.concatenate([first[None], jax.lax.scan(relax, first, blocks)[1]])
    return jax.lax.scan(step_back, jnp.int32(-1), costs, reverse=True)[1]


def _vertices(lanes: Lanes, chain: Int[Array, "depth"], wanted: Int[Array, "point"]) -> tuple[Array, Array]:
    """The segment that starts at each wanted vertex of the chain; for a lane's last vertex, the one that ends."""
    offsets = jnp.asarray(lanes.centre.offsets)
    sizes = jnp.where(chain >= 0, offsets[chain + 1] - offsets[chain] + 1, 0)
    ends = sizes.cumsum()
    wanted = jnp.minimum(wanted, ends[-1] - 1)
    slot = (ends <= wanted[:, None]).sum(axis=1)
    is_end = wanted == ends[slot] - 1
    return offsets[chain[slot] + 1] + wanted - ends[slot] + 1 - is_end, is_end


def path_along(lanes: Lanes, chain: Int[Array, "depth"], pose: Float[Array, "3"], points: int = POINTS) -> Path:
    """The chain's centre lines, joined. Each vertex has the heading of the segment that leaves it within its lane.

    If there are more than `points` vertices, the path starts just behind `pose`. An empty chain gives `pose` alone.
    """
    segments, offsets = jnp.asarray(lanes.centre.segments), jnp.asarray(lanes.centre.offsets)
    points, owner = min(points, len(segments) + len(chain)), polygons.owners(lanes.centre)
    sizes = jnp.where(chain >= 0, offsets[chain + 1] - offsets[chain] + 1, 0)
    slots = jnp.where(chain >= 0, chain, len(offsets))
    shift = jnp.zeros(len(offsets), jnp.int32).at[slots].set(sizes.cumsum() - sizes - offsets[chain], mode="drop")
    in_chain: Bool[Array, "segment"] = jnp.zeros(len(offsets), bool).at[slots].set(True, mode="drop")[owner]
    vertex = jnp.arange(len(segments)) + shift[owner]

    nearest = jnp.where(in_chain, geometry.project_on_segments(pose[:2], segments)[1], jnp.inf).argmin()
    first = jnp.maximum(jnp.minimum(vertex[nearest] - _BEHIND, sizes.sum() - points), 0)
    rows, is_end = _vertices(lanes, chain, first + np.arange(points))
    poses = geometry.segment_poses(segments[rows])[0].at[:, :2].set(segments[rows, is_end.astype(jnp.int32)])
    beyond = jnp.where(in_chain & (vertex >= first + points - 1), _segment_lengths(lanes), 0.0).sum()
    return path_of(jnp.where(chain[0] >= 0, poses, pose), beyond)
