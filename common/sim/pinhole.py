"""The pinhole camera. Its axes are right, down, forward, and the pixel in row i and column j is [j, j+1) x [i, i+1).

A line in an image is a triple (a, b, c), whose inside is where a u + b v + c is positive.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Float


class Pinhole(NamedTuple):
    """A camera placed in the scene."""

    position: Float[Array, "3"]
    to_pixels: Float[Array, "3 3"]  # from an offset from `position` to (u, v, 1) times depth
    to_rays: Float[Array, "3 3"]  # the inverse

    @property
    def ground_to_pixels(self) -> Float[Array, "3 3"]:
        """The homography from (x, y, 1) on the ground."""
        return jnp.column_stack([self.to_pixels[:, :2], -apply(self.to_pixels, self.position)])


def apply(matrix: Float[Array, "... _ 3"], vector: Float[Array, "... 3"]) -> Float[Array, "... _"]:
    """Matrices times vectors, at full precision on every backend."""
    return (matrix * vector[..., None, :]).sum(axis=-1)


def project(
    points: Float[Array, "... 3"], intrinsics: Float[Array, "... 3 3"], camera_to_ego: Float[Array, "... 4 4"]
) -> tuple[Float[Array, "... 2"], Float[Array, "..."]]:
    """The pixel (u rightwards, v downwards) and the depth of points in the ego's frame. Leading axes broadcast.

    A pixel is finite, but means nothing, where the depth is not positive.
    """
    local = apply(camera_to_ego[..., :3, :3].swapaxes(-1, -2), points - camera_to_ego[..., :3, 3])
    depth = local[..., 2]
    return apply(intrinsics, local)[..., :2] / geometry.library(local).maximum(depth, 1e-6)[..., None], depth


def place(intrinsics: Float[Array, "3 3"], camera_to_ego: Float[Array, "4 4"], ego: Float[Array, "3"]) -> Pinhole:
    """The camera of an ego at this pose."""
    columns = jnp.asarray(camera_to_ego)[:3].T
    columns = jnp.column_stack([geometry.rotate(columns[:, :2], ego[2]), columns[:, 2]])
    to_pixels = apply(intrinsics, columns[:3].T).T
    adjugate = jnp.cross(jnp.roll(to_pixels, -1, axis=0), jnp.roll(to_pixels, -2, axis=0)).T
    return Pinhole(columns[3].at[:2].add(ego[:2]), to_pixels, adjugate / determinant(to_pixels))


def determinant(matrix: Float[Array, "3 3"]) -> Float[Array, ""]:
    return (matrix[0] * jnp.cross(matrix[1], matrix[2])).sum()


def in_pixels(lines: Float[Array, "*shape 3"]) -> Float[Array, "*shape 3"]:
    """The same lines, scaled to give distances in pixels."""
    return lines / jnp.maximum(geometry.norm(lines[..., :2]), 1e-6 * abs(lines[..., 2]) + 1e-20)[..., None]


def distances(line: Float[Array, "3"], shape: tuple[int, int]) -> Float[Array, "height width"]:
    """How far the centre of each pixel is inside a line that is `in_pixels`."""
    v, u = (jnp.arange(count, dtype=np.float32) + 0.5 for count in shape)
    return line[0] * u + (line[1] * v[:, None] + line[2])


def covered(distance: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The share of a pixel that is inside a line, from the distance of its centre."""
    return jnp.clip(distance + 0.5, 0.0, 1.0)
