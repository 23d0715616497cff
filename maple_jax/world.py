"""The true scene behind a rollout, which gives it targets and scores it.

A rollout starts from detections. Each agent's motion is carried over to where its true track starts, so that an error
of perception is never counted as an error of driving.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.scene import Kind, Scene, State, Tracks
from maple_jax.agents import Cast, States
from maple_jax.settings import INTERVAL, PATH_POINTS, STRIDE, WAYPOINTS, TeachingSettings


class Actors(NamedTuple):
    track: Int[Array, "agent"]  # -1 for a phantom or an empty slot
    believed: Float[Array, "agent 3"]  # where the rollout starts
    true: Float[Array, "agent 3"]  # and the same place in the scene

    def placed(self, pose: Float[Array, "*step agent 3"]) -> Float[Array, "*step agent 3"]:
        return geometry.to_world(geometry.to_local(pose, self.believed), self.true)


class World(NamedTuple):
    scene: Scene
    tracks: Tracks  # from the present on. The first is the ego's, whose pose is its rear axle's

    @classmethod
    def of(cls, scene: Scene) -> "World":
        ego = scene.ego
        velocity = geometry.rotate(ego.state[:, State.VX : State.VY + 1], ego.state[:, State.HEADING])
        own = ego.pose, velocity, ego.valid, ego.body.size, np.int32(Kind.VEHICLE)
        tracks = Tracks(*(jnp.concatenate([first[None], rest]) for first, rest in zip(own, scene.objects, strict=True)))
        return cls(scene, tracks.during(slice(scene.present, None)))

    def centres(self, track: Int[Array, "agent"], pose: Float[Array, "agent *time 3"]) -> Float[Array, "agent *time 3"]:
        shift = (track == 0) * self.scene.ego.body.axle_to_centre
        return geometry.advance(pose, shift.reshape(-1, *[1] * (pose.ndim - 2)))

    def exists(self, track: Int[Array, "agent"]) -> Bool[Array, "agent time"]:
        """Up to the first gap in its log."""
        return (jnp.cumsum(~self.tracks.valid[track], axis=1) == 0) & (track >= 0)[:, None]

    def actors(self, cast: Cast, found: Int[Array, "object"], viewpoint: Float[Array, "3"]) -> Actors:
        """`found` has the scene's object for each of the percept's, or -1. The ego looked from `viewpoint`."""
        track = jnp.append(0, jnp.where(cast.valid[1:] & (found[cast.source] >= 0), found[cast.source] + 1, -1))
        return Actors(track, cast.start.pose, self.tracks.pose[track, 0].at[0].set(viewpoint))

    def targets(
        self, actors: Actors, states: States, time: Int[Array, ""], settings: TeachingSettings
    ) -> tuple[Float[Array, "agent waypoint 2"], Bool[Array, "agent waypoint"]]:
        """The logged future in each agent's own frame, and where it is known.

        An agent that has left its log is led back by a cubic that starts from its own position and velocity.
        """
        pose, rows, times = actors.placed(states.pose), actors.track[:, None], time + STRIDE * np.arange(WAYPOINTS + 1)
        logged = geometry.point_to_local(self.tracks.pose[rows, times, :2], pose[:, None])
        velocity = geometry.rotate(self.tracks.velocity[actors.track, time], -pose[:, 2])
        excess = states.speed[:, None] * np.float32([1, 0]) - velocity
        seconds = INTERVAL * np.arange(1, WAYPOINTS + 1, dtype=np.float32)[:, None]
        done = np.minimum(seconds / max(settings.recovery, 1e-3), 1)
        target = logged[:, 1:] + (1 - done) ** 2 * (seconds * excess[:, None] - (1 + 2 * done) * logged[:, :1])
        known = self.exists(actors.track)[:, times[1:]] & (geometry.norm(logged[:, :1]) <= settings.drift)
        return jnp.where(known[..., None], target, 0.0), known

    def path(self, pose: Float[Array, "3"]) -> tuple[Float[Array, "point 2"], Bool[Array, "point"]]:
        """Points 1 m apart along the ego's logged future, as seen from `pose`."""
        points, exists = self.tracks.pose[0, :, :2], self.exists(np.zeros(1, int))[0]
        arc = jnp.append(0.0, (geometry.norm(jnp.diff(points, axis=0)) * exists[1:]).cumsum())
        wanted = np.arange(1, PATH_POINTS + 1, dtype=np.float32)
        spaced = jnp.column_stack([jnp.interp(wanted, arc, column) for column in points.T])
        return geometry.point_to_local(spaced, pose), wanted < arc[-1]
