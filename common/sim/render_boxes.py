"""Painting upright boxes over an image, the furthest first, with soft edges.

A ray hits a box if it does so as seen along each of the box's three axes. Each of those tests is a wedge between two
lines in the image, so no corner is projected, and a box may reach behind the camera.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.sim import pinhole
from common.sim.render_solids import Solids

REAR, TOP, SIDE, FRONT = 1.0, 0.85, 0.7, 0.5  # the brightness of each face
_SIGNAL_PRIORITY = 4.0  # signals compete for a place as if they were this many times nearer
_EVERYWHERE = np.float32([0, 0, 1])


def limit(shape: tuple[int, int]) -> int:
    """How many boxes an image of this size can show."""
    return min(max(max(shape) // 4, 16), 64)


def draw(
    image: Float[Array, "3 height width"], solids: Solids, camera: pinhole.Pinhole
) -> Float[Array, "3 height width"]:
    shape = image.shape[1], image.shape[2]
    if not len(solids.valid):
        return image
    solids = _nearest(solids, camera, shape)
    lines, shades = jax.vmap(_faces, (0, None))(solids, camera)
    order = _back_to_front(solids, camera.position[:2])

    def paint(image: Array, box: tuple[Array, ...]) -> tuple[Array, None]:
        lines, shades, colour, valid = box
        left, right, *rim, end, top_x, top_y = (pinhole.distances(line, shape) for line in lines)
        across = jnp.maximum(pinhole.covered(left) + pinhole.covered(right) - 1, 0.0)
        share = valid * across * pinhole.covered(jnp.minimum(jnp.minimum(*rim[:2]), jnp.minimum(*rim[2:])))
        shade = shades[1] + pinhole.covered(end) * (shades[0] - shades[1])
        shade += pinhole.covered(jnp.minimum(top_x, top_y)) * (shades[2] - shade)
        return image + share * (shade * colour[:, None, None] - image), None

    return jax.lax.scan(paint, image, tuple(field[order] for field in (lines, shades, solids.colour, solids.valid)))[0]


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
    ray = *geometry.rotate(camera.to_rays[:2].T, -solid.pose[2]).T, camera.to_rays[2]
    side = jnp.sign(eye) * (abs(eye) > half)

    def through(a: int, b: int, sign_a: Array, sign_b: Array) -> Array:
        """The rays that pass anticlockwise of a corner, in the plane of the axes a and b."""
        return (sign_a * half[a] - eye[a]) * ray[b] - (sign_b * half[b] - eye[b]) * ray[a]

    def wedge(a: int, b: int) -> list[Array]:
        lines = (
            -turn
            * through(a, b, jnp.where(side[b], turn * side[b], side[a]), jnp.where(side[a], -turn * side[a], side[b]))
            for turn in (1.0, -1.0)
        )
        return [jnp.where((side[a] != 0) | (side[b] != 0), line, _EVERYWHERE) for line in lines]

    def rather(a: int, b: int) -> Array:
        """The rays that would enter by a face across the axis a, rather than by one across b."""
        line = jnp.where(side[b], side[a] * side[b] * through(a, b, side[a], side[b]), _EVERYWHERE)
        return jnp.where(side[a], line, -_EVERYWHERE)

    lines = jnp.stack([*wedge(0, 1), *wedge(0, 2), *wedge(1, 2), rather(0, 1), rather(2, 0), rather(2, 1)])
    shades = jnp.array([jnp.where(side[0] > 0, FRONT, REAR), SIDE, TOP])
    return pinhole.in_pixels(lines), jnp.where(solid.is_signal, 1.0, shades)


def _back_to_front(solids: Solids, eye: Float[Array, "2"]) -> Int[Array, "solid"]:
    """An order in which each box comes after all that it hides. No single distance gives that beside a long truck."""
    hides = _hides(solids, eye).astype(np.float32)
    for _ in range(math.ceil(math.log2(len(hides)))):
        hides = jnp.minimum(hides + jnp.matmul(hides, hides, precision="highest"), 1.0)
    return jnp.argsort(hides.sum(axis=1))


def _hides(solids: Solids, eye: Float[Array, "2"]) -> Bool[Array, "solid solid"]:
    """Whether one footprint is in front of another, along a bearing that they share."""
    offset, heading = solids.pose[:, :2] - eye, solids.pose[:, 2]
    corners = geometry.corners(geometry.box(solids.pose, solids.size)) - eye
    bearing = jnp.arctan2(offset[:, 1], offset[:, 0])
    angles = geometry.wrap(jnp.arctan2(corners[..., 1], corners[..., 0]) - bearing[:, None])
    low, high, apart = angles.min(axis=1), angles.max(axis=1), geometry.wrap(bearing - bearing[:, None])
    low, high = jnp.maximum(low[:, None], apart + low), jnp.minimum(high[:, None], apart + high)
    ray = geometry.direction((bearing - heading)[:, None] + (low + high) / 2)
    ray = jnp.where(abs(ray) < 1e-9, 1e-9, ray)
    entry = (geometry.rotate(offset, -heading)[:, None] / ray - solids.size[:, None, :2] / 2 / abs(ray)).max(axis=-1)
    return (low < high) & (entry < entry.T) & solids.valid & solids.valid[:, None]
