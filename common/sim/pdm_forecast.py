"""What PDM-Closed expects of the world: objects that keep their speed and heading, and red lights that stay red."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Bool, Float, Int
from common.geometry import Box
from common.roadmap import Shapes
from common.scene import DT, Kind, Light, Observation, Tracks

RENEWAL = 2  # steps for which one forecast position, and one choice of leader, hold
_NEAREST = np.array([50, 25, 10, 50])  # vehicles, pedestrians, bicycles, static objects
_REMEMBERED = 16


class Excused(NamedTuple):
    """Obstacles to ignore for the rest of an episode, as indices and then -1."""

    objects: Int[Array, "slot"]  # those that the ego has touched
    lanes: Int[Array, "slot"]  # red connectors that it has been wholly inside


def nothing_excused() -> Excused:
    return Excused(jnp.full(_REMEMBERED, -1, jnp.int32), jnp.full(_REMEMBERED, -1, jnp.int32))


class Forecast(NamedTuple):
    objects: Tracks  # the present alone, with velocities along the headings
    outlines: Shapes  # of all lanes
    red: Bool[Array, "lane"]  # on-route connectors that stand in the way

    def tracks(self, steps: int) -> Tracks:
        """The present and `steps` more."""
        times = DT * RENEWAL * (np.arange(steps + 1, dtype=np.float32) // RENEWAL)
        pose = self.objects.pose + jnp.pad(self.objects.velocity * times[:, None], ((0, 0), (0, 0), (0, 1)))
        velocity, valid = (jnp.repeat(field, steps + 1, axis=1) for field in self.objects[1:3])
        return self.objects._replace(pose=pose, velocity=velocity, valid=valid)


def _excuse(slots: Int[Array, "slot"], new: Bool[Array, "item"]) -> tuple[Bool[Array, "item"], Int[Array, "slot"]]:
    excused = new | (np.arange(len(new))[:, None] == slots).any(axis=1)
    return excused, jnp.nonzero(excused, size=len(slots), fill_value=-1)[0]


def _among_nearest(kind: Int[Array, "object"], distance: Float[Array, "object"]) -> Bool[Array, "object"]:
    group = jnp.minimum(kind, Kind.CONE)
    rank = ((group == group[:, None]) & (distance < distance[:, None])).sum(axis=1)
    return rank < jnp.asarray(_NEAREST)[group]


def _wholly_inside(outlines: Shapes, wanted: Bool[Array, "lane"], ego: Box) -> Bool[Array, "lane"]:
    cuts = geometry.overlap(ego, geometry.segment_box(outlines.segments))
    cut = jnp.zeros(len(wanted), bool).at[polygons.owners(outlines)].max(cuts, mode="drop")
    return wanted & ~cut & polygons.contains(outlines, jnp.stack([ego.x, ego.y]))


def forecast(observation: Observation, radius: float, excused: Excused) -> tuple[Forecast, Excused]:
    """The nearest objects within `radius` metres, and the red lights on the route."""
    objects, lanes = jax.tree.map(jnp.asarray, (observation.objects.during(slice(-1, None)), observation.map.lanes))
    ego = observation.ego.body.box(jnp.asarray(observation.ego.pose[-1]))
    pose, velocity, valid = objects.pose[:, 0], objects.velocity[:, 0], objects.valid[:, 0]
    touched, object_slots = _excuse(excused.objects, valid & geometry.overlap(ego, geometry.box(pose, objects.size)))
    distance = jnp.where(valid, jnp.hypot(pose[:, 0] - ego.x, pose[:, 1] - ego.y), jnp.inf)
    valid = (distance <= radius) & _among_nearest(objects.kind, distance) & ~touched

    heading = geometry.direction(pose[:, 2])
    speed = jnp.where((velocity * heading).sum(axis=1) > 0, 1, -1) * geometry.norm(velocity) * ~objects.is_static
    objects = objects._replace(velocity=(speed[:, None] * heading)[:, None], valid=valid[:, None])

    red = (observation.lights == Light.RED) & observation.route.holds(lanes.block)
    entered, lane_slots = _excuse(excused.lanes, _wholly_inside(lanes.outline, red, ego))
    return Forecast(objects, lanes.outline, red & ~entered), Excused(object_slots, lane_slots)
