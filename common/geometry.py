"""Poses, boxes and segments in the plane.

A pose is (x, y, heading) in metres and radians, anticlockwise from +x. Leading axes broadcast. Nothing here is a
matrix product, so results keep full float32 precision on every backend. Functions that `library` serves stay in NumPy,
and in float64, when they are given NumPy arrays.
"""

import math
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common.arrays import Array, Bool, Float


def library(*arrays: Array | float | int) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array, else NumPy."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def wrap(angle: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The same angle in [-pi, pi)."""
    return angle - 2 * math.pi * library(angle).floor(angle / (2 * math.pi) + 0.5)


def direction(heading: Float[Array, "*shape"]) -> Float[Array, "*shape 2"]:
    xp = library(heading)
    return xp.stack([xp.cos(heading), xp.sin(heading)], axis=-1)


def norm(vector: Float[Array, "*shape 2"]) -> Float[Array, "*shape"]:
    return library(vector).sqrt(vector[..., 0] ** 2 + vector[..., 1] ** 2)


def rotate(vector: Float[Array, "... 2"], angle: Float[Array, "..."]) -> Float[Array, "... 2"]:
    xp = library(vector, angle)
    cos, sin, x, y = xp.cos(angle), xp.sin(angle), vector[..., 0], vector[..., 1]
    return xp.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def point_to_local(point: Float[Array, "... 2"], frame: Float[Array, "... 3"]) -> Float[Array, "... 2"]:
    return rotate(point - frame[..., :2], -frame[..., 2])


def to_local(pose: Float[Array, "... 3"], frame: Float[Array, "... 3"]) -> Float[Array, "... 3"]:
    """`pose` as seen from `frame`."""
    parts = [point_to_local(pose[..., :2], frame), wrap(pose[..., 2:] - frame[..., 2:])]
    return library(pose, frame).concatenate(parts, axis=-1)


def to_world(pose: Float[Array, "... 3"], frame: Float[Array, "... 3"]) -> Float[Array, "... 3"]:
    """The inverse of `to_local`."""
    parts = [rotate(pose[..., :2], frame[..., 2]) + frame[..., :2], wrap(pose[..., 2:] + frame[..., 2:])]
    return library(pose, frame).concatenate(parts, axis=-1)


def advance(pose: Float[Array, "... 3"], distance: Float[Array, "..."] | float) -> Float[Array, "... 3"]:
    """`pose` moved along its own heading."""
    xp = library(pose, distance)
    x, y, heading = pose[..., 0], pose[..., 1], pose[..., 2]
    return xp.stack(xp.broadcast_arrays(x + distance * xp.cos(heading), y + distance * xp.sin(heading), heading), -1)


class Box(NamedTuple):
    """Oriented rectangles about their centres. The fields broadcast against each other."""

    x: Float[Array, "..."]
    y: Float[Array, "..."]
    cos: Float[Array, "..."]
    sin: Float[Array, "..."]
    half_length: Float[Array, "..."]
    half_width: Float[Array, "..."]

    def pick(self, *index: Any) -> "Box":
        """Every field indexed alike."""
        return Box(*(field[index] for field in self))

    def shifted(self, dx: Float[Array, "..."], dy: Float[Array, "..."]) -> "Box":
        return self._replace(x=self.x + dx, y=self.y + dy)


def box(centre: Float[Array, "... 3"], size: Float[Array, "... _"]) -> Box:
    """Boxes from centre poses and sizes that start with (length, width)."""
    xp, heading = library(centre, size), centre[..., 2]
    return Box(centre[..., 0], centre[..., 1], xp.cos(heading), xp.sin(heading), size[..., 0] / 2, size[..., 1] / 2)


def corners(boxes: Box) -> Float[Array, "... 4 2"]:
    """Front left, rear left, rear right, front right."""
    xp = library(*boxes)
    x, y, cos, sin, half_length, half_width = (field[..., None] for field in boxes)
    along, across = half_length * np.float32([1, -1, -1, 1]), half_width * np.float32([1, 1, -1, -1])
    return xp.stack([x + cos * along - sin * across, y + sin * along + cos * across], axis=-1)


def overlap(a: Box, b: Box) -> Bool[Array, "..."]:
    """Whether two boxes share a point, by the separating-axis test. Touching counts."""
    dx, dy = b.x - a.x, b.y - a.y
    cos, sin = abs(a.cos * b.cos + a.sin * b.sin), abs(a.cos * b.sin - a.sin * b.cos)

    def within(own: Box, other: Box) -> Array:
        along = abs(dx * own.cos + dy * own.sin) <= own.half_length + other.half_length * cos + other.half_width * sin
        across = abs(dy * own.cos - dx * own.sin) <= own.half_width + other.half_length * sin + other.half_width * cos
        return along & across

    return within(a, b) & within(b, a)


def time_to_overlap(a: Box, b: Box, velocity: Float[Array, "... 2"]) -> Float[Array, "..."]:
    """When `b`, at this velocity relative to `a`, first meets it: 0 if they overlap, and infinity if they never do."""
    dx, dy, first, last = b.x - a.x, b.y - a.y, jnp.zeros(()), jnp.array(jnp.inf)
    cos, sin = abs(a.cos * b.cos + a.sin * b.sin), abs(a.cos * b.sin - a.sin * b.cos)
    for own, other in (a, b), (b, a):
        along = own.cos, own.sin, own.half_length + other.half_length * cos + other.half_width * sin
        across = -own.sin, own.cos, own.half_width + other.half_length * sin + other.half_width * cos
        for x, y, reach in along, across:
            offset, rate = dx * x + dy * y, velocity[..., 0] * x + velocity[..., 1] * y
            toward, pace = jnp.where(rate < 0, offset, -offset), 1 / jnp.maximum(abs(rate), 1e-9)
            first, last = jnp.maximum(first, (toward - reach) * pace), jnp.minimum(last, (toward + reach) * pace)
    return jnp.where((first <= last) & (first < 1e4), first, jnp.inf)


