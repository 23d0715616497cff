"""Whom each IDM vehicle follows, and so its next speed.

A vehicle's leader is the shape on its remaining path that is nearest to its *footprint*: its box, and the strip of
path that it will cover in its headway time. Vehicles update in turn, and later ones see the new footprints of
earlier ones. Loose bounds on all pairs come first, at once; then one loop measures the few pairs that they leave open.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.geometry import Box
from common.scene import DT
from common.sim import idm_law, traffic_paths
from common.sim.idm_law import TRAFFIC
from common.sim.traffic_paths import Path, Rails

_SLACK = 0.05  # metres added to bounds, for rounding and for pieces that are not quite straight


class Bodies(NamedTuple):
    """Everything that a vehicle may follow. The first entries belong to the vehicles themselves, in order."""

    box: Box
    span: Float[Array, "body 2"]  # the arc lengths that its footprint covers on its path; empty for a plain box
    speed: Float[Array, "body"]


class Followers(NamedTuple):
    active: Bool[Array, "agent"]  # the other entries may hold replayed objects in `Bodies`
    path: Path
    ahead: Float[Array, "agent 2"]  # the arc lengths of the remaining path
    target_speed: Float[Array, "agent"]
    free_gap: Float[Array, "agent"]  # the gap if there is no leader
    moved: Box  # each one's box after this step, which depends on the old speed alone
    moved_span: Float[Array, "agent 2"]  # the arc lengths under that box, not yet cut to the path's end


def footprint_span(
    under_box: Float[Array, "*agent 2"], speed: Float[Array, "*agent"], end: Float[Array, "*agent"]
) -> Float[Array, "*agent 2"]:
    return jnp.stack([under_box[..., 0], jnp.minimum(under_box[..., 1] + TRAFFIC.headway * speed, end)], axis=-1)


def _around(start: Array, end: Array, length: Array, half_width: Array) -> Box:
    """Holds any strip of this length between these points, whose middle line cannot leave an ellipse about them."""
    chord = geometry.norm(end - start)
    ahead = jnp.where(chord[..., None] > 1e-3, (end - start) / chord[..., None], np.float32([1, 0]))
    bulge, margin = jnp.sqrt(jnp.maximum(length**2 - chord**2, 0.0)) / 2, half_width + _SLACK
    middle = (start + end) / 2
    return Box(middle[..., 0], middle[..., 1], ahead[..., 0], ahead[..., 1], length / 2 + margin, bulge + margin)


def _grown(bound: Box, box: Box) -> Box:
    """`bound`, enlarged about its centre to hold `box`."""
    dx, dy = box.x - bound.x, box.y - bound.y
    cos, sin = abs(bound.cos * box.cos + bound.sin * box.sin), abs(bound.cos * box.sin - bound.sin * box.cos)
    along = abs(dx * bound.cos + dy * bound.sin) + box.half_length * cos + box.half_width * sin
    across = abs(dy * bound.cos - dx * bound.sin) + box.half_length * sin + box.half_width * cos
    return bound._replace(
        half_length=jnp.maximum(bound.half_length, along), half_width=jnp.maximum(bound.half_width, across)
    )


def _lower_bounds(rails: Rails, followers: Followers, bodies: Bodies) -> Float[Array, "agent body"]:
    """No more than the gap to each body, before or after its update. Infinite if it is surely off the path."""
    count, path = len(followers.ahead), followers.path
    own = jax.tree.map(lambda field: field[:count], bodies)
    furthest = footprint_span(followers.moved_span, own.speed + DT * TRAFFIC.acceleration, path.end)
    reach = jnp.stack([jnp.minimum(own.span[:, 0], furthest[:, 0]), jnp.maximum(own.span[:, 1], furthest[:, 1])], 1)
    arcs = jnp.concatenate([reach, jnp.clip(path.knots, followers.ahead[:, :1], followers.ahead[:, 1:])], axis=1)
    points = jax.vmap(traffic_paths.point_at, (None, 0, 0))(rails, path, arcs)
    spans = _around(points[:, :-1], points[:, 1:], jnp.diff(arcs), own.box.half_width[:, None])
    footprint = _grown(_grown(spans.pick(..., 0), own.box), followers.moved)
    footprint = Box(*(jnp.where(followers.active, *pair) for pair in zip(footprint, own.box, strict=True)))
    others = Box(*(field.at[:count].set(bound) for field, bound in zip(bodies.box, footprint, strict=True)))
    # As a loop this is one plain kernel on stored operands, which XLA vectorises. The last turn is the footprint's.
    sections = Box(*(jnp.vstack([field[:, 2:].T, own]) for own, field in zip(footprint, spans, strict=True)))

    def compare(least: Array, turn: tuple[Box, Array]) -> tuple[Array, None]:
        apart = geometry.separation(turn[0].pick(..., None), others)
        bound = jnp.where(least <= 0, jnp.maximum(apart, 0.0), jnp.inf)
        return jnp.where(turn[1], bound, jnp.minimum(least, apart)), None

    is_last = np.arange(len(sections.x)) == len(sections.x) - 1
    return jax.lax.scan(compare, jnp.full((count, len(others.x)), jnp.inf), (sections, is_last))[0]


def _table(tree: Any) -> Callable[[Array], Any]:
    """Looks up a row of all the leaves in one gather, where indexing each leaf would take a kernel apiece."""
    unravel = ravel_pytree(jax.tree.map(lambda field: field[0], tree))[1]
    rows = jax.vmap(lambda row: ravel_pytree(row)[0])(tree)
    return lambda index: unravel(rows[index])


def _footprint(rails: Rails, path: Path, body: Bodies, size: int) -> tuple[Box, Bool[Array, ""]]:
    """A footprint as `size` boxes, of which the spare ones repeat its own box; and whether that many are enough."""
    first, last = traffic_paths.piece_at(path, body.span)
    slots = jnp.minimum(first + np.arange(size), len(path.pieces) - 1)
    chords, starts = rails.chords[path.pieces[slots]], path.starts[slots]
    boxes, real = traffic_paths.strip(chords, starts, body.span, body.box.half_width)
    real &= np.arange(size) < size - 1
    return Box(*(jnp.where(real, *pair) for pair in zip(boxes, body.box, strict=True))), last - first < size - 1


def _measure(rails: Rails, pair: Followers, bodies: Bodies, size: int) -> tuple[Array, Array, Array]:
    """The gap from the first of a pair to the second (infinite if off its path), the lead speed, and if both fitted."""
    boxes, fits = jax.vmap(lambda path, body: _footprint(rails, path, body, size))(pair.path, bodies)
    own, other, box = boxes.pick(0), boxes.pick(1, ..., None), bodies.box
    chords, starts = rails.chords[pair.path.pieces[0]], pair.path.starts[0]
    road, real = traffic_paths.strip(chords, starts, pair.ahead[0], box.half_width[0])
    gap = jnp.where((geometry.overlap(road, other) & real).any(), geometry.gap(own, other).min(), jnp.inf)
    return gap, bodies.speed[1] * (box.cos[0] * box.cos[1] + box.sin[0] * box.sin[1]), fits.all()


def _updated(pair: Followers, bodies: Bodies, index: Int[Array, "2"], speeds: Float[Array, "agent"]) -> Bodies:
    """A follower and a body, of which the body has moved already if it is a vehicle that comes earlier."""
    moved = Bodies(pair.moved, footprint_span(pair.moved_span, speeds[index], pair.path.end), speeds[index])
    went_first = (index < index[0]) & pair.active
    return jax.tree.map(lambda new, old: jnp.where(went_first, new.T, old.T).T, moved, bodies)


def _next_speed(followers: Followers, speed: Array, gap: Array, lead_speed: Array | float) -> Array:
    return jnp.maximum(speed + DT * idm_law.acceleration(TRAFFIC, speed, followers.target_speed, gap, lead_speed), 0.0)


class _Search(NamedTuple):
    agent: Int[Array, ""]
    open: Float[Array, "body"]  # its lower bounds; infinite once measured
    gap: Float[Array, ""]  # to its best leader so far
    speeds: Float[Array, "agent"]
    fits: Bool[Array, ""]


def next_speeds(
    rails: Rails, followers: Followers, bodies: Bodies, heeds: Bool[Array, "agent body"], footprint: int
) -> tuple[Float[Array, "agent"], Bool[Array, ""]]:
    """Each vehicle's speed after this step, and whether all footprints fitted in `footprint` boxes."""
    count = len(heeds)
    bounds = jnp.where(heeds, _lower_bounds(rails, followers, bodies), jnp.inf)
    waiting = jnp.where(bounds.min(axis=1) < jnp.inf, np.arange(count), count)
    next_waiting = jnp.where(waiting >= np.arange(count + 1)[:, None], waiting, count).min(axis=1)

    follower_at, body_at = jax.vmap(_table(followers)), jax.vmap(_table(bodies))

    def try_nearest(search: _Search) -> _Search:
        agent, body = search.agent, search.open.argmin()
        index = jnp.stack([agent, body])
        pair = follower_at(index)
        seen = _updated(pair, body_at(index), index, search.speeds)
        gap, lead_speed, fits = _measure(rails, pair, seen, footprint)
        leads = (np.arange(count) == agent) & (gap < search.gap)
        speeds = jnp.where(leads, _next_speed(pair, seen.speed, gap, lead_speed)[0], search.speeds)
        still_open, gap = (
            jnp.where(np.arange(len(search.open)) == body, jnp.inf, search.open),
            jnp.fmin(gap, search.gap),
        )
        goes_on = still_open.min() < gap
        agent = jnp.where(goes_on, agent, next_waiting[agent + 1])
        still_open, gap = jnp.where(goes_on, still_open, bounds[agent]), jnp.where(goes_on, gap, jnp.inf)
        return _Search(agent, still_open, gap, speeds, search.fits & fits)

    free = _next_speed(followers, bodies.speed[:count], followers.free_gap, 0.0)
    start = _Search(next_waiting[0], bounds[next_waiting[0]], jnp.float32(jnp.inf), free, jnp.bool_(True))
    done = jax.lax.while_loop(lambda search: search.agent < count, try_nearest, start)
    return done.speeds, done.fits
