"""The paths of IDM vehicles: lane centre lines joined end to end, and extended as the vehicles drive.

Poses come from the centre lines themselves. The strips of road that decide who follows whom come from *pieces*: runs
of segments that are straight to within a centimetre. GEOS, which widens paths in the official code, simplifies a
line by as much (1% of the half width) before it does so.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Bool, Float, Int
from common.geometry import Box
from common.roadmap import Lanes, Shapes
from common.scene import Light
from common.score.lanes_baselines import Baselines, baselines

_STRAIGHT = 0.01  # metres
_FINE, _SPACING = 2.5, 0.25  # a segment longer than _FINE acts as if it had a vertex _SPACING metres before its end
_REMEMBERED_LANES = 5
_SECTIONS = 8
_FAR = 1e9


class Rails(NamedTuple):
    """The map as IDM vehicles use it."""

    lanes: Lanes
    lines: Baselines
    heading: Float[Array, "segment"]
    bend: Float[Array, "lane"]  # the absolute curvature at its start
    tail: Float[Array, "lane"]  # a path stops one vertex short of its last lane's end
    lane_pieces: Int[Array, "lane+1"]  # offsets into the pieces
    piece_lane: Int[Array, "segment"]
    piece_segments: Int[Array, "segment+1"]  # offsets into the segments
    chords: Float[Array, "segment 5"]  # each piece's first point, direction and arc length


class Path(NamedTuple):
    """One vehicle's path. Arc lengths count from the start of its first lane; pieces left behind are dropped."""

    pieces: Int[Array, "*agent piece"]
    starts: Float[Array, "*agent piece"]  # _FAR for padding
    begin: Float[Array, "*agent"]  # where the vehicle was when the path was last extended
    end: Float[Array, "*agent"]
    lanes: Int[Array, "*agent 5"]  # the latest last
    knots: Float[Array, "*agent knot"]  # cut the path into sections that are roughly straight
    fits: Bool[Array, "*agent"]


def _piece_starts(centre: Shapes, owner: Int[Array, "segment"]) -> Bool[Array, "segment"]:
    """Grows each piece while some ray from its start passes close to all its vertices, and through the last one."""

    def grow(carry: Array, row: Array) -> tuple[Array, Array]:
        (x, y, ahead_x, ahead_y, low, high), (x0, y0, x1, y1, new_lane) = carry, row
        along, across = (x1 - x) * ahead_x + (y1 - y) * ahead_y, (y1 - y) * ahead_x - (x1 - x) * ahead_y
        joins = (new_lane == 0) & (along > 0) & (across >= low * along) & (across <= high * along)
        low, high = jnp.maximum(low, (across - _STRAIGHT) / along), jnp.minimum(high, (across + _STRAIGHT) / along)
        length = jnp.maximum(jnp.sqrt((x1 - x0) ** 2 + (y1 - y0) ** 2), 1e-6)
        fresh = [x0, y0, (x1 - x0) / length, (y1 - y0) / length, -_STRAIGHT / length, _STRAIGHT / length]
        return jnp.where(joins, jnp.stack([x, y, ahead_x, ahead_y, low, high]), jnp.stack(fresh)), ~joins

    rows = jnp.column_stack([centre.segments.reshape(-1, 4), jnp.diff(owner, prepend=-1)])
    return jax.lax.scan(grow, jnp.zeros(6), rows)[1]


def _bend(lines: Baselines, lane: Int[Array, "lane"]) -> Float[Array, "lane"]:
    """From the circle through the points at 0, 2 and 4 m, or through the start, middle and end of a shorter lane."""
    arc = lines.arc[lines.offsets[lane]] + jnp.minimum(lines.length(lane), 4.0) * np.float32([[0], [0.5], [1]])
    a, b, c = lines.point_on(lines.segment_at(jnp.broadcast_to(lane, arc.shape), arc), arc)
    cross = abs((b - a)[:, 0] * (c - a)[:, 1] - (b - a)[:, 1] * (c - a)[:, 0])
    return jnp.where(
        cross < 5e-4, 0.0, 2 * cross / (geometry.norm(b - a) * geometry.norm(c - b) * geometry.norm(c - a))
    )


def lay_rails(lanes: Lanes) -> Rails:
    lines, owner = baselines(lanes.centre), polygons.owners(lanes.centre)
    poses, lengths = geometry.segment_poses(lines.segments)
    starts, count = _piece_starts(lanes.centre, owner), len(owner)
    offsets = jnp.nonzero(starts, size=count + 1, fill_value=count)[0]
    first, last = lines.segments[offsets[:-1], 0], lines.segments[offsets[1:] - 1, 1]
    length = geometry.norm(last - first)[:, None]
    ahead = jnp.where(length > 1e-6, (last - first) / length, np.float32([1, 0]))
    tail = lengths[lines.offsets[1:] - 1]
    return Rails(
        lanes=lanes,
        lines=lines,
        heading=poses[:, 2],
        bend=_bend(lines, jnp.arange(len(lanes.block))),
        tail=jnp.where(tail <= _FINE, tail, _SPACING),
        lane_pieces=jnp.append(0, starts.cumsum())[lines.offsets],
        piece_lane=owner[offsets[:-1]],
        piece_segments=offsets,
        chords=jnp.column_stack([first, ahead, jnp.diff(lines.arc[offsets])]),
    )


