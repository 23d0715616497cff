"""Staying on the road, judged from its edges."""

import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Bool, Float
from common.roadmap import Shapes


def on_road(points: Float[Array, "*shape 2"], edges: Shapes) -> Bool[Array, "*shape"]:
    """Whether each point lies to the right of its nearest road edge. With no edges, every point does.

    Where a vertex is nearest, its two segments tie, and the one whose line is further away is the one to believe.
    """
    start, vector = edges.segments[:, 0], edges.segments[:, 1] - edges.segments[:, 0]
    unit = vector / jnp.maximum(geometry.norm(vector), 1e-9)[:, None]
    left = unit[:, 0] * (points[..., 1, None] - start[:, 1]) - unit[:, 1] * (points[..., 0, None] - start[:, 0])
    cost = geometry.project_on_segments(points[..., None, :], edges.segments)[1] - 0.01 * left**2
    closeness = jnp.where(edges.segment_valid, 1 / (cost + 1e-6), 0.0)
    return jnp.where(left <= 0, closeness, 0.0).max(axis=-1) >= jnp.where(left > 0, closeness, 0.0).max(axis=-1)


def clearance(points: Float[Array, "*shape 2"], edges: Shapes) -> Float[Array, "*shape"]:
    """Metres to the nearest road edge, negative off the road."""
    squared = geometry.project_on_segments(points[..., None, :], edges.segments)[1]
    nearest = jnp.where(edges.segment_valid, squared, jnp.inf).argmin(axis=-1)  # so that the gradient meets only this
    squared = geometry.project_on_segments(points, jnp.asarray(edges.segments)[nearest])[1]
    distance = jnp.sqrt(jnp.where(edges.segment_valid.any(), squared, 1e6) + 1e-9)
    return jnp.where(on_road(points, edges), distance, -distance)
