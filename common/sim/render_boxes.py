"""Painting upright boxes over an image, the furthest first, with soft edges.

A ray hits a box if it does so as seen along each of the box's three axes. Each of those tests is a wedge between two
lines in the image, so no corner is projected, and a box may reach behind the camera.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.sim import canvas, pinhole
from common.sim.render_solids import Solids

REAR, TOP, SIDE, FRONT = 1.0, 0.85, 0.7, 0.5  # the brightness of each face
_SIGNAL_PRIORITY = 4.0  # signals compete for a place as if they were this many times nearer
_EVERYWHERE = np.float32([0, 0, 1])
# Each line passes through a corner of the box's rectangle in the plane of two of its axes. Turns of 1 and -1 pick the
# corners that bound the wedge. A turn of 0 picks the nearest: inside that line, the first axis's face hides the other.
_LINES = np.array([(a, b, turn) for a, b in ((0, 1), (0, 2), (1, 2)) for turn in (1, -1)])
_LINES = np.vstack([_LINES, (0, 1, 0), (2, 0, 0), (2, 1, 0)])


def limit(shape: tuple[int, int]) -> int:
    """How many boxes an image of this size can show."""
    return min(max(max(shape) // 4, 16), 64)


def draw(image: Int[Array, "height width"], solids: Solids, camera: pinhole.Pinhole) -> Int[Array, "height width"]:
    shape = image.shape[0], image.shape[1]
    if not len(solids.valid):
        return image
    solids = _nearest(solids, camera, shape)
    lines, shades = jax.vmap(_faces, (0, None))(solids, camera)
    order = _back_to_front(solids, camera.position[:2])
    steep = abs((lines[:, 2:6, :2] * lines[:, :1, :2]).sum(axis=-1)) > math.sqrt(0.5)
    boxes = tuple(field[order] for field in (lines, steep, shades, solids.colour, solids.valid))
    return jax.lax.scan(lambda image, box: (_paint(image, *box), None), image, boxes)[0]


def _paint(image: Array, lines: Array, steep: Array, shades: Array, colour: Array, valid: Array) -> Array:
    """The shares of a pixel inside two lines multiply if the lines cross, but not if they run alike."""
    by_end, by_side, *rim, end, top_x, top_y = (pinhole.distances(line, image.shape) for line in lines)
    crossing, alike = (
        pinhole.covered(functools.reduce(jnp.minimum, map(jnp.where, chosen, rim, [1.0] * 4, strict=True)))
        for chosen in (~steep, steep)
    )
    across = jnp.maximum(pinhole.covered(by_end) + pinhole.covered(by_side) - 1, 0.0)
    of_end = (pinhole.covered(by_end) + pinhole.covered(end) - 1) / jnp.maximum(across, 1e-3)
    shade = shades[1] + jnp.clip(of_end, 0.0, 1.0) * (shades[0] - shades[1])
    shade += pinhole.covered(jnp.minimum(top_x, top_y)) * (shades[2] - shade)
    return canvas.paint(image, [shade * channel for channel in colour], valid * jnp.minimum(across, alike) * crossing)


def _eye(solids: Solids, position: Array) -> Array:
    """The camera's position from the middle of each box, along its axes."""
    up = position[2] - solids.base - solids.size[..., 2] / 2
    return jnp.concatenate([geometry.point_to_local(position[:2], solids.pose), up[..., None]], axis=-1)


def _nearest(solids: Solids, camera: pinhole.Pinhole, shape: tuple[int, int]) -> Solids:
    """The nearest boxes that reach into the camera's frustum, and do not hold the camera."""
    u, v, w = camera.to_pixels
    normal = jnp.stack([u, shape[1] * w - u, v, shape[0] * w - v, w])[:, None]
    eye, half = _eye(solids, camera.position), solids.size / 2
    local = geometry.rotate(normal[..., :2], -solids.pose[:, 2])
    parts = local[..., 0], local[..., 1], normal[..., 2]
    reach = sum(abs(part) * half[:, axis] - part * eye[:, axis] for axis, part in enumerate(parts))
    outside = jnp.maximum(abs(eye) - half, 0.0)
    seen = solids.valid & jnp.all(reach > 0, axis=0) & outside.any(axis=-1) & (half > 0).all(axis=-1)
    distance = geometry.norm(outside[:, :2]) / jnp.where(solids.is_signal, _SIGNAL_PRIORITY, 1.0)
    chosen = jax.lax.top_k(jnp.where(seen, -distance, -jnp.inf), min(limit(shape), len(seen)))[1]
    return jax.tree.map(lambda field: field[chosen], solids._replace(valid=seen))