def project_on_segments(
    point: Float[Array, "... 2"], segment: Float[Array, "... 2 2"]
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """The fraction along each segment of its point nearest to `point`, and the squared distance to that point."""
    xp = library(point, segment)
    ex, ey = segment[..., 1, 0] - segment[..., 0, 0], segment[..., 1, 1] - segment[..., 0, 1]
    dx, dy = point[..., 0] - segment[..., 0, 0], point[..., 1] - segment[..., 0, 1]
    fraction = xp.clip((dx * ex + dy * ey) * (1 / xp.maximum(ex * ex + ey * ey, 1e-12)), 0.0, 1.0)
    return fraction, (dx - fraction * ex) ** 2 + (dy - fraction * ey) ** 2


def segment_poses(segment: Float[Array, "*shape 2 2"]) -> tuple[Float[Array, "*shape 3"], Float[Array, "*shape"]]:
    """Each segment as a start pose and a length."""
    xp, vector = library(segment), segment[..., 1, :] - segment[..., 0, :]
    heading = xp.arctan2(vector[..., 1:], vector[..., :1])
    return xp.concatenate([segment[..., 0, :], heading], axis=-1), norm(vector)


def unwrap(heading: Float[Array, "*shape time"]) -> Float[Array, "*shape time"]:
    """Headings without jumps along the last axis. Only whole turns are added, so no rounding error builds up."""
    xp = library(heading)
    turns = xp.floor(xp.diff(heading, axis=-1, prepend=heading[..., :1]) / (2 * math.pi) + 0.5)
    return heading - 2 * math.pi * xp.cumsum(turns, axis=-1)


def poses_along(points: Float[Array, "point 2"], least: float) -> Float[Array, "point 3"]:
    """A drive from the origin, with headings by central differences. They hold where it gains under `least` metres."""
    path = jnp.concatenate([jnp.zeros((1, 2)), points])
    path = jnp.concatenate([path, 2 * path[-1:] - path[-2:-1]])

    def turn(heading: Array, step: Array) -> tuple[Array, Array]:
        heading = jnp.where((step * direction(heading)).sum() >= least, jnp.arctan2(step[1], step[0]), heading)
        return heading, heading

    return jnp.column_stack([points, jax.lax.scan(turn, jnp.zeros(()), (path[2:] - path[:-2]) / 2, unroll=True)[1]])


def between(pose: Float[Array, "*shape time 3"], substeps: int) -> Float[Array, "*shape step substep 3"]:
    """Poses through each step from one pose to the next, ending at the later."""
    change = jnp.diff(pose, axis=-2)
    change = change.at[..., 2].set(wrap(change[..., 2]))
    return pose[..., :-1, None, :] + change[..., None, :] * (jnp.arange(1, substeps + 1) / substeps)[:, None]


def segment_box(segment: Float[Array, "*shape 2 2"], half_width: Float[Array, "..."] | float = 0.0) -> Box:
    """Segments widened to boxes with flat ends. One without length points along +x."""
    xp, start, end = library(segment), segment[..., 0, :], segment[..., 1, :]
    length, middle = norm(end - start), (start + end) / 2
    cos, sin = ((end[..., axis] - start[..., axis]) / xp.maximum(length, 1e-12) for axis in range(2))
    return Box(middle[..., 0], middle[..., 1], xp.where(length > 0, cos, 1.0), sin, length / 2, 0 * length + half_width)


def squared_distance_to_box(x: Float[Array, "..."], y: Float[Array, "..."], boxes: Box) -> Float[Array, "..."]:
    """Zero for a point inside."""
    xp, dx, dy = library(x, *boxes), x - boxes.x, y - boxes.y
    along = xp.maximum(abs(dx * boxes.cos + dy * boxes.sin) - boxes.half_length, 0.0)
    across = xp.maximum(abs(dy * boxes.cos - dx * boxes.sin) - boxes.half_width, 0.0)
    return along**2 + across**2


def gap(a: Box, b: Box) -> Float[Array, "..."]:
    """The least distance between two boxes."""
    xp, least = library(*a, *b), math.inf
    for own, other in (a, b), (b, a):
        for along in own.half_length, -own.half_length:
            for across in own.half_width, -own.half_width:
                x, y = own.x + own.cos * along - own.sin * across, own.y + own.sin * along + own.cos * across
                least = xp.minimum(least, squared_distance_to_box(x, y, other))
    return xp.where(overlap(a, b), 0.0, xp.sqrt(least))


def separation(a: Box, b: Box) -> Float[Array, "..."]:
    """The widest gap between two boxes along one of their axes: at most their distance, and not positive on overlap."""
    xp, dx, dy = library(*a, *b), b.x - a.x, b.y - a.y
    cos, sin = abs(a.cos * b.cos + a.sin * b.sin), abs(a.cos * b.sin - a.sin * b.cos)

    def apart(own: Box, other: Box) -> Array:
        along = abs(dx * own.cos + dy * own.sin) - own.half_length - other.half_length * cos - other.half_width * sin
        across = abs(dy * own.cos - dx * own.sin) - own.half_width - other.half_length * sin - other.half_width * cos
        return xp.maximum(along, across)

    return xp.maximum(apart(a, b), apart(b, a))
