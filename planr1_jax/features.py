"""The relative geometry that attention is conditioned on. Sources are described in their target's frame."""

import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Float
from planr1_jax.elements import Elements, Lines


def relative(source: Float[Array, "... 3"], target: Float[Array, "... 3"]) -> list[Array]:
    """The source's x and y, and the cosine and sine of its heading. No trigonometry is done for each pair."""
    cos, sin = jnp.cos(target[..., 2]), jnp.sin(target[..., 2])
    source_cos, source_sin = jnp.cos(source[..., 2]), jnp.sin(source[..., 2])
    return [
        *_turn(source[..., 0] - target[..., 0], source[..., 1] - target[..., 1], cos, sin),
        *_turn(source_cos, source_sin, cos, sin),
    ]


def _turn(x: Array, y: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    return cos * x + sin * y, cos * y - sin * x


def polar(x: Array, y: Array, cos: Array, sin: Array) -> list[Array]:
    """The paper's features: distance, bearing and heading. A source at the target's own position lies ahead."""
    distance = jnp.sqrt(x * x + y * y)
    apart = distance > 1e-4
    return [distance, jnp.where(apart, x / distance, 1.0), jnp.where(apart, y / distance, 0.0), cos, sin]


def _squash(x: Array, scale: float) -> Array:
    return 2 * x / (scale + jnp.abs(x))


def cartesian(x: Array, y: Array, cos: Array, sin: Array) -> list[Array]:
    """Features of order one that resolve both the next lane and the far end of the road."""
    return [x / 20, y / 20, _squash(x, 8.0), _squash(y, 1.5), _squash(y * y, 6.0), cos, _squash(sin, 0.2)]


def closing(pose: list[Array], source_step: Array, target_step: Array) -> list[Array]:
    """The source's motion relative to the target, and where it would be in 2 s. Steps are metres per token."""
    x, y, cos, sin = pose
    vx, vy = cos * source_step - target_step, sin * source_step
    return [vx / 3, vy / 3, target_step / 4, _squash(x + 4 * vx, 8.0), _squash(y + 4 * vy, 2.0)]


def nearest_points(elements: Elements, target: Float[Array, "node 3"]) -> list[Array]:
    """`relative` for the point of each element that is nearest to each target, with the outline's heading there."""
    parts = [_nearest_point(lines, target[:, :2]) for lines in elements.lines]
    dx, dy, along_x, along_y = (jnp.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    cos, sin = jnp.cos(target[:, 2:]), jnp.sin(target[:, 2:])
    return [*_turn(dx, dy, cos, sin), *_turn(along_x, along_y, cos, sin)]


def _nearest_point(lines: Lines, points: Float[Array, "node 2"]) -> list[Array]:
    best, least = [jnp.zeros(())] * 4, jnp.full((), jnp.inf)
    for place, segment in enumerate(lines.segments.swapaxes(0, 1)):
        fraction, distance = geometry.project_on_segments(points[:, None], segment)
        start, vector = segment[:, 0], segment[:, 1] - segment[:, 0]
        unit = vector / jnp.maximum(geometry.norm(vector), 1e-6)[:, None]
        offset = [start[:, axis] + fraction * vector[:, axis] - points[:, axis, None] for axis in (0, 1)]
        # At a vertex two segments tie; the margin gives it to the earlier one in any frame.
        nearer = (distance < least * 0.9999) & (place < lines.count)
        best = [jnp.where(nearer, new, old) for new, old in zip([*offset, *unit.T], best, strict=True)]
        least = jnp.where(nearer, distance, least)
    return best


def stack(features: list[Array]) -> Float[Array, "... feature"]:
    return jnp.stack([each.astype(jnp.float32) for each in jnp.broadcast_arrays(*features)], axis=-1)
