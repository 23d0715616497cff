"""Which lanes the ego is in, by nuPlan's bookkeeping: it prefers the lanes of the step before to a fresh look-up.

A set of lanes is a mask along the last axis. Where the order of its members matters it is a rank instead: the
first member has the lowest, and `_ABSENT` marks the other lanes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import compact, geometry, polygons
from common.arrays import Array, Bool, Float, Int
from common.roadmap import Lanes

_ABSENT = 2**30
_EDGES_AT_ONCE = 64
_NEAR_CONNECTOR = 5.0  # metres by which the centre may leave its connector and still be in it


class CentreLanes(NamedTuple):
    members: Bool[Array, "*time lane"]
    first: Int[Array, "*time"]  # -1 if there is none


def _look_up(lanes: Lanes, holds: Bool[Array, "*shape lane"]) -> Bool[Array, "*shape lane"]:
    """The first lane that holds a point, or else all the connectors that do."""
    index = np.arange(holds.shape[-1])
    first = jnp.where(holds & ~lanes.is_connector, index, _ABSENT).min(axis=-1, keepdims=True)
    return jnp.where(first < _ABSENT, index == first, holds)


def _ranked(links: Int[Array, "link"], count: int) -> Int[Array, "_"]:
    """One lane's links as a ranked set."""
    return jnp.where(links[:, None] == np.arange(count), np.arange(len(links))[:, None], _ABSENT).min(axis=0)


def _successors_of_only_member(lanes: Lanes, members: Bool[Array, "lane"]) -> Int[Array, "lane"]:
    links = jnp.where(members.sum() == 1, lanes.successors[(members * np.arange(len(members))).max()], -1)
    return _ranked(links, len(members))


def _first_nonempty(*ranks: Int[Array, "lane"]) -> Int[Array, "lane"]:
    return jnp.select([rank.min() < _ABSENT for rank in ranks[:-1]], ranks[:-1], ranks[-1])


def _near(lanes: Lanes, wanted: Bool[Array, "lane"], centre: Float[Array, "time 2"]) -> Bool[Array, "time lane"]:
    """Whether each wanted lane's outline passes within `_NEAR_CONNECTOR` of each point."""
    owner = polygons.owners(lanes.outline)

    def measure(near: Array, rows: Array, _: Array) -> Array:
        squared = geometry.project_on_segments(centre, lanes.outline.segments[rows, None])[1]
        return near.at[owner[rows]].max(squared < _NEAR_CONNECTOR**2)

    edges = compact.rows(jnp.append(wanted, False)[owner])
    return compact.fold(measure, jnp.zeros((len(wanted), len(centre)), bool), edges, _EDGES_AT_ONCE).T


def centre_lanes(
    lanes: Lanes,
    centre: Float[Array, "time 2"],
    holds: Bool[Array, "time lane"],
    in_intersection: Bool[Array, "time"],
    valid: Bool[Array, "time"],
) -> CentreLanes:
    """The lanes of the box centre at each step. `holds` says which outlines hold it. Steps past `valid` have none."""
    count, connector = holds.shape[1], lanes.is_connector
    found = _look_up(lanes, holds)
    may_stay = jnp.where(found.any(axis=1), (found & connector).any(axis=1), in_intersection)
    may_stay &= np.arange(len(centre)) > 1
    near = _near(lanes, holds.any(axis=0) & connector, centre) & may_stay[:, None]

    def forward(before: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        inside, nearby, looked_up = step
        now = _first_nonempty(
            jnp.where(inside, before, _ABSENT),
            jnp.where(inside, _successors_of_only_member(lanes, before < _ABSENT), _ABSENT),
            jnp.where(nearby, before, _ABSENT),
            jnp.where(looked_up, np.arange(count), _ABSENT),
        )
        return now, now

    def backward(after: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        now, has_next = step
        members, later, next_lane = now < _ABSENT, after < _ABSENT, after.argmin()
        several = has_next & (members.sum() > 1)
        leads_on = members & (_ranked(lanes.predecessors[next_lane], count) < _ABSENT) & (later & ~connector).any()
        narrowed = jnp.where((later & ~members).any() | (later == members).all(), now, after)
        now = jnp.where(several, _first_nonempty(jnp.where(leads_on, now, _ABSENT), narrowed), now)
        return now, now

    none = jnp.full(count, _ABSENT)
    ranks = jax.lax.scan(forward, none, (holds, near, found))[1]
    ranks = jax.lax.scan(backward, none, (ranks, jnp.append(valid[1:], False)), reverse=True)[1]
    members = (ranks < _ABSENT) & valid[:, None]
    return CentreLanes(members, jnp.where(members.any(axis=1), ranks.argmin(axis=1), -1))


def corner_lanes(lanes: Lanes, holds: Bool[Array, "time 4 lane"]) -> Bool[Array, "time 4 lane"]:
    """The lanes of each corner, in the order of `geometry.corners`."""
    found = _look_up(lanes, holds)

    def follow(known: Array, inside: Array, looked_up: Array) -> tuple[Array, Array]:
        kept, onward = inside & known, inside & (_successors_of_only_member(lanes, known) < _ABSENT)
        followed = jnp.where(kept.any(axis=-1, keepdims=True), kept, onward)
        lost = ~followed.any(axis=-1, keepdims=True)
        return jnp.where(lost, looked_up, followed), lost

    def second_step(known: Array, corner: tuple[Array, Array]) -> tuple[Array, Array]:
        members, lost = follow(known, *corner)
        return known | (members & lost), members  # at this step alone, a look-up serves the next corners at once

    def later_step(before: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        members = follow(before.any(axis=0), *step)[0]
        return members, members

    second = jax.lax.scan(second_step, found[0].any(axis=0), (holds[1], found[1]))[1]
    return jnp.concatenate([found[:1], second[None], jax.lax.scan(later_step, second, (holds[2:], found[2:]))[1]])


def in_one_lane(lanes: Lanes, corners: Bool[Array, "time 4 lane"]) -> Bool[Array, "time"]:
    """Whether the corners share a lane, or lanes that follow one another."""

    def joined(members: Array, links: Array) -> Array:
        return members | (members[links] & (links >= 0)[..., None]).any(axis=1)

    def meet(*sets: Array) -> Array:
        return jnp.stack(sets).all(axis=0).any(axis=0)

    front_left, rear_left, rear_right, front_right = corners.transpose(1, 2, 0)
    left_on, right_on = joined(rear_left, lanes.predecessors), joined(rear_right, lanes.predecessors)
    left_back, right_back = joined(front_left, lanes.successors), joined(front_right, lanes.successors)
    return (meet(rear_left, right_on) | meet(rear_right, left_on)) & meet(left_on, right_on, left_back, right_back)
