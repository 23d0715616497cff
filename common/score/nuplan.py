"""nuPlan's closed-loop score, as nuplan-devkit 1.2.2 computes it. The scene's logged ego is the expert."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.scene import Scene, Tracks, speed_of
from common.score import lanes, nuplan_rules, progress
from common.score.lanes import CentreLanes
from common.score.lanes_baselines import Baselines, baselines
from common.score.lanes_surfaces import holders

MULTIPLIERS = ("no_at_fault_collisions", "drivable_area_compliance", "driving_direction", "making_progress")
WEIGHTS = {"ego_progress": 5, "time_to_collision": 5, "speed_limit_compliance": 4, "comfort": 2}
SCORES = ("score", *MULTIPLIERS, *WEIGHTS)

_MIN_PROGRESS, _ENOUGH_PROGRESS = 2.0, 0.2  # metres; a share of the expert's
_WRONG_WAY, _FAR_WRONG_WAY = 2.0, 6.0  # metres in a second
_SURROUNDINGS = 20.0  # metres around the ego that the scene must hold
_WORST_OVERSPEED = 2.23  # m/s throughout, which scores 0


class Episode(NamedTuple):
    """A drive in its scene's frame. Step 0 is the scene's present."""

    ego: Float[Array, "step 11"]
    objects: Tracks  # as simulated, in the scene's order
    valid: Bool[Array, "step"]  # the steps that count; the rest lie past the end of the log
    invalid: Bool[Array, ""]  # a plan was not finite
    complete: Bool[Array, ""]  # the traffic fitted the simulator's shapes
    plans: Float[Array, "plan pose 3"] | None = None  # each from its own time 0, with the planner's stride


class Places(NamedTuple):
    """Where on the map the ego is at each step. The expert has one step more."""

    ego: CentreLanes
    expert: CentreLanes
    centres: Float[Array, "2 time 2"]  # the ego's, then the expert's
    in_block: Bool[Array, "2 time block"]  # likewise
    in_one_lane: Bool[Array, "step"]
    in_intersection: Bool[Array, "step"]  # with the rear axle
    stray: Bool[Array, "step 4"]  # corners in no lane and on no drivable polygon


def counted_steps(scene: Scene) -> Bool[Array, "step"]:
    """A log of N frames from the present on gives N - 1 scored states, the present one included."""
    return jnp.cumsum(~scene.ego.valid[scene.present :])[1:] == 0


def with_logged_objects(scene: Scene, states: Float[Array, "step 11"]) -> Episode:
    """An episode from ego states made elsewhere, one for each of the scene's future steps, starting at its present."""
    valid, start = counted_steps(scene), scene.present
    if len(states) != len(valid):
        raise ValueError(f"got {len(states)} states, but the scene has {len(valid)} future steps and needs as many")
    objects = scene.objects.during(slice(start, start + len(states)))
    return Episode(states, objects, valid, invalid=jnp.bool_(False), complete=jnp.bool_(True))


def locate(scene: Scene, states: Float[Array, "step 11"], valid: Bool[Array, "step"]) -> Places:
    """`states` must be finite. The map is searched once, for all the points together."""
    road, body, count = scene.map, scene.ego.body, valid.sum()
    steps = np.arange(len(states) + 1)
    poses = jnp.stack(
        [states[jnp.minimum(steps, count - 1), :3], scene.ego.pose[scene.present + jnp.minimum(steps, count)]]
    )
    counted = jnp.stack([steps < count, steps <= count])
    centres = geometry.advance(poses, body.axle_to_centre)[..., :2]
    corners = geometry.corners(body.box(poses[0])).swapaxes(0, 1)
    held = holders(road, jnp.concatenate([centres, corners, poses[:1, :, :2]]))
    track = jax.vmap(lanes.centre_lanes, (None, 0, 0, 0, 0))
    driven = track(road.lanes, centres, held.lanes[:2], held.in_intersection[:2], counted)
    corner_lanes = lanes.corner_lanes(road.lanes, held.lanes[2:6, :-1].swapaxes(0, 1))
    return Places(
        ego=CentreLanes(driven.members[0, :-1], driven.first[0, :-1]),
        expert=CentreLanes(driven.members[1], driven.first[1]),
        centres=centres,
        in_block=held.blocks[:2] & counted[..., None],
        in_one_lane=lanes.in_one_lane(road.lanes, corner_lanes),
        in_intersection=held.in_intersection[-1, :-1],
        stray=(~held.lanes.any(axis=-1) & ~held.on_road)[2:6, :-1].T & valid[:, None],
    )


