"""Filling polygons on the ground into images, by scanline, with the exact area that they cover of each pixel.

Each edge adds its signed height to everything on its right, in the rows that it crosses. The work follows the number
of such crossings, not the padded size of the map.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import polygons
from common.arrays import Array, Bool, Float, Int
from common.roadmap import Shapes
from common.sim import pinhole

_ONE = 2**16  # coverage is summed in integers, so the order of the sum cannot change an image
_CROSSINGS_PER_ROW = 4  # in one turn of the loop
_NARROWEST = 0.01  # pixels


class Edges(NamedTuple):
    """Closed rings. A weight is the opacity of what lies on the edge's left, less that on its right."""

    segments: Float[Array, "edge 2 2"]
    weight: Float[Array, "edge"]


class _Strokes(NamedTuple):
    """The parts of edges that are in an image, from the top down."""

    top: Array
    bottom: Array
    u: Array  # at the top
    slope: Array
    weight: Array


def outlines(shapes: Shapes, wanted: Bool[Array, "shape"]) -> Edges:
    """The wanted polygons. They may run either way round, with their holes running the other way."""
    segments = jnp.asarray(shapes.segments)
    if not len(segments):
        return Edges(segments, jnp.zeros(0))
    owner = polygons.owners(shapes)
    (ax, ay), (bx, by) = jnp.moveaxis(segments, 0, -1)
    area = jax.ops.segment_sum((ax - bx) * (ay + by), owner, len(wanted), indices_are_sorted=True)
    return Edges(segments, jnp.append(jnp.sign(area) * wanted, 0.0)[owner])


def join(*parts: Edges) -> Edges:
    return jax.tree.map(lambda *fields: jnp.concatenate(fields), *parts)


def spread(ends: Int[Array, "item"], slots: Int[Array, "slot"]) -> tuple[Int[Array, "slot"], Int[Array, "slot"]]:
    """For items that take consecutive runs of slots up to `ends`: each slot's item, and how many slots it has left.

    Slots past the last run have a negative number left.
    """
    item = jnp.minimum(jnp.searchsorted(ends, slots, side="right", method="scan_unrolled"), len(ends) - 1)
    return item, ends[item] - 1 - slots


def fill(
    layers: Sequence[Edges], homographies: Float[Array, "image 3 3"], shape: tuple[int, int]
) -> Float[Array, "image layer height width"]:
    """The share of each pixel that each layer covers. A homography takes (x, y, 1) to (u, v, 1) times depth."""
    height, width = shape
    edges, sizes = join(*layers), [len(layer.weight) for layer in layers]
    full = (len(homographies), len(layers), height, width)
    if not sum(sizes):
        return jnp.zeros(full)
    strokes, border = jax.vmap(lambda homography: _clip(edges, homography, shape))(homographies)
    parts = zip(*(jnp.split(field, np.cumsum(sizes)[:-1], axis=1) for field in border), strict=True)
    left = jnp.stack([_rows_between(*part, height) for part in parts], axis=1)
    plane = np.arange(len(homographies))[:, None] * len(layers) + np.repeat(np.arange(len(layers)), sizes)
    chunk = _CROSSINGS_PER_ROW * len(homographies) * height
    inside = _scan(jax.tree.map(jnp.ravel, strokes), plane.ravel() * height, (left.size, width), chunk)
    return jnp.clip(inside.reshape(full) / _ONE + left[..., None], 0.0, 1.0)


