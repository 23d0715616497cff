"""Filling polygons on the ground into images, by scanline, with the exact area that they cover of each pixel.

Each edge adds its signed height to everything on its right, in the rows that it crosses. The work follows the number
of such crossings, not the padded size of the map.
"""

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

    start: Float[Array, "2 edge"]
    end: Float[Array, "2 edge"]
    weight: Float[Array, "edge"]
    layer: Int[Array, "edge"]


def outlines(shapes: Shapes, wanted: Bool[Array, "shape"], layer: int) -> Edges:
    """The wanted polygons. They may run either way round, with their holes running the other way."""
    start, end = jnp.moveaxis(shapes.segments, 0, -1)
    owner = polygons.owners(shapes)
    area = jnp.zeros(len(wanted) + 1).at[owner].add((start[0] - end[0]) * (start[1] + end[1]))
    return Edges(start, end, (jnp.sign(area) * jnp.append(wanted, False))[owner], jnp.full(len(owner), layer))


def join(*parts: Edges) -> Edges:
    return jax.tree.map(lambda *fields: jnp.concatenate(fields, axis=-1), *parts)


def spread(ends: Int[Array, "item"], slots: Int[Array, "slot"]) -> tuple[Int[Array, "slot"], Int[Array, "slot"]]:
    """For items that take consecutive runs of slots up to `ends`: each slot's item, and how many slots it has left.

    Slots past the last run have a negative number left.
    """
    item = jnp.minimum(jnp.searchsorted(ends, slots, side="right"), len(ends) - 1)
    return item, ends[item] - 1 - slots


def fill(
    edges: Edges, layers: int, homographies: Float[Array, "image 3 3"], shape: tuple[int, int]
) -> Float[Array, "image layer height width"]:
    """The share of each pixel that each layer covers. A homography takes (x, y, 1) to (u, v, 1) times depth."""
    (height, width), images, count = shape, len(homographies), len(edges.weight)
    if not count:
        return jnp.zeros((images, layers, *shape))
    edges, homographies = jax.lax.optimization_barrier((edges, homographies))  # else XLA redoes them for each image
    strokes, borders = jax.tree.map(jnp.ravel, jax.vmap(lambda each: _clip(edges, each, shape))(homographies))
    rows = jnp.where(strokes.weight != 0, jnp.ceil(strokes.bottom) - jnp.floor(strokes.top), 0).astype(np.int32)
    ends = jnp.maximum(rows, (borders.weight != 0) & (borders.top < borders.bottom)).cumsum()
    chunk = _CROSSINGS_PER_ROW * images * height

    def turn(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        done, inside, on_border = carry
        index, left = spread(ends, done + np.arange(chunk))
        stroke, border = jax.tree.map(lambda field: field[index], (strokes, borders))
        plane = index // count * layers + edges.layer[index % count]
        row = jnp.minimum(stroke.top.astype(np.int32) + jnp.maximum(left, 0), height - 1)
        inside = inside.at[plane * height + row].add(_right_of(stroke, row, left >= 0, width))
        return done + chunk, inside, on_border.at[plane].add(_rows_of(border, left == 0, height))

    planes = images * layers
    start = jnp.int32(0), jnp.zeros((planes * height, width), np.int32), jnp.zeros((planes, height), np.int32)
    _, inside, on_border = jax.lax.while_loop(lambda carry: carry[0] < ends[-1], turn, start)
    return jnp.clip((inside + on_border.reshape(-1, 1)) / _ONE, 0.0, 1.0).reshape(images, layers, *shape)


class _Strokes(NamedTuple):
    """The parts of edges that are in an image, from the top down."""

    top: Array
    bottom: Array
    u: Array  # at the top
    slope: Array
    weight: Array


class _Borders(NamedTuple):
    """What edges that cross an image's left border add to whole rows. It stands for everything further left."""

    top: Array
    bottom: Array
    weight: Array


def _clip(edges: Edges, homography: Array, shape: tuple[int, int]) -> tuple[_Strokes, _Borders]:
    """Edges are cut before the division by depth, so they may reach behind the camera."""
    height, width = shape
    start, end = ([row[0] * x + row[1] * y + row[2] for row in homography] for x, y in (edges.start, edges.end))
    handedness = jnp.sign(pinhole.determinant(homography))
    weight = edges.weight * handedness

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
    slope = (u1 - u0) / jnp.where(v0 == v1, 1.0, v1 - v0)
    signed = jnp.where(seen, jnp.where(down, -weight, weight), 0.0)
    strokes = _Strokes(jnp.minimum(v0, v1), jnp.maximum(v0, v1), jnp.where(down, u0, u1), slope, signed)

    entering = (start[0] < 0).astype(np.float32) - (end[0] < 0)
    _, v, w = at(start[0] / jnp.where(entering != 0, start[0] - end[0], 1.0))
    top, bottom = _ground_on_border(handedness * jnp.cross(homography[:, 0], homography[:, 1]), height)
    level = jnp.clip(v / jnp.where(w == 0, 1e-9, w), top, bottom)
    return strokes, _Borders(jnp.where(w >= 0, level, top), jnp.where(w >= 0, bottom, level), entering * weight)


def _ground_on_border(horizon: Float[Array, "3"], height: int) -> tuple[Array, Array]:
    """The range of v in which the image's left border shows the ground."""
    _, b, c = horizon
    level = jnp.clip(-c / jnp.where(b == 0, 1e-20, b), 0, height)
    return jnp.where(b >= 0, level, 0.0), jnp.where(b >= 0, height, level)


def _rows_of(borders: _Borders, valid: Array, height: int) -> Int[Array, "crossing height"]:
    top, bottom, weight = (field[:, None] for field in borders)
    rows = jnp.arange(height, dtype=np.float32)
    share = jnp.clip(bottom - rows, 0.0, 1.0) - jnp.clip(top - rows, 0.0, 1.0)
    return jnp.round(_ONE * valid[:, None] * weight * share).astype(np.int32)


def _right_of(strokes: _Strokes, row: Array, valid: Array, width: int) -> Int[Array, "crossing width"]:
    """The weighted area of each pixel of a row that lies to the right of a stroke."""
    upper, lower = jnp.maximum(strokes.top, row), jnp.minimum(strokes.bottom, row + 1)
    span = jnp.maximum(abs(strokes.slope) * (lower - upper), _NARROWEST)
    first = strokes.u + strokes.slope * ((upper + lower) / 2 - strokes.top) - span / 2
    amount = jnp.where(valid, _ONE * strokes.weight * (lower - upper) / span, 0.0)
    past = jnp.minimum(jnp.arange(1.0, width + 1) - first[:, None], span[:, None] + 1)
    return jnp.round(amount[:, None] * (_ramp(past) - _ramp(past - span[:, None]))).astype(np.int32)


def _ramp(x: Array) -> Array:
    """The integral of clip(x, 0, 1)."""
    inner = jnp.clip(x, 0.0, 1.0)
    return inner * (x - inner / 2)
