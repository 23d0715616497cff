"""The rule-based reward: R_t = road * collision * obstacle * (a weighted mean of comfort, ttc, speed and progress)."""

from typing import NamedTuple

import jax.numpy as jnp

from common import geometry, plugins
from common.arrays import Array, Bool, Float
from common.geometry import Box
from common.scene import Scene
from common.score import collision
from common.score.comfort import BOUNDS
from common.score.road import on_road
from planr1_jax.inputs import Agents
from planr1_jax.settings import HORIZON, STRIDE, TOKEN_SECONDS, RewardSettings
from planr1_jax.tokens import first_minimum

_TTC_SECONDS = 0.95
_SPEEDING_SCALE = 2.23  # m/s
_LEAST_PROGRESS = 2.0  # m
_LANE_TOLERANCE = 0.75  # m from the centre line, beyond which a side contact is the ego's fault
_ROUTE_TOLERANCE = 4.0  # m from the nearest lane of the route, beyond which driving is not progress
_SURROUNDINGS = 10.0  # m around the ego that the scene must hold
_PRESENT = 1


class Drive(NamedTuple):
    """Poses 0.5 s apart: one before the present, the present, and the future. The ego's, first, are its rear axle's."""

    pose: Float[Array, "agent time 3"]
    valid: Bool[Array, "agent time"]

    @property
    def velocity(self) -> Float[Array, "agent moment 2"]:
        """Backward differences, from the present on."""
        moved = jnp.diff(self.pose[..., :2], axis=1) / TOKEN_SECONDS
        return moved * (self.valid[:, 1:] & self.valid[:, :-1])[..., None]


class Reward(NamedTuple):
    total: Float[Array, "step"]
    alive: Bool[Array, "step"]  # up to and including the first violation of a safety factor that is switched on
    unsafe: Bool[Array, ""]  # whether there was one
    complete: Bool[Array, ""]  # whether the scene held all that could matter
    terms: dict[str, Float[Array, "step"]]


def reward(scene: Scene, agents: Agents, drive: Drive, settings: RewardSettings) -> Reward:
    ego, body = drive.pose[0, _PRESENT + 1 :], scene.ego.body
    limit, lane_offset = _lane_of(scene, geometry.advance(ego, body.axle_to_centre))
    mapped = scene.covers(ego[:, :2], _SURROUNDINGS)  # the road does not end where the crop does
    safety = {"road": on_road(geometry.corners(body.box(ego)), scene.map.road_edges).all(axis=-1) | ~mapped}
    out_of_lane = (lane_offset > _LANE_TOLERANCE) | ~safety["road"]
    safety["collision"], clear_ahead = _meet_agents(scene, agents, drive, out_of_lane, settings.substeps)
    safety["obstacle"] = _miss_obstacles(scene, drive, settings.substeps)

    safe = jnp.ones(HORIZON, bool)
    for name, kept in safety.items():
        safe &= kept | (not getattr(settings, name))
    alive = jnp.cumsum(~safe) - ~safe == 0

    speeding = jnp.maximum(geometry.norm(drive.velocity[0, 1:]) - limit, 0.0) * (limit > 0)
    soft = {
        "comfort": _comfortable(drive),
        "ttc": clear_ahead,
        "speed": jnp.maximum(1 - speeding.mean(where=alive) / _SPEEDING_SCALE, 0.0),
        "progress": _progress(scene, drive.pose[0, _PRESENT:], alive),
    }
    weights = {name: getattr(settings, name) for name in soft} | dict(settings.extra)
    soft |= {name: plugins.resolve(name, "reward.extra")(scene, drive) for name, _ in settings.extra}
    total = safe * sum(weight * soft[name] for name, weight in weights.items()) / sum(weights.values())
    terms = {name: jnp.broadcast_to(term, HORIZON).astype(jnp.float32) for name, term in (safety | soft).items()}
    return Reward(total, alive, ~safe.all(), scene.complete & (mapped | ~alive).all(), terms)