def _progress(scene: Scene, lines: Baselines, places: Places) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """The ego's share of the expert's progress, and whether the expert's chain of roadblocks fitted."""
    chain = progress.expert_chain(scene.map.lanes, places.expert)
    inside = places.in_block[..., scene.map.lanes.block[chain.lanes]]
    own, expert = jax.vmap(progress.along_chain, (None, None, 0, 0))(lines, chain, places.centres, inside)
    share = jnp.minimum(jnp.maximum(own, _MIN_PROGRESS) / jnp.maximum(expert, _MIN_PROGRESS), 1.0)
    return jnp.where(own < -_MIN_PROGRESS, 0.0, share), chain.complete


def _first(failed: Bool[Array, "step"]) -> Int[Array, ""]:
    return jnp.where(failed.any(), failed.argmax(), -1)


def _judge(scene: Scene, episode: Episode) -> tuple[dict[str, tuple[Array, Array]], Bool[Array, ""]]:
    """Each rule's sub-score and first failing step, and whether everything fitted."""
    states, valid, body, road = episode.ego, episode.valid, scene.ego.body, scene.map
    places, lines, count = locate(scene, states, valid), baselines(road.lanes.centre), valid.sum()
    objects = episode.objects._replace(valid=episode.objects.valid & valid)
    faults, too_close = nuplan_rules.contacts(body, states, objects, ~places.in_one_lane, places.in_intersection)
    damage = (faults.any(axis=1) * jnp.where(objects.is_static, 0.5, 1.0)).sum()
    off_road = nuplan_rules.first_off_road(road, body.box(states[:, :3]), places.stray, places.ego.members)
    wrong_way = -nuplan_rules.progress_with_traffic(lines, places.ego.first, places.centres[0, :-1]) * valid
    direction = 0.5 * (wrong_way.max() < _WRONG_WAY) + 0.5 * (wrong_way.max() < _FAR_WRONG_WAY)
    over = nuplan_rules.overspeed(road.lanes, places.ego.members, speed_of(states))
    speeding = over.sum() / (_WORST_OVERSPEED * jnp.maximum(count - 1, 1))
    share, complete = _progress(scene, lines, places)
    discomfort = nuplan_rules.first_discomfort(body, states, count)
    rules = {
        "no_at_fault_collisions": (jnp.maximum(1 - damage, 0.0), _first(faults.any(axis=0))),
        "drivable_area_compliance": (off_road < 0, off_road),
        "driving_direction": (direction, _first(wrong_way >= _WRONG_WAY)),
        "making_progress": (share >= _ENOUGH_PROGRESS, jnp.where(share >= _ENOUGH_PROGRESS, -1, count - 1)),
        "ego_progress": (share, jnp.where(share > 0, -1, count - 1)),
        "time_to_collision": (~too_close.any(), _first(too_close)),
        "speed_limit_compliance": (jnp.maximum(1 - speeding, 0.0), _first(over > 0)),
        "comfort": (discomfort < 0, discomfort),
    }
    return rules, complete


@jax.jit
def score(scene: Scene, episode: Episode) -> dict[str, Array]:
    """The scores named in `SCORES`, from 0 to 1, and what explains them.

    `NAME_step` is the first step at which a sub-score's rule fails, or -1; progress is judged at the last step.
    `steps` is how many were scored. An `invalid` episode, with a plan or state that is not finite, gets 0 for every
    score. One that is not `complete` lacked an object or a part of the map, and its scores should not be trusted.
    """
    finite = jnp.isfinite(episode.ego).all(axis=1)
    invalid = episode.invalid | (episode.valid & ~finite).any()
    states = jnp.where((finite & episode.valid)[:, None], episode.ego, 0.0)
    rules, complete = _judge(scene, episode._replace(ego=states))
    complete &= scene.covers(states[:, :2], _SURROUNDINGS).all()
    scores = {name: jnp.where(invalid, 0.0, jnp.float32(value)) for name, (value, _) in rules.items()}
    total = sum(weight * scores[name] for name, weight in WEIGHTS.items()) / sum(WEIGHTS.values())
    return {
        "score": total * jnp.stack([scores[name] for name in MULTIPLIERS]).prod(),
        **scores,
        **{f"{name}_step": jnp.where(invalid, -1, step) for name, (_, step) in rules.items()},
        "steps": episode.valid.sum(),
        "invalid": invalid,
        "complete": scene.complete & episode.complete & complete,
    }
