"""PDMS's objects: NAVSIM's interpolation of them, at-fault collisions, and time to collision."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import compact, geometry
from common.arrays import Array, Bool, Float, Int
from common.geometry import Box
from common.scene import DT, Body, Tracks, speed_of
from common.score import collision
from common.score.pdms_areas import Flags

KEYFRAME_STRIDE = 5
LOOK_AHEAD = np.arange(0, 10, 3)  # steps
NEVER = np.iinfo(np.int32).max
_MOVING = 0.005  # m/s
_CHUNK = 4  # objects tested at once
_SLACK = 0.01  # metres, so that rounding cannot cull an object that touches


def interpolate(keyframes: Tracks) -> Tracks:
    """Frames at 2 Hz to 10 Hz, linearly and across gaps. An object seen in one frame alone stands there throughout."""
    valid, frames = jnp.asarray(keyframes.valid), keyframes.valid.shape[1]
    index, steps = np.arange(frames), np.arange((frames - 1) * KEYFRAME_STRIDE + 1)
    before = jax.lax.cummax(jnp.where(valid, index, -1), axis=1)[:, steps // KEYFRAME_STRIDE]
    after = jax.lax.cummin(jnp.where(valid, index, frames), axis=1, reverse=True)[:, -(-steps // KEYFRAME_STRIDE)]
    once, only = valid.sum(axis=1, keepdims=True) == 1, valid.argmax(axis=1, keepdims=True)
    exists = once | ((before >= 0) & (after < frames))
    before, after = (jnp.where(once | ~exists, only, frame) for frame in (before, after))

    values = jnp.concatenate([keyframes.pose, keyframes.velocity], axis=-1)
    start, end = (jnp.take_along_axis(values, frame[..., None], axis=1) for frame in (before, after))
    change = (end - start).at[..., 2].set(geometry.wrap(end[..., 2] - start[..., 2]))
    values = start + change * ((steps / KEYFRAME_STRIDE - before) / jnp.maximum(after - before, 1))[..., None]
    values = jnp.where(exists[..., None], values.at[..., 2].set(geometry.wrap(values[..., 2])), 0.0)
    return keyframes._replace(pose=values[..., :3], velocity=values[..., 3:], valid=exists)


class Contacts(NamedTuple):
    """The first step of each kind of fault, or `NEVER`."""

    with_agent: Int[Array, "proposal"]
    with_static: Int[Array, "proposal"]
    imminent: Int[Array, "proposal"]  # a collision less than a second away, at constant velocity


def _within_reach(probes: Box, seen: np.ndarray, objects: Tracks) -> Bool[Array, "object"]:
    """Whether an object ever comes near the rectangle that bounds all the proposals' boxes at that time."""
    reach_x = abs(probes.cos) * probes.half_length + abs(probes.sin) * probes.half_width
    reach_y = abs(probes.sin) * probes.half_length + abs(probes.cos) * probes.half_width
    radius, near = geometry.norm(objects.size[:, None, :2]) / 2 + _SLACK, objects.valid[:, seen]
    for axis, (centre, reach) in enumerate([(probes.x, reach_x), (probes.y, reach_y)]):
        place = objects.pose[:, seen, axis]
        near &= (place + radius >= (centre - reach).min(axis=1)) & (place - radius <= (centre + reach).max(axis=1))
    return near.any(axis=1)


def contacts(states: Float[Array, "step proposal 11"], body: Body, flags: Flags, objects: Tracks) -> Contacts:
    """Only the first contact with each object is judged. `objects` start at the same time, and last 9 steps longer.

    A probe is the ego's box at one step, pushed ahead by one of `LOOK_AHEAD`. Probes are in the official order.
    """
    objects, (steps, count, _) = jax.tree.map(jnp.asarray, objects), states.shape
    ego, speed = body.box(states[..., :3]), speed_of(states)
    step, ahead = np.repeat(np.arange(steps), len(LOOK_AHEAD)), np.tile(LOOK_AHEAD, steps)
    probes = ego._replace(x=ego.x[step], y=ego.y[step], cos=ego.cos[step], sin=ego.sin[step])
    push = DT * ahead[:, None].astype(np.float32) * speed[step]
    probes, seen = probes.shifted(push * probes.cos, push * probes.sin), step + ahead
    first_velocity = jnp.take_along_axis(objects.velocity, objects.valid.argmax(axis=1)[:, None, None], axis=1)[:, 0]
    stands = objects.is_static | (geometry.norm(first_velocity) <= collision.STOPPED)

    def meet(found: Contacts, rows: Array, _: Array) -> Contacts:
        pose, size, valid = objects.pose[rows], objects.size[rows, None], objects.valid[rows]

        def first_touch(boxes: Box, times: np.ndarray, counts: Array | bool) -> tuple[Array, Array]:
            others = geometry.box(pose[:, times, None], size[:, None])
            touch = geometry.overlap(boxes, others) & valid[:, times, None] & counts
            first = jnp.where(touch, np.arange(len(times))[:, None], len(times)).min(axis=1)
            return jnp.minimum(first, len(times) - 1), first < len(times)

        def pair(ego_step: Array, object_step: Array) -> tuple[tuple[Array, np.ndarray], Box, Box]:
            at = ego_step, np.arange(count)
            own = ego._replace(x=ego.x[at], y=ego.y[at], cos=ego.cos[at], sin=ego.sin[at])
            return at, own, geometry.box(jnp.take_along_axis(pose, object_step[..., None], axis=1), size)

        hit_step, hit = first_touch(ego, np.arange(steps), True)
        at, own, other = pair(hit_step, hit_step)
        hit &= collision.at_fault(own, body.axle_to_centre, speed[at], flags.out_of_lane[at], other, stands[rows, None])

        probe, close = first_touch(probes, seen, speed[step] >= _MOVING)
        at, own, other = pair(probe // len(LOOK_AHEAD), jnp.asarray(seen)[probe])
        bearing = collision.bearing(own, body.axle_to_centre, other)
        close &= bearing.ahead | (~bearing.behind & (flags.out_of_lane | flags.in_intersection)[at])

        static = objects.is_static[rows, None]
        faults = (hit & ~static, hit_step), (hit & static, hit_step), (close, at[0])
        firsts = [jnp.where(fault, when, NEVER).min(axis=0) for fault, when in faults]
        return Contacts(*map(jnp.minimum, found, firsts, strict=True))

    none = jnp.full(count, NEVER)
    return compact.fold(meet, Contacts(none, none, none), compact.rows(_within_reach(probes, seen, objects)), _CHUNK)
