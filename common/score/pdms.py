"""The PDM score of NAVSIM v1.1: proposals are tracked for 4 s among objects that do not react, and then judged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Bool, Float, Int
from common.errors import InputError
from common.roadmap import RoadMap
from common.scene import Body, Route, Scene, State, Tracks, View
from common.score import comfort, pdms_areas, pdms_objects
from common.score.pdms_objects import KEYFRAME_STRIDE, NEVER
from common.vehicle import tracker

STEPS, OBJECT_STEPS = 40, 50
SUB_SCORES = ("no_at_fault_collisions", "drivable_area_compliance", "time_to_collision", "comfort", "ego_progress")
VIEW = View(
    future=OBJECT_STEPS,
    min_future=OBJECT_STEPS,
    reach=100.0,
    objects=256,
    lanes=(512, 8192),
    lane_outlines=16384,
    blocks=(256, 8192),
    areas=(96, 4096),
)
_DIRECTION_LIMITS = (2.0, 6.0)  # metres off the route that halve the sub-score, and that zero it
_DIRECTION_WINDOW = 11  # steps
_SURROUNDINGS = 20.0  # metres around the ego that the scene must hold
_STRAIGHT_ON = 200.0  # metres by which a logged path is extended


class Rules(NamedTuple):
    """What differs between NAVSIM's scorer and those inside the PDM planners."""

    comfort_weight: float = 2.0  # against 5 each for progress and time to collision
    comfort_scale: float = 1.0  # of the bounds
    least_progress: float = 5.0  # metres, up to which all progress counts as full
    lanes_are_road: bool = False  # in place of roadblocks and intersections
    direction_counts: bool = False  # as a multiplier, over each unbroken stretch off the route
    negative_progress: bool = False


NAVSIM = Rules()


class World(NamedTuple):
    """What proposals are judged against. The objects' first step is the present."""

    state: Float[Array, "11"]
    body: Body
    objects: Tracks
    map: RoadMap
    route: Route
    centreline: Float[Array, "point 2"]


class Reference(NamedTuple):
    """The line along which progress is measured, and the progress (times its multipliers) that counts as full."""

    centreline: Float[Array, "point 2"]
    progress: Float[Array, ""]
    complete: Bool[Array, ""]


class Drives(NamedTuple):
    """Simulated proposals, with every sub-score that needs no reference."""

    states: Float[Array, "proposal step 11"]
    invalid: Bool[Array, "proposal"]
    collision_step: Int[Array, "proposal"]  # of the first at-fault contact, or `NEVER`
    off_road_step: Int[Array, "proposal"]
    ttc_step: Int[Array, "proposal"]
    no_at_fault_collisions: Float[Array, "proposal"]
    drivable_area_compliance: Float[Array, "proposal"]
    time_to_collision: Float[Array, "proposal"]
    comfort: Float[Array, "proposal"]
    driving_direction: Float[Array, "proposal"]
    raw_progress: Float[Array, "proposal"]  # metres

    def multiplier(self, rules: Rules) -> Float[Array, "proposal"]:
        safe = self.no_at_fault_collisions * self.drivable_area_compliance
        return safe * self.driving_direction if rules.direction_counts else safe


def densify(start: Float[Array, "3"], poses: Float[Array, "pose 3"], stride: int) -> Float[Array, "step 3"]:
    """`start` and poses `stride` steps apart, interpolated linearly to every step.

    Headings turn the shorter way. That is decided exactly for a half turn too: the float32 nearest to pi exceeds it.
    """
    knots = jnp.concatenate([start[None], poses])
    change = jnp.diff(knots, axis=0)
    turn = change[:, 2]
    excess = jnp.where(abs(turn) < np.pi, 0.0, jnp.maximum(jnp.round(abs(turn) / (2 * np.pi)), 1.0))
    change = change.at[:, 2].add(-2 * np.pi * jnp.sign(turn) * excess)
    between = knots[:-1, None] + change[:, None] * np.arange(stride, dtype=np.float32)[:, None] / stride
    return jnp.concatenate([between.reshape(-1, 3), knots[-1:]])


def _direction(
    centres: Float[Array, "step proposal 2"], off_route: Bool[Array, "step proposal"], rules: Rules
) -> Array:
    """No direction is tested: what counts is the distance driven outside the route's lanes."""
    driven = (geometry.norm(jnp.diff(centres, axis=0, prepend=centres[:1])) * off_route).cumsum(axis=0)
    if rules.direction_counts:
        earlier = jax.lax.cummax(jnp.where(off_route, 0.0, driven), axis=0)
    else:
        earlier = driven[np.maximum(np.arange(len(driven)) - _DIRECTION_WINDOW, 0)]
    worst = (driven - earlier).max(axis=0)
    return 0.5 * (worst < _DIRECTION_LIMITS[0]) + 0.5 * (worst < _DIRECTION_LIMITS[1])