def empty_path(pieces: int) -> Path:
    zero, lanes = jnp.float32(0), jnp.full(_REMEMBERED_LANES, -1)
    return Path(
        jnp.zeros(pieces, int), jnp.full(pieces, _FAR), zero, zero, lanes, jnp.zeros(_SECTIONS + 1), jnp.bool_(True)
    )


def next_lane(rails: Rails, path: Path, lights: Int[Array, "lane"]) -> Int[Array, ""]:
    """The straightest successor that has a green light or none, or -1."""
    links = rails.lanes.successors[path.lanes[-1]]
    allowed = (links >= 0) & ((lights[links] == Light.GREEN) | (lights[links] == Light.NONE))
    return jnp.where(allowed.any(), links[jnp.where(allowed, rails.bend[links], jnp.inf).argmin()], -1)


def append(rails: Rails, path: Path, lane: Int[Array, ""], keep_from: Float[Array, ""]) -> Path:
    """The path with one more lane, and without the pieces that end before the arc length `keep_from`."""
    count, old_count = len(path.pieces), (path.starts < _FAR).sum()
    slot = np.arange(count) + piece_at(path, keep_from)
    joint = jnp.where(old_count > 0, path.end + rails.tail[path.lanes[-1]], 0.0)
    added = rails.lane_pieces[lane] + slot - old_count
    pieces = jnp.where(slot < old_count, path.pieces[slot], added)
    real = (slot < old_count) | (added < rails.lane_pieces[lane + 1])
    along = rails.lines.arc[rails.piece_segments[added]] - rails.lines.arc[rails.lines.offsets[lane]]
    starts = jnp.where(real, jnp.where(slot < old_count, path.starts[slot], joint + along), _FAR)
    end = joint + rails.lines.length(lane) - rails.tail[lane]

    weight = jnp.where(real, jnp.sqrt(jnp.maximum(rails.chords[pieces, 4], 0.0)), 0.0)
    middle = (weight.cumsum() - weight / 2) * _SECTIONS / (weight.sum() + 1e-6)
    knots = jnp.minimum(jnp.where(middle >= np.arange(_SECTIONS + 1)[:, None], starts, _FAR).min(axis=1), end)
    fits = path.fits & (added[-1] >= rails.lane_pieces[lane + 1] - 1)
    return Path(pieces, starts, path.begin, end, jnp.append(path.lanes[1:], lane), knots, fits)


def piece_at(path: Path, arc: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The slot in the path of the piece that holds each arc length."""
    return (path.starts[1:] <= arc[..., None]).sum(axis=-1)


def point_at(rails: Rails, path: Path, arc: Float[Array, "*shape"]) -> Float[Array, "*shape 2"]:
    """To within the straightness of a piece."""
    slot = piece_at(path, arc)
    chord = rails.chords[path.pieces[slot]]
    return chord[..., :2] + chord[..., 2:4] * (arc - path.starts[slot])[..., None]


def pose_at(rails: Rails, path: Path, arc: Float[Array, ""]) -> Float[Array, "3"]:
    """Each vertex has the heading of the segment that leaves it, and headings are interpolated between vertices."""
    lines, slot = rails.lines, piece_at(path, arc)
    piece = path.pieces[slot]
    running = lines.arc[rails.piece_segments[piece]] + arc - path.starts[slot]
    segment = lines.segment_at(rails.piece_lane[piece], running)
    goes_on = (segment + 1 >= rails.piece_segments[piece + 1]) & (slot + 1 < (path.starts < _FAR).sum())
    following = jnp.where(goes_on, rails.piece_segments[path.pieces[slot + 1]], segment + 1)
    following = jnp.where(goes_on | (following < rails.piece_segments[piece + 1]), following, segment)
    span = jnp.clip(lines.arc[segment + 1] - lines.arc[segment], 1e-6, _FINE)
    blend = jnp.clip(1 - (lines.arc[segment + 1] - running) / span, 0.0, 1.0)
    heading = rails.heading[segment] + blend * geometry.wrap(rails.heading[following] - rails.heading[segment])
    return jnp.append(lines.point_on(segment, running), geometry.wrap(heading))


def strip(
    chords: Float[Array, "piece 5"],
    starts: Float[Array, "piece"],
    span: Float[Array, "2"],
    half_width: Float[Array, ""],
) -> tuple[Box, Bool[Array, "piece"]]:
    """The part of some pieces between two arc lengths, widened, with flat ends; and which of the boxes exist."""
    x, y, cos, sin, length = chords.T
    low, high = jnp.maximum(span[0] - starts, 0.0), jnp.minimum(span[1] - starts, length)
    middle = (low + high) / 2
    return Box(x + middle * cos, y + middle * sin, cos, sin, (high - low) / 2, half_width), high > low
