"""Points against `Shapes`: which polygons hold them, how far shapes are, and where they project on polylines."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import UInt32

from common import compact, geometry
from common.arrays import Array, Bool, Float, Int
from common.roadmap import Shapes

_WORD = 32  # shapes whose answers share one integer
_CHUNK = 16  # edges tested in one pass over the points


def pack(chosen: Bool[Array, "shape"]) -> UInt32[Array, "word"]:
    """A set of shapes as bits: shape i is bit i % 32 of word i // 32."""
    words = jnp.pad(chosen, (0, -len(chosen) % _WORD)).reshape(-1, _WORD)
    return (words.astype(jnp.uint32) << np.arange(_WORD, dtype=np.uint32)).sum(axis=1, dtype=jnp.uint32)


def owners(shapes: Shapes) -> Int[Array, "segment"]:
    """`shapes.owner` without a search per segment."""
    return jnp.zeros(len(shapes.segments), jnp.int32).at[shapes.offsets[1:]].add(1, mode="drop").cumsum()


def _crossable(shapes: Shapes, owner: Array, x: Array, y: Array, wanted: Array) -> Bool[Array, "segment"]:
    """The edges that decide for these points.

    A ray from a point towards +y can only cross edges above it and across its x. Polygons wholly above all the points
    are crossed an even number of times, and are left out too.
    """
    (ax, ay), (bx, by) = jnp.moveaxis(shapes.segments, 0, -1)
    across = (jnp.minimum(ax, bx) <= jnp.nanmax(x)) & (jnp.maximum(ax, bx) > jnp.nanmin(x)) & (ax != bx)
    low = across & (jnp.minimum(ay, by) <= jnp.nanmax(y))
    reaches = jnp.zeros(len(wanted), bool).at[owner].max(low, mode="drop") & wanted
    return across & (jnp.maximum(ay, by) >= jnp.nanmin(y)) & jnp.append(reaches, False)[owner]


def membership(
    shapes: Shapes, x: Float[Array, "*points"], y: Float[Array, "*points"], wanted: Bool[Array, "shape"] | None = None
) -> UInt32[Array, "word *points"]:
    """For each point, the set of wanted polygons that hold it, laid out as by `pack`.

    The work follows the number of edges around the points, not the padded size of the map. An edge shared by two
    polygons gives its points to exactly one of them, so rounding opens no cracks between neighbours.
    """
    count = len(shapes.kind)
    bounds = np.minimum(np.arange(0, count + _WORD, _WORD), count)
    if not count or not len(shapes.segments):
        return jnp.zeros((len(bounds) - 1, *x.shape), jnp.uint32)
    owner = owners(shapes)
    chosen = compact.rows(_crossable(shapes, owner, x, y, jnp.ones(count, bool) if wanted is None else wanted))

    def cross(bits: Array, rows: Array, valid: Array) -> Array:
        bit = valid.astype(jnp.uint32) << (owner[rows] % _WORD).astype(jnp.uint32)
        edges = jnp.asarray(shapes.segments)[rows]
        edges = jnp.where(edges[:, :1, :1] < edges[:, 1:, :1], edges, edges[:, ::-1])
        (x0, y0), (x1, y1) = jnp.moveaxis(edges, 0, -1)
        slope = (y1 - y0) / (x1 - x0)
        for i in range(_CHUNK):
            bits ^= jnp.where((x0[i] <= x) & (x < x1[i]) & (y - y0[i] < slope[i] * (x - x0[i])), bit[i], 0)
        return bits

    spans = shapes.offsets[bounds[:-1]], shapes.offsets[bounds[1:]]
    return jax.lax.map(lambda span: compact.fold(cross, jnp.zeros(x.shape, jnp.uint32), chosen, _CHUNK, span), spans)


def only(members: UInt32[Array, "word *points"], chosen: Bool[Array, "shape"]) -> UInt32[Array, "word *points"]:
    """`members` without the shapes that are not chosen."""
    return members & pack(chosen).reshape(-1, *[1] * (members.ndim - 1))


def in_any(members: UInt32[Array, "word *points"], chosen: Bool[Array, "shape"]) -> Bool[Array, "*points"]:
    """Whether any of the chosen shapes is among `members`."""
    return only(members, chosen).any(axis=0)


def contains(shapes: Shapes, points: Float[Array, "*points 2"]) -> Bool[Array, "*points shape"]:
    """Whether each polygon holds each point. Pass many points in one call, rather than through `vmap`."""
    index = np.arange(len(shapes.kind), dtype=np.uint32)
    members = jnp.moveaxis(membership(shapes, points[..., 0], points[..., 1]), 0, -1)
    return members[..., index // _WORD] >> (index % _WORD) & 1 != 0


def nearest_segments(shapes: Shapes, point: Float[Array, "2"]) -> tuple[Int[Array, "shape"], Float[Array, "shape"]]:
    """Each shape's first segment that is nearest to `point`, and its distance."""
    owner, count, rows = owners(shapes), len(shapes.kind), len(shapes.segments)
    squared = geometry.project_on_segments(point, jnp.asarray(shapes.segments))[1]
    least = jax.ops.segment_min(squared, owner, count, indices_are_sorted=True)
    tied = jnp.where(squared <= jnp.append(least, -1.0)[owner] * (1 + 1e-6), jnp.arange(rows), rows)
    return jnp.minimum(jax.ops.segment_min(tied, owner, count, indices_are_sorted=True), rows - 1), jnp.sqrt(least)


def project(
    segments: Float[Array, "segment 2 2"],
    points: Float[Array, "*points 2"],
    valid: Bool[Array, "segment"] | None = None,
) -> tuple[Float[Array, "*points"], Float[Array, "*points"]]:
    """The arc length of each point's nearest point on a polyline, and its distance.

    `valid` picks the polyline's segments, for example those of one shape.
    """
    segments = jnp.asarray(segments)
    valid = jnp.ones(len(segments), bool) if valid is None else valid
    lengths = jnp.where(valid, geometry.norm(segments[:, 1] - segments[:, 0]), 0.0)
    nearest = jnp.where(valid, geometry.project_on_segments(points[..., None, :], segments)[1], jnp.inf).argmin(axis=-1)
    fraction, squared = geometry.project_on_segments(points, segments[nearest])
    return lengths.cumsum()[nearest] - (1 - fraction) * lengths[nearest], jnp.sqrt(squared)


def resample(shapes: Shapes, index: Int[Array, "chosen"], count: int) -> Float[Array, "chosen point 2"]:
    """`count` points on each chosen polyline, evenly spaced from its start to its end."""
    segments, offsets = jnp.asarray(shapes.segments), jnp.asarray(shapes.offsets)
    lengths = geometry.norm(segments[:, 1] - segments[:, 0])
    arc, first, end = jnp.cumulative_sum(lengths, include_initial=True), offsets[index, None], offsets[index + 1, None]
    at = arc[first] + np.linspace(0, 1, count, dtype=np.float32) * (arc[end] - arc[first])
    row = jnp.clip(jnp.searchsorted(arc, at, side="right") - 1, first, end - 1)
    share = jnp.clip((at - arc[row]) / jnp.maximum(lengths[row], 1e-6), 0.0, 1.0)
    return segments[row, 0] + share[..., None] * (segments[row, 1] - segments[row, 0])