def drive(world: World, poses: Float[Array, "proposal 41 3"], rules: Rules = NAVSIM) -> Drives:
    """Tracks plans given at 10 Hz from the present, and judges the result. An invalid plan gets 0 throughout."""
    body, start = world.body, jnp.asarray(world.state).at[State.STEER :].set(0.0)
    states = jax.vmap(tracker.roll_out, (None, 0, None))(start, poses, body.wheelbase)
    valid = jnp.isfinite(poses).all(axis=(1, 2)) & jnp.isfinite(states).all(axis=(1, 2))
    states = jnp.where(valid[:, None, None], states, start)

    by_step = states.swapaxes(0, 1)
    flags = pdms_areas.locate(world.map, world.route, body, by_step[..., :3], rules.lanes_are_road)
    contacts = pdms_objects.contacts(by_step, body, flags, world.objects)
    ranges = jax.vmap(lambda each: comfort.extrema(each, body.axle_to_centre, comfort.NAVSIM))(states)
    centres = geometry.advance(by_step[..., :3], body.axle_to_centre)[..., :2]
    line = jnp.stack([world.centreline[:-1], world.centreline[1:]], axis=1)
    arc = polygons.project(line, jnp.concatenate([centres[0, :1], centres[-1]]))[0]
    terms = (
        jnp.where(contacts.with_agent < NEVER, 0.0, jnp.where(contacts.with_static < NEVER, 0.5, 1.0)),
        ~flags.off_road.any(axis=0),
        contacts.imminent == NEVER,
        jax.vmap(lambda each: comfort.within_bounds(each, rules.comfort_scale).all())(ranges),
        _direction(centres, flags.off_route, rules),
        arc[1:] - arc[0] if rules.negative_progress else jnp.maximum(arc[1:] - arc[0], 0.0),
    )
    collision_step = jnp.minimum(contacts.with_agent, contacts.with_static)
    steps = (
        collision_step,
        jnp.where(flags.off_road.any(axis=0), flags.off_road.argmax(axis=0), NEVER),
        contacts.imminent,
    )
    return Drives(states, ~valid, *steps, *(jnp.where(valid, term, 0).astype(jnp.float32) for term in terms))


def aggregate(
    drives: Drives, multiplier: Float[Array, "proposal"], rival: Float[Array, ""], rules: Rules = NAVSIM
) -> tuple[Float[Array, "proposal"], Float[Array, "proposal"]]:
    """The progress sub-score, each proposal's against `rival` metres alone, and the score."""
    gained = multiplier * drives.raw_progress
    best = jnp.maximum(gained, rival)
    progress = jnp.where(best > rules.least_progress, gained / jnp.maximum(best, rules.least_progress), multiplier > 0)
    weighted = 5 * progress + 5 * drives.time_to_collision + rules.comfort_weight * drives.comfort
    return progress, multiplier * weighted / (10 + rules.comfort_weight)


def _future(scene: Scene) -> slice:
    found = scene.objects.valid.shape[1] - 1 - scene.present
    if found < OBJECT_STEPS:
        raise InputError(f"PDMS needs {OBJECT_STEPS} future steps, and the scene has {found}. Cut it by pdms.VIEW.")
    return slice(scene.present, scene.present + OBJECT_STEPS + 1)


def _world(scene: Scene, centreline: Float[Array, "point 2"]) -> World:
    state, objects = scene.ego.state[scene.present], scene.objects.during(_future(scene))
    return World(state, scene.ego.body, objects, scene.map, scene.route, centreline)


def keyframed(scene: Scene) -> Scene:
    """The scene as NAVSIM has it: from the present on, objects are known at 2 Hz and interpolated."""
    steps, objects = _future(scene), jax.tree.map(jnp.asarray, scene.objects)
    future = pdms_objects.interpolate(objects.during(slice(steps.start, steps.stop, KEYFRAME_STRIDE)))
    pose, velocity, valid = (old.at[:, steps].set(new) for old, new in zip(objects[:3], future[:3], strict=True))
    return scene._replace(objects=objects._replace(pose=pose, velocity=velocity, valid=valid))


def reference_of(scene: Scene, centreline: Float[Array, "point 2"], poses: Float[Array, "41 3"]) -> Reference:
    """The reference set by a plan at 10 Hz, which is tracked and judged like any proposal."""
    drives = drive(_world(scene, centreline), poses[None])
    return Reference(centreline, (drives.multiplier(NAVSIM) * drives.raw_progress)[0], ~drives.invalid[0])


def logged_reference(scene: Scene) -> Reference:
    """The logged drive in place of PDM-Closed's, along its own path. This is not the benchmark's reference."""
    poses = jnp.asarray(scene.ego.pose)[_future(scene)]
    line = jnp.concatenate([poses, geometry.advance(poses[-1:], _STRAIGHT_ON)])[:, :2]
    return reference_of(scene, line, poses[: STEPS + 1])


@jax.jit
def score(scene: Scene, proposals: Float[Array, "..."], reference: Reference | None = None) -> dict[str, Array]:
    """Sub-scores and "score" of proposals [proposal, 8, 3]: rear-axle poses at 0.5 to 4 s, in the ego's frame.

    `common.sim.pdm_closed.reference` makes the official reference; the default is `logged_reference`. "invalid" marks
    proposals that are not finite, which score 0. "complete" is false if the scene lacks something that could matter.
    """
    if proposals.shape[1:] != (STEPS // KEYFRAME_STRIDE, 3) or not len(proposals):
        raise InputError(f"PDMS takes one or more proposals of shape [proposal, 8, 3], and got {proposals.shape}.")
    reference = logged_reference(scene) if reference is None else reference
    world = _world(scene, reference.centreline)
    poses = jax.vmap(lambda each: densify(jnp.zeros(3), each, KEYFRAME_STRIDE))(jnp.asarray(proposals, jnp.float32))
    drives = drive(world, geometry.to_world(poses, world.state[:3]))
    progress, total = aggregate(drives, drives.multiplier(NAVSIM), reference.progress)
    complete = scene.complete & reference.complete & scene.ego.valid[_future(scene)].all()
    complete &= scene.covers(drives.states[..., :2], _SURROUNDINGS).all(axis=1)
    steps = {name: jnp.where(at < NEVER, at, -1) for name, at in drives._asdict().items() if name.endswith("_step")}
    return drives._asdict() | steps | {"ego_progress": progress, "score": total, "complete": complete}
