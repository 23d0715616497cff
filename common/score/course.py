"""The rules of the `route` protocol: what a drive along a course completed, and which infractions it committed.

Places are metres along the course's centre line, from where the ego's box centre starts.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.scene import Kind, Light, Scene, State, Tracks
from common.score import bench2drive, comfort
from common.score.lanes_surfaces import holders

RUN_UP = 12.0  # metres before the route begins, so that the speed that the ego is given completes none of it
HALT_SPEED, HALT_ZONE = 0.5, 10.0  # a stop is a speed under this, with the box centre this near to the sign's line
_CHECKPOINTS, _NEARBY, _MOVING = 20, 60.0, 1.0  # metres; m/s
_COMFORT_BLOCK = 20  # steps
_SMOOTH, _RATE = comfort.Filter(7, 2, 0), comfort.Filter(7, 2, 1)


class Ending(enum.IntEnum):
    NONE = 0  # the time ran out, or has yet to
    COMPLETED = 1
    DEVIATED = 2
    BLOCKED = 3
    INVALID = 4


class Signals(NamedTuple):
    """The traffic lights along a path. Padding is far beyond its end."""

    place: Float[Array, "*path signal"]
    light: Int[Array, "*path signal step"]


class Task(NamedTuple):
    end: Float[Array, ""]
    signals: Signals
    stop_signs: Float[Array, "sign"]  # padded likewise
    passing: Float[Array, "2"]  # between these places, any part of the road may be used
    speed_limit: Float[Array, ""]


class Episode(NamedTuple):
    """Step 0 is the scene's present."""

    ego: Float[Array, "step 11"]
    objects: Tracks
    progress: Float[Array, "step"]  # the furthest place reached
    valid: Bool[Array, "step"]  # up to and with the step at which it ended
    ending: Int[Array, ""]
    complete: Bool[Array, ""]
    plans: Float[Array, "plan point 3"]  # in the scene's frame


def _first(happens: Bool[Array, "*event step"]) -> Bool[Array, "*event step"]:
    return happens & (happens.cumsum(axis=-1) == 1)


def _collisions(scene: Scene, episode: Episode) -> dict[str, Bool[Array, "object step"]]:
    """Each object counts once, whoever is at fault."""
    objects = episode.objects
    boxes = geometry.box(objects.pose, objects.size[:, None])
    hit = _first(geometry.overlap(scene.ego.body.box(episode.ego[:, :3]), boxes) & objects.valid)
    walks = objects.kind == Kind.PEDESTRIAN
    kinds = {"pedestrian": walks, "vehicle": ~walks & ~objects.is_static, "layout": objects.is_static}
    return {f"collisions_{name}": hit & chosen[:, None] for name, chosen in kinds.items()}


def _signs(task: Task, episode: Episode) -> dict[str, Bool[Array, "_ step"]]:
    """Both are judged when the box centre crosses the line."""
    ahead = task.stop_signs[:, None] - episode.progress
    halted = ((ahead > 0) & (ahead < HALT_ZONE) & (abs(episode.ego[:, State.VX]) < HALT_SPEED)).any(axis=1)
    crossing = _first(episode.progress >= task.signals.place[:, None])
    return {
        "red_light": crossing & (task.signals.light[:, : len(episode.valid)] == Light.RED),
        "stop_infraction": _first(ahead <= 0) & ~halted[:, None],
    }


def _outside(scene: Scene, task: Task, episode: Episode) -> Bool[Array, "step"]:
    """Whether the box centre is in none of the route's roadblocks, and in no intersection."""
    held = holders(scene.map, geometry.advance(episode.ego[:, :3], scene.ego.body.axle_to_centre)[:, :2])
    on_route = (held.blocks & scene.route.holds(jnp.arange(held.blocks.shape[1]))).any(axis=1)
    passing = (episode.progress > task.passing[0]) & (episode.progress < task.passing[1])
    return ~(on_route | held.in_intersection | (passing & held.on_road))