def _clip(edges: Edges, homography: Array, shape: tuple[int, int]) -> tuple[_Strokes, tuple[Array, Array, Array]]:
    """Edges cut to the image, and what they add to its left border: a weight, from one v to another."""
    height, width = shape
    start, end = (
        [row[0] * x + row[1] * y + row[2] for row in homography] for x, y in edges.segments.transpose(1, 2, 0)
    )
    weight = edges.weight * jnp.sign(pinhole.determinant(homography))

    def at(fraction: Array) -> list[Array]:
        return [a + fraction * (b - a) for a, b in zip(start, end, strict=True)]

    first, last = jnp.zeros_like(weight), jnp.ones_like(weight)
    for a, b in zip(*((u, width * w - u, v, height * w - v) for u, v, w in (start, end)), strict=True):
        cut = a / jnp.where(a == b, 1.0, a - b)
        first = jnp.maximum(first, jnp.where(a < 0, jnp.where(b < 0, 1.0, cut), 0.0))
        last = jnp.minimum(last, jnp.where((b < 0) & (a >= 0), cut, 1.0))
    (u0, v0), (u1, v1) = (
        (jnp.clip(u / jnp.maximum(w, 1e-9), 0, width), jnp.clip(v / jnp.maximum(w, 1e-9), 0, height))
        for u, v, w in (at(first), at(last))
    )
    down, seen = v1 > v0, (first < last) & (v0 != v1)
    slope = (u1 - u0) / jnp.where(seen, v1 - v0, 1.0)
    signed = jnp.where(seen, jnp.where(down, -weight, weight), 0.0)
    strokes = _Strokes(jnp.minimum(v0, v1), jnp.maximum(v0, v1), jnp.where(down, u0, u1), slope, signed)

    entering = (start[0] < 0).astype(np.float32) - (end[0] < 0)
    _, v, w = at(start[0] / jnp.where(entering != 0, start[0] - end[0], 1.0))
    top, bottom = _ground_on_border(homography, height)
    level = jnp.clip(v / jnp.where(w == 0, 1e-9, w), top, bottom)
    return strokes, (entering * weight, jnp.where(w >= 0, level, top), jnp.where(w >= 0, bottom, level))


def _ground_on_border(homography: Array, height: int) -> tuple[Array, Array]:
    """The range of v in which the image's left border shows the ground."""
    _, b, c = jnp.cross(homography[:, 0], homography[:, 1]) * jnp.sign(pinhole.determinant(homography))
    horizon = jnp.clip(-c / jnp.where(b == 0, 1e-20, b), 0, height)
    return jnp.where(b >= 0, horizon, 0.0), jnp.where(b >= 0, height, horizon)


def _rows_between(weight: Array, top: Array, bottom: Array, height: int) -> Float[Array, "image height"]:
    rows = np.arange(height, dtype=np.float32)[:, None]
    share = jnp.clip(bottom[:, None] - rows, 0.0, 1.0) - jnp.clip(top[:, None] - rows, 0.0, 1.0)
    return (weight[:, None] * share).sum(axis=-1)


def _scan(strokes: _Strokes, origin: np.ndarray, shape: tuple[int, int], chunk: int) -> Int[Array, "row width"]:
    """Adds up strokes, `chunk` crossings at a time. Each stroke's image starts at the row `origin` of the result."""
    count = jnp.where(strokes.weight != 0, jnp.ceil(strokes.bottom) - jnp.floor(strokes.top), 0).astype(np.int32)
    ends, table = count.cumsum(), jnp.stack(strokes, axis=-1)

    def turn(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        stroke, left = spread(ends, carry[0] + np.arange(chunk))
        top, bottom, u, slope, weight = table[stroke].T
        row = jnp.floor(top) + jnp.maximum(left, 0)
        upper, lower = jnp.maximum(top, row), jnp.minimum(bottom, row + 1)
        span = jnp.maximum(abs(slope) * (lower - upper), _NARROWEST)
        first = u + slope * ((upper + lower) / 2 - top) - span / 2
        amount = jnp.where(left >= 0, _ONE * weight * (lower - upper) / span, 0.0)
        past = jnp.minimum(jnp.arange(1.0, shape[1] + 1) - first[:, None], span[:, None] + 1)
        added = jnp.round(amount[:, None] * (_ramp(past) - _ramp(past - span[:, None]))).astype(np.int32)
        return carry[0] + chunk, carry[1].at[jnp.asarray(origin)[stroke] + row.astype(np.int32)].add(added, mode="drop")

    return jax.lax.while_loop(lambda carry: carry[0] < ends[-1], turn, (jnp.int32(0), jnp.zeros(shape, np.int32)))[1]


def _ramp(x: Array) -> Array:
    """The integral of clip(x, 0, 1)."""
    inner = jnp.clip(x, 0.0, 1.0)
    return inner * (x - inner / 2)
