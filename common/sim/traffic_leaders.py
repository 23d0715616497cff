"""Whom each IDM vehicle follows, and so its next speed.

A vehicle's leader is the shape on its remaining path that is nearest to its *footprint*: its box, and the strip of
path that it will cover in its headway time. Vehicles update in turn, and later ones see the new footprints of
earlier ones. Loose bounds on all pairs come first, at once; then one loop measures the few pairs that they leave open.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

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
    footprint = _grown(_grown(Box(*(field[:, 0] for field in spans)), own.box), followers.moved)
    footprint = Box(*(jnp.where(followers.active, *pair) for pair in zip(footprint, own.box, strict=True)))
    others = Box(*(field.at[:count].set(bound) for field, bound in zip(bodies.box, footprint, strict=True)))
    on_path = geometry.overlap(Box(*(field[:, 2:, None] for field in spans)), others).any(axis=1)
    gap = geometry.separation(Box(*(field[:, None] for field in footprint)), others)
    return jnp.where(on_path, jnp.maximum(gap, 0.0), jnp.inf)


def _footprint(rails: Rails, path: Path, box: Box, span: Float[Array, "2"], size: int) -> tuple[Box, Bool[Array, ""]]:
    """A footprint as `size` boxes, of which the spare ones repeat its own box; and whether that many are enough."""
    first, last = traffic_paths.piece_at(path, span)
    slots = jnp.minimum(first + np.arange(size), len(path.pieces) - 1)
    boxes, real = traffic_paths.strip(rails.chords[path.pieces[slots]], path.starts[slots], span, box.half_width)
    real &= np.arange(size) < size - 1
    return Box(*(jnp.where(real, *pair) for pair in zip(boxes, box, strict=True))), last - first < size - 1


def _measure(
    rails: Rails, followers: Followers, bodies: Bodies, speeds: Array, agent: Array, body: Array, size: int
) -> tuple[Float[Array, ""], Float[Array, ""], Bool[Array, ""]]:
    """The gap from a vehicle to a body (infinite if that is off its path), the lead speed, and whether both fitted."""

    def pick(tree: object, index: Array) -> Array:
        return jax.tree.map(lambda field: field[index], tree)

    own, path, other_path = pick(bodies, agent), pick(followers.path, agent), pick(followers.path, body)
    span = footprint_span(followers.moved_span[body], speeds[body], other_path.end)
    updated = Bodies(pick(followers.moved, body), span, speeds[body])
    went_first = (body < agent) & followers.active[body]
    other = jax.tree.map(lambda new, old: jnp.where(went_first, new, old[body]), updated, bodies)
    own_boxes, own_fits = _footprint(rails, path, own.box, own.span, size)
    boxes, fits = _footprint(rails, other_path, other.box, other.span, size)
    road, real = traffic_paths.strip(rails.chords[path.pieces], path.starts, followers.ahead[agent], own.box.half_width)
    boxes = Box(*(field[:, None] for field in boxes))
    on_path = (geometry.overlap(road, boxes) & real).any()
    gap = jnp.where(on_path, geometry.gap(own_boxes, boxes).min(), jnp.inf)
    return gap, other.speed * (own.box.cos * other.box.cos + own.box.sin * other.box.sin), own_fits & fits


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

    def speed_behind(agent: Array, gap: Array, lead_speed: Array | float) -> Array:
        speed = bodies.speed[agent]
        change = idm_law.acceleration(TRAFFIC, speed, followers.target_speed[agent], gap, lead_speed)
        return jnp.maximum(speed + DT * change, 0.0)

    def try_nearest(search: _Search) -> _Search:
        agent, body = search.agent, search.open.argmin()
        gap, lead_speed, fits = _measure(rails, followers, bodies, search.speeds, agent, body, footprint)
        leads = (np.arange(count) == agent) & (gap < search.gap)
        speeds = jnp.where(leads, speed_behind(agent, gap, lead_speed), search.speeds)
        still_open, gap = (
            jnp.where(np.arange(len(search.open)) == body, jnp.inf, search.open),
            jnp.fmin(gap, search.gap),
        )
        goes_on = still_open.min() < gap
        agent = jnp.where(goes_on, agent, next_waiting[agent + 1])
        still_open, gap = jnp.where(goes_on, still_open, bounds[agent]), jnp.where(goes_on, gap, jnp.inf)
        return _Search(agent, still_open, gap, speeds, search.fits & fits)

    free = speed_behind(np.arange(count), followers.free_gap, 0.0)
    start = _Search(next_waiting[0], bounds[next_waiting[0]], jnp.float32(jnp.inf), free, jnp.bool_(True))
    done = jax.lax.while_loop(lambda search: search.agent < count, try_nearest, start)
    return done.speeds, done.fits