def _efficiency(task: Task, episode: Episode, completion: Float[Array, "step"]) -> Float[Array, ""]:
    """The ego's speed over that of the moving vehicles nearby, or else the limit, at the checkpoints it reached."""
    reached = completion >= np.arange(1, _CHECKPOINTS + 1)[:, None] / _CHECKPOINTS - 1e-6
    steps, objects = reached.argmax(axis=1), episode.objects
    ego, speed = episode.ego[steps], geometry.norm(objects.velocity[:, steps])
    near = geometry.norm(objects.pose[:, steps, :2] - ego[:, :2]) < _NEARBY
    counted = near & (speed > _MOVING) & (objects.kind == Kind.VEHICLE)[:, None]
    mean = (speed * counted).sum(axis=0) / jnp.maximum(counted.sum(axis=0), 1)
    ratio, passed = ego[:, State.VX] / jnp.where(counted.any(axis=0), mean, task.speed_limit), reached.any(axis=1)
    return jnp.clip((ratio * passed).sum() / jnp.maximum(passed.sum(), 1), 0.0, 1.0)


def _comfortable(states: Float[Array, "step 11"]) -> Bool[Array, ""]:
    """As in Bench2Drive, the bound on yaw acceleration is applied to the yaw rate."""
    count, forward, yaw_rate = len(states), states[:, State.AX], states[:, State.YAW_RATE]
    sideways = states[:, State.VX] * yaw_rate
    raw = forward, sideways, jnp.hypot(forward, sideways), yaw_rate
    forward, sideways, magnitude, yaw_rate = (comfort.smooth(signal, _SMOOTH, count) for signal in raw)
    jerks = (comfort.smooth(signal, _RATE, count) for signal in (magnitude, forward))
    signals = jnp.stack([forward, sideways, *jerks, yaw_rate, yaw_rate])
    return comfort.within_bounds(jnp.stack([signals.min(axis=1), signals.max(axis=1)], axis=1)).all()


def _comfort(episode: Episode) -> Float[Array, ""]:
    """The share of whole blocks of 2 s that are comfortable."""
    steps = len(episode.valid) // _COMFORT_BLOCK * _COMFORT_BLOCK
    whole = episode.valid[:steps].reshape(-1, _COMFORT_BLOCK).all(axis=1)
    good = jax.vmap(_comfortable)(episode.ego[:steps].reshape(-1, _COMFORT_BLOCK, len(State)))
    return (good & whole).sum() / jnp.maximum(whole.sum(), 1)


def score(scene: Scene, task: Task, episode: Episode) -> tuple[dict[str, Array], dict[str, Int[Array, ""]]]:
    """The scores, in which an infraction is 1 if there was any; and the step of each infraction's first, or -1."""
    scene, task, episode = jax.tree.map(jnp.asarray, (scene, task, episode))
    valid, ending = episode.valid, episode.ending
    episode = episode._replace(progress=jax.lax.cummax(episode.progress * valid))
    completion = jnp.clip((episode.progress - RUN_UP) / (task.end - RUN_UP), 0.0, 1.0)
    astray = jnp.diff(completion, prepend=0.0) * _outside(scene, task, episode)
    last = np.arange(len(valid)) == valid.sum() - 1
    endings = {"route_dev": Ending.DEVIATED, "vehicle_blocked": Ending.BLOCKED, "route_timeout": Ending.NONE}
    events = _collisions(scene, episode) | _signs(task, episode) | {"outside_route_lanes": _first(astray > 0)[None]}
    events |= {name: (last & (ending == reason))[None] for name, reason in endings.items()}
    events = {name: happens & valid for name, happens in events.items()}

    counts = {name: happens.sum() for name, happens in events.items()}
    outside = jnp.minimum(astray.sum() / jnp.maximum(completion[-1], 1e-6), 1.0)
    record = bench2drive.Record(completion[-1], ending == Ending.COMPLETED, outside, counts)
    merits = {
        "score": bench2drive.route_score(record),
        "completion": record.completion,
        "success": bench2drive.success(record),
        "efficiency": _efficiency(task, episode, completion),
        "comfort": _comfort(episode),
    }
    invalid = ending == Ending.INVALID
    scores = {name: jnp.where(invalid, 0.0, value) for name, value in merits.items()}
    scores |= {name: count > 0 for name, count in counts.items()}
    steps = {name: jnp.where(happens.any(), happens.any(axis=0).argmax(), -1) for name, happens in events.items()}
    return scores | {"invalid": invalid, "complete": episode.complete & scene.complete}, steps