def _meet_agents(
    scene: Scene, agents: Agents, drive: Drive, out_of_lane: Bool[Array, "step"], substeps: int
) -> tuple[Bool[Array, "step"], Bool[Array, "step"]]:
    """Per step: no at-fault collision, and none within 0.95 s if everyone keeps their velocity.

    Only the first contact with an agent is judged, and an agent that already overlaps the ego is left out.
    """
    body, size, seen = scene.ego.body, 2 * agents.extent[1:, 1:3], drive.valid[1:]
    velocity = drive.velocity[:, 1:, None]
    speed, pose = geometry.norm(velocity), geometry.between(drive.pose[:, _PRESENT:], substeps)
    ego, others = body.box(pose[0]), geometry.box(pose[1:], size[:, None, None])
    contact = geometry.overlap(ego, others) & (seen[:, _PRESENT:-1] & seen[:, _PRESENT + 1 :])[..., None]
    at_start = geometry.overlap(body.box(drive.pose[0, _PRESENT]), geometry.box(drive.pose[1:, _PRESENT], size))
    tick = jnp.arange(1, HORIZON * substeps + 1).reshape(HORIZON, substeps)
    first = jnp.where(contact, tick, tick.size + 1).min(axis=(1, 2)) * ~(at_start & seen[:, _PRESENT])
    stands = speed[1:] <= collision.STOPPED
    blamed = collision.at_fault(ego, body.axle_to_centre, speed[0], out_of_lane[:, None], others, stands)
    crashed = (blamed & (tick == first[:, None, None])).any(axis=(0, 2))

    ego, others = Box(*(field[..., -1:] if field.ndim else field for field in ego)), Box(*(f[..., -1:] for f in others))
    where = collision.bearing(ego, body.axle_to_centre, others)
    relevant = (where.ahead | (out_of_lane[:, None] & ~where.behind)) & (speed[0] > collision.STOPPED)
    relevant &= seen[:, _PRESENT + 1 :, None] & (tick[:, -1:] < first[:, None, None])
    travel = (velocity[1:] - velocity[0]) * (_TTC_SECONDS * jnp.arange(1, substeps + 1) / substeps)[:, None]
    closing = relevant & geometry.overlap(ego, others.shifted(travel[..., 0], travel[..., 1]))
    return ~crashed, ~closing.any(axis=(0, 2))


def _miss_obstacles(scene: Scene, drive: Drive, substeps: int) -> Bool[Array, "step"]:
    objects, body = scene.objects, scene.ego.body
    boxes = geometry.box(objects.pose[:, scene.present], objects.size)
    counted = objects.is_static & objects.valid[:, scene.present]
    counted &= ~geometry.overlap(body.box(drive.pose[0, _PRESENT]), boxes)
    contact = geometry.overlap(body.box(geometry.between(drive.pose[0, _PRESENT:], substeps)[:, :, None]), boxes)
    return ~(contact & counted).any(axis=(1, 2))


def _comfortable(drive: Drive) -> Bool[Array, "step"]:
    heading = drive.pose[0, :, 2]
    acceleration = geometry.rotate(jnp.diff(drive.velocity[0], axis=0) / TOKEN_SECONDS, -heading[_PRESENT + 1 :])
    yaw_rate = geometry.wrap(jnp.diff(heading)) / TOKEN_SECONDS
    signals = {
        "longitudinal_acceleration": acceleration[:, 0],
        "lateral_acceleration": acceleration[:, 1],
        "yaw_rate": yaw_rate[1:],
        "yaw_acceleration": jnp.diff(yaw_rate) / TOKEN_SECONDS,
    }
    return jnp.stack([(BOUNDS[name][0] < x) & (x < BOUNDS[name][1]) for name, x in signals.items()]).all(axis=0)


def _lane_of(scene: Scene, centre: Float[Array, "step 3"]) -> tuple[Float[Array, "step"], Float[Array, "step"]]:
    """The speed limit of the lane that fits each pose best, by distance and heading, and the distance to it."""
    lanes = scene.map.lanes
    segments = lanes.centre.segments
    distance = jnp.sqrt(geometry.project_on_segments(centre[:, None, :2], segments)[1])
    turn = jnp.abs(geometry.wrap(centre[:, 2:] - geometry.segment_poses(segments)[0][:, 2]))
    best = first_minimum(jnp.where(lanes.centre.segment_valid, distance + 5 * turn, jnp.inf))
    limit = jnp.take(lanes.speed_limit, lanes.centre.owner[best], mode="fill", fill_value=0.0)
    return limit, jnp.sqrt(geometry.project_on_segments(centre[:, :2], segments[best])[1])


def _progress(scene: Scene, ego: Float[Array, "time 3"], alive: Bool[Array, "step"]) -> Float[Array, ""]:
    """The ego's distance along the route as a share of the logged driver's, over the steps that count."""
    lanes = scene.map.lanes
    on_route = jnp.take(scene.route.holds(lanes.block), lanes.centre.owner, mode="fill", fill_value=False)

    def along_route(pose: Array) -> Array:
        distance = geometry.project_on_segments(pose[1:, None, :2], lanes.centre.segments)[1]
        nearest = lanes.centre.segments[first_minimum(jnp.where(on_route, distance, jnp.inf))]
        moved = geometry.rotate(jnp.diff(pose[:, :2], axis=0), -geometry.segment_poses(nearest)[0][:, 2])[:, 0]
        follows = jnp.where(on_route, distance, jnp.inf).min(axis=-1) <= _ROUTE_TOLERANCE**2
        return jnp.maximum(moved.sum(where=alive & follows), _LEAST_PROGRESS)

    logged = scene.ego.pose[scene.present :: STRIDE][: HORIZON + 1]
    return jnp.minimum(along_route(ego) / along_route(logged), 1.0)
