"""Choosing and laying out what the network sees. It is computed from an `Observation`, so never from the future."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.roadmap import Shapes
from common.scene import Kind, Observation, Scene
from planr1_jax.settings import HISTORY, STRIDE, TOKEN_SECONDS

_ROUTE_LANES = 32  # that outline the route, for `route_focus`
_LOOK_AHEAD = 4.0  # seconds


class Agents(NamedTuple):
    """The ego, whose pose is its rear axle, then the others, whose poses are their centres."""

    kind: Int[Array, "agent"]
    extent: Float[Array, "agent 4"]  # front, rear, left, right
    source: Int[Array, "other"]  # each other agent's index among the scene's objects
    valid: Bool[Array, "agent"]


class Ranking(NamedTuple):
    """What counts as near: the ego, or with `focus` the route ahead of it."""

    focus: float
    centre: Float[Array, "2"]
    route: Float[Array, "chord 2 2"]

    def nearest(
        self, points: Float[Array, "item 2"], valid: Bool[Array, "item"], count: int
    ) -> tuple[Int[Array, "kept"], Bool[Array, "kept"]]:
        cost = geometry.norm(points - self.centre)
        if self.focus:
            off_route = jnp.sqrt(geometry.project_on_segments(points[:, None], self.route)[1].min(axis=-1))
            cost += self.focus * (off_route - cost)
        # Whole centimetres, so that rounding in another world frame does not reorder symmetric items.
        index = jax.lax.top_k(jnp.where(valid, -jnp.round(100 * cost), -jnp.inf), min(count, len(valid)))[1]
        return index, valid[index]


def ranking(observation: Observation, focus: float) -> Ranking:
    centre = jnp.stack([focus * _LOOK_AHEAD * observation.ego.state[-1, 3], 0.0])
    lanes = observation.map.lanes
    ends = vertices(lanes.centre, jnp.stack([jnp.zeros_like(lanes.block), lanes.centre.counts], axis=-1))
    on_route = observation.route.holds(lanes.block)
    index, kept = Ranking(0.0, centre, ends).nearest(ends.mean(axis=1), on_route, _ROUTE_LANES)
    return Ranking(focus, centre, jnp.where(kept[:, None, None], ends[index], 0.0))


def vertices(
    shapes: Shapes,
    place: Int[Array, "kept point"] | Float[Array, "kept point"],
    index: Int[Array, "kept"] | None = None,
) -> Float[Array, "kept point 2"]:
    """Points of the shapes at `index`, at places counted in vertices. Fractional places interpolate."""
    starts, counts = (a[:, None] if index is None else a[index, None] for a in (shapes.offsets[:-1], shapes.counts))
    step = jnp.clip(jnp.floor(place).astype(jnp.int32), 0, jnp.maximum(counts - 1, 0))
    segment, fraction = jnp.take(shapes.segments, starts + step, axis=0, mode="clip"), (place - step)[..., None]
    return segment[..., 0, :] * (1 - fraction) + segment[..., 1, :] * fraction


def choose_agents(observation: Observation, near: Ranking, count: int) -> Agents:
    objects, body = observation.objects, observation.ego.body
    index, valid = near.nearest(objects.pose[:, -1, :2], objects.valid[:, -1] & ~objects.is_static, count)
    half = jnp.concatenate([body.size[None], objects.size[index] * valid[:, None]])[:, (0, 0, 1, 1)] / 2
    return Agents(
        kind=jnp.append(Kind.VEHICLE, jnp.where(valid, objects.kind[index], 0)),
        extent=half.at[0, :2].add(body.axle_to_centre * jnp.array([1.0, -1.0])),
        source=index,
        valid=jnp.append(True, valid),
    )


def keyframes(
    world: Scene | Observation, agents: Agents
) -> tuple[Float[Array, "agent time 3"], Bool[Array, "agent time"]]:
    """The agents' poses every 0.5 s from 2 s ago, and whether they were seen.

    An agent that was not seen 0.5 s ago is moved back along its velocity, so that everyone has a present token.
    """
    present = world.present if isinstance(world, Scene) else len(world.ego.valid) - 1
    frames, ego, objects = slice(present - HISTORY * STRIDE, None, STRIDE), world.ego, world.objects
    pose = jnp.concatenate([ego.pose[None, frames], jnp.asarray(objects.pose)[:, frames][agents.source]])
    seen = jnp.concatenate([ego.valid[None, frames], jnp.asarray(objects.valid)[:, frames][agents.source]])
    velocity = jnp.concatenate([ego.state[None, present, 3:5], jnp.asarray(objects.velocity)[agents.source, present]])
    earlier = pose[:, HISTORY].at[:, :2].add(-TOKEN_SECONDS * velocity)
    pose = pose.at[:, HISTORY - 1].set(jnp.where(seen[:, HISTORY - 1, None], pose[:, HISTORY - 1], earlier))
    return pose, seen.at[:, HISTORY - 1].set(True) & agents.valid[:, None]
