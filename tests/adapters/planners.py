"""Planners that compile in a moment."""

import jax.numpy as jnp
import numpy as np

from common.arrays import StaticInt
from common.method import Plan
from common.sim import cameras


class Counting:
    """Goes straight on at 2 m/s, and counts its plans."""

    def init_state(self):
        return np.int32(0)

    def plan(self, params, state, observation, key):
        return Plan(jnp.outer(jnp.arange(1.0, 9.0), jnp.array([1.0, 0, 0])), StaticInt(5)), state + 1


class Chasing:
    """Drives at 5 m/s along an arc to where its cameras see red, which it takes to be 8 m away."""

    rig = cameras.Rig(height=8, width=32)

    def init_state(self):
        return None

    def sense(self, observation):
        return cameras.sense(self.rig, observation)

    def plan(self, params, state, observation, key):
        images, intrinsics, mounts = self.sense(observation).cameras
        red = (images[-1, ..., 0].astype(float) - images[-1, ..., 2] - 20).clip(0).sum(axis=1) + 1e-9
        right = (np.arange(self.rig.width) + 0.5 - intrinsics[:, 0, 2:]) / intrinsics[:, 0, :1]
        rays = mounts[:, None, :2, 2] + right[..., None] * mounts[:, None, :2, 0]
        x, y = (red[..., None] * rays).sum(axis=(0, 1))
        curvature, distance = jnp.sin(jnp.arctan2(y, x)) / 4 + 1e-4, 2.5 * np.arange(1, 9)
        turn = curvature * distance
        return Plan(
            jnp.column_stack([jnp.sin(turn) / curvature, 2 * jnp.sin(turn / 2) ** 2 / curvature, turn]), StaticInt(5)
        ), None