def _faces(solid: Solids, camera: pinhole.Pinhole) -> tuple[Float[Array, "9 3"], Float[Array, "3"]]:
    """Six lines around a box and three between its faces; and the brightness of its end, side and top."""
    eye, half = _eye(solid, camera.position), solid.size / 2
    ray = jnp.vstack([geometry.rotate(camera.to_rays[:2].T, -solid.pose[2]).T, camera.to_rays[2]])
    side = jnp.sign(eye) * (abs(eye) > half)
    a, b, turn = _LINES.T
    turn = jnp.where(side[0] * side[1] < 0, -turn, turn)  # the first line is the one beside the end face
    side_a, side_b, between = side[a], side[b], turn == 0
    corner_a = jnp.where(turn * side_b, turn * side_b, side_a) * half[a] - eye[a]
    corner_b = jnp.where(turn * side_a, -turn * side_a, side_b) * half[b] - eye[b]
    anticlockwise = corner_a[:, None] * ray[b] - corner_b[:, None] * ray[a]
    sign = jnp.where(between, side_a * side_b, -turn * (side_a + 2 * side_b != 0))
    otherwise = jnp.where(between & (side_a == 0), -1.0, 1.0)
    lines = jnp.where(sign[:, None], sign[:, None] * anticlockwise, otherwise[:, None] * _EVERYWHERE)
    shades = jnp.array([jnp.where(side[0] > 0, FRONT, REAR), SIDE, TOP])
    return pinhole.in_pixels(lines), jnp.where(solid.is_signal, 1.0, shades)


def _back_to_front(solids: Solids, eye: Float[Array, "2"]) -> Int[Array, "solid"]:
    """An order in which each box comes after all that it hides. No single distance gives that beside a long truck."""

    def through_another(_: Array, hides: Array) -> Array:
        return jnp.minimum(hides + jnp.matmul(hides, hides, precision="highest"), 1.0)

    hides = _hides(solids, eye).astype(np.float32)
    return jnp.argsort(jax.lax.fori_loop(0, math.ceil(math.log2(len(hides))), through_another, hides).sum(axis=1))


def _hides(solids: Solids, eye: Float[Array, "2"]) -> Bool[Array, "solid solid"]:
    """Whether one footprint is in front of another, along a bearing that they share."""
    offset, heading = solids.pose[:, :2] - eye, solids.pose[:, 2]
    corners = geometry.corners(geometry.box(solids.pose, solids.size)) - eye
    bearing = jnp.arctan2(offset[:, 1], offset[:, 0])
    angles = geometry.wrap(jnp.arctan2(corners[..., 1], corners[..., 0]) - bearing[:, None])
    low, high, apart = angles.min(axis=1), angles.max(axis=1), geometry.wrap(bearing - bearing[:, None])
    low, high = jnp.maximum(low[:, None], apart + low), jnp.minimum(high[:, None], apart + high)
    angle, local = (bearing - heading)[:, None] + (low + high) / 2, geometry.rotate(offset, -heading)
    along, across = (
        (local[:, axis, None] * jnp.sign(ray) - solids.size[:, axis, None] / 2) / jnp.maximum(abs(ray), 1e-9)
        for axis, ray in enumerate((jnp.cos(angle), jnp.sin(angle)))
    )
    entry = jnp.maximum(along, across)
    return (low < high) & (entry < entry.T) & solids.valid & solids.valid[:, None]
