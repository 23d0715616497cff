"""What the ego and the reactive agents did, judged in the true scene: the descriptor, and the rewards G, r and D."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Bool, Float, Int
from common.geometry import Box
from common.scene import DT, Kind
from common.score.road import on_road
from maple_jax import labels
from maple_jax.percept import Signal
from maple_jax.world import World

DESCRIPTOR = ("acceleration", "jerk", "ttc", "lane_deviation", "drivable", "lights")
_TTC_PENALISED, _TTC_DESCRIBED = 3.0, 5.0  # seconds
_OFF_PATH, LEAST_LENGTH, _SURROUNDINGS = 3.0, 5.0, 5.0  # metres


class Paths(NamedTuple):
    """Agents in the scene's frame: at the present, and after each step."""

    track: Int[Array, "agent"]
    pose: Float[Array, "agent time 3"]
    speed: Float[Array, "agent time"]


class Conduct(NamedTuple):
    counted: Bool[Array, "agent step"]  # while the agent's log lasts
    collided: Bool[Array, "agent step"]
    off_road: Bool[Array, "agent step"]
    ran_light: Bool[Array, "agent step"]
    ttc: Float[Array, "agent step"]
    descriptor: Float[Array, "agent 6"]  # each entry from 0 to 1

    @property
    def lawful(self) -> Bool[Array, "*rollout agent"]:
        return ~(self.collided | self.off_road | self.ran_light).any(axis=-1)


def logged_paths(world: World, track: Int[Array, "agent"], steps: int, stride: int) -> Paths:
    times = slice(0, steps * stride + 1, stride)
    return Paths(track, world.tracks.pose[track, times], geometry.norm(world.tracks.velocity[track, times]))


def conduct(world: World, paths: Paths, stride: int) -> Conduct:
    """Everybody else keeps to the log. Paths of the same track are alternatives, and never meet."""
    scene, seconds, ticks = world.scene, stride * DT, (paths.pose.shape[1] - 1) * stride
    counted, centre = world.exists(paths.track)[:, stride : ticks + 1 : stride], world.centres(paths.track, paths.pose)
    collided, ttc = _encounters(world, paths, centre, stride)
    on_wheels = counted & (world.tracks.kind[paths.track] != Kind.PEDESTRIAN)[:, None]
    points, lanes = centre[:, 1:, :2], scene.map.lanes.centre
    mapped = on_wheels & scene.covers(points, _SURROUNDINGS)  # the road does not end where the crop does
    off_road, ran_light = mapped & ~on_road(points, scene.map.road_edges), on_wheels & _runs_red(world, centre, stride)
    squared = geometry.project_on_segments(points[..., None, :], lanes.segments)[1]
    deviation = jnp.sqrt(jnp.where(lanes.segment_valid, squared, 1e4).min(axis=-1))
    acceleration = jnp.diff(paths.speed, axis=1) / seconds

    def mean(values: Array, where: Array) -> Array:
        return values.sum(axis=1, where=where) / jnp.maximum(where.sum(axis=1), 1)

    descriptor = [
        0.5 + mean(acceleration, counted) / 8,
        mean(abs(jnp.diff(acceleration, axis=1)) / seconds, counted[:, 1:]) / 8,
        ttc.min(axis=1, where=counted, initial=_TTC_DESCRIBED) / _TTC_DESCRIBED,
        mean(deviation, mapped) / 2,
        1 - mean(off_road, counted),
        1 - mean(ran_light, counted),
    ]
    return Conduct(counted, collided & counted, off_road, ran_light, ttc, jnp.column_stack(descriptor).clip(0, 1))


def _encounters(world: World, paths: Paths, centre: Array, stride: int) -> tuple[Array, Array]:
    """In each step: an overlap at any tick, and the time to one at constant velocity. Pairs that begin by overlapping
    are left out."""
    tracks, (count, times) = world.tracks, paths.speed.shape
    everybody, ticks = np.arange(len(tracks.kind)), slice(0, (times - 1) * stride + 1)
    dense = jnp.concatenate([centre[:, :1], geometry.between(centre, stride).reshape(count, -1, 3)], axis=1)
    track = jnp.append(paths.track, everybody)
    replayed = tracks.valid[:, ticks] & (everybody[:, None] != paths.track).all(axis=1, keepdims=True)
    there = jnp.concatenate([world.exists(paths.track)[:, ticks], replayed]).T[None]
    pose = jnp.concatenate([dense, world.centres(everybody, tracks.pose[:, ticks])]).swapaxes(0, 1)
    others, own = (
        geometry.box(pose, tracks.size[track]),
        geometry.box(dense[:, :, None], tracks.size[track[:count], None, None]),
    )
    contact = geometry.overlap(own, others) & there
    meets = there & ~contact[:, :1] & (paths.track[:, None] != track)[:, None]
    collided = (contact & meets)[:, 1:].reshape(count, times - 1, -1).any(axis=-1)

    def at_steps(boxes: Box) -> Box:
        return boxes._replace(**{name: getattr(boxes, name)[..., stride::stride, :] for name in Box._fields[:4]})

    velocity = paths.speed[:, 1:, None] * geometry.direction(centre[:, 1:, 2])
    theirs = jnp.concatenate([velocity, tracks.velocity[:, ticks][:, stride::stride]]).swapaxes(0, 1)
    ttc = geometry.time_to_overlap(at_steps(own), at_steps(others), theirs - velocity[:, :, None])
    return collided, jnp.ceil(jnp.where(meets[:, stride::stride], ttc, jnp.inf).min(axis=-1) / DT) * DT


