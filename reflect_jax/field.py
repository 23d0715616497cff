"""The drivable-area field: a cost that grows with the distance from the road. The map is a training label only."""

import functools
import math

import jax.numpy as jnp
import numpy as np

from common.arrays import Array, Bool, Float
from common.scene import Scene
from common.sim import cameras
from reflect_jax.settings import LossSettings
from reflect_jax.tokens import Grid


def distance_to(inside: Bool[Array, "x y"], steps: tuple[float, ...], limit: float) -> Float[Array, "x y"]:
    """Metres from each cell to the nearest that is inside, up to `limit`. It is exact, one axis at a time."""
    squared = jnp.where(inside, 0.0, limit**2)
    for step in steps:
        reach, count = math.floor(limit / step), len(squared)
        padded = jnp.pad(squared, ((reach, reach), (0, 0)), constant_values=limit**2)
        shifted = (padded[shift : shift + count] + (step * (shift - reach)) ** 2 for shift in range(2 * reach + 1))
        squared = functools.reduce(jnp.minimum, shifted).T
    return jnp.sqrt(squared)


def cost_map(scene: Scene, grid: Grid, settings: LossSettings) -> Float[Array, "x y"]:
    """Where the scene holds no map, nothing is known and nothing is charged."""
    pool, tolerance = settings.field_pool, settings.field_tolerance
    x, y = grid.centres(0, pool), grid.centres(1, pool)
    steps = tuple(pool * step for step in grid.step)
    distance = distance_to(cameras.drivable_grid(scene.map, x, y), steps, settings.field_cap + tolerance)
    known = scene.covers(np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1), 0.0)
    return jnp.maximum(distance - tolerance, 0.0) * known


def _barrier(probability: Array, cost: Array) -> Float[Array, ""]:
    return -(cost * jnp.log1p(-jnp.minimum(probability, 1 - 1e-6))).sum()


def waypoint_penalty(log_prob: Float[Array, "slot bin"], cost: Float[Array, "x y"], grid: Grid) -> Float[Array, ""]:
    """The log barrier on each waypoint's outer product of x and y, averaged over waypoints."""
    x, y = (
        jnp.exp(log_prob[axis::2, : grid.bins[axis]]).reshape(len(log_prob) // 2, cost.shape[axis], -1).sum(axis=-1)
        for axis in range(2)
    )
    return _barrier(x[:, :, None] * y[:, None], cost) / len(x)


def goal_penalty(log_prob: Float[Array, "cell"], cost: Float[Array, "x y"], grid: Grid) -> Float[Array, ""]:
    """The same on the goal's cells, since the last waypoint of a plan comes from those."""
    rows, columns = grid.cells
    return _barrier(jnp.exp(log_prob), cost.reshape(rows, len(cost) // rows, columns, -1).mean(axis=(1, 3)).ravel())