def _runs_red(world: World, centre: Float[Array, "agent time 3"], stride: int) -> Bool[Array, "agent step"]:
    """Whether a centre passes the end of a lane whose light was red throughout the step."""
    scene = world.scene
    lights = scene.lights[:, scene.present :: stride][:, : centre.shape[1]]
    red = (labels.signals(scene.map, scene.route, lights) == Signal.RED).T & scene.map.lanes.centre.valid
    local = geometry.point_to_local(centre[:, :, None, :2], labels.ends(scene.map.lanes.centre)[1])
    (x, y), (next_x, next_y) = jnp.moveaxis(local[:, :-1], -1, 0), jnp.moveaxis(local[:, 1:], -1, 0)
    within = abs(y * next_x - next_y * x) < labels.GATE_WIDTH / 2 * (next_x - x)
    return ((x < 0) & (next_x >= 0) & within & red[:-1] & red[1:]).any(axis=-1)


def safety(collided: Bool[Array, "agent step"]) -> Float[Array, ""]:
    """G: the share of the steps before anybody's first collision, less each agent's steps in collision."""
    return (jnp.cumsum(collided.any(axis=0)) == 0).mean() - collided.sum()


def own_rewards(world: World, paths: Paths, judged: Conduct, stride: int) -> Float[Array, "agent"]:
    """r: completion of the agent's logged path, less the penalties for a short time to collision and for stalling."""
    logged = logged_paths(world, paths.track, judged.counted.shape[1], stride).pose[..., :2]
    segments = jnp.stack([logged[:, :-1], logged[:, 1:]], axis=2)
    length = geometry.norm(segments[:, :, 1] - segments[:, :, 0]).sum(axis=1, where=judged.counted)
    arc, distance = jax.vmap(polygons.project)(segments, paths.pose[..., :2], judged.counted)
    done = jnp.diff(arc, axis=1).sum(axis=1, where=judged.counted & (distance[:, 1:] <= _OFF_PATH))
    scale = jnp.maximum(length, LEAST_LENGTH)
    close = (jax.nn.relu(1 - judged.ttc / _TTC_PENALISED) * judged.counted).mean(axis=1)
    return jnp.minimum(done / scale, 1.0) - close / 2 - jax.nn.relu(length - done) / scale


def diversity_shares(
    descriptor: Float[Array, "agent 6"], valid: Bool[Array, "agent"], lawful: Bool[Array, "agent"]
) -> Float[Array, "agent"]:
    """They sum to D, the mean distance between descriptors. A pair in which one breaks a rule adds nothing."""
    distance, pairs = abs(descriptor[:, None] - descriptor).mean(axis=-1), valid.sum() * (valid.sum() - 1)
    return distance.sum(axis=1, where=(valid & lawful)[:, None] & valid & lawful) / jnp.maximum(pairs, 1)


def diversity_credit(
    descriptor: Float[Array, "rollout agent 6"],
    valid: Bool[Array, "agent"],
    lawful: Bool[Array, "rollout agent"],
    planner: Int[Array, "agent"],
) -> Float[Array, "rollout agent"]:
    """What each agent adds to D in each rollout of a group, beyond its plainest lawful one. Breaking a rule adds 0.

    It is set against how the agents of other planners usually drive. A lost pair changes D far more than driving does,
    so an agent's plain share of D teaches it little but to avoid collisions.
    """
    usual = (descriptor * lawful[..., None]).sum(axis=0) / jnp.maximum(lawful.sum(axis=0), 1)[:, None]
    others = valid & lawful.any(axis=0) & (planner[:, None] != planner)
    distance = abs(descriptor[:, :, None] - usual).mean(axis=-1).sum(axis=-1, where=others)
    beyond = jnp.where(valid & lawful, distance - distance.min(axis=0, where=lawful, initial=jnp.inf), 0.0)
    return 2 * beyond / jnp.maximum(valid.sum() * (valid.sum() - 1), 1)  # an agent is in each of its pairs twice
