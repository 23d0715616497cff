"""Driving styles: k-means clusters of the descriptors of logged tracks."""

import itertools
import warnings
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from common import geometry
from common.arrays import Array, Float, Int
from common.scene import Scene
from maple_jax import rewards
from maple_jax.percept import least
from maple_jax.settings import RolloutSettings
from maple_jax.world import World

_SCENES, _TRACKS = 1000, 8
_LEAST_SPREAD = 0.05  # keeps a rare event, such as a red light that was run, from taking a style for itself


def _described(world: World, track: Int[Array, "agent"], settings: RolloutSettings) -> rewards.Conduct:
    return rewards.conduct(world, rewards.logged_paths(world, track, settings.steps, settings.stride), settings.stride)


def fit(count: int, settings: RolloutSettings, scenes: Iterator[Scene]) -> dict[str, np.ndarray]:
    """From the ego and its nearest neighbours. Styles are numbered from the one that brakes most."""

    @jax.jit
    def describe(scene: Scene) -> tuple[Array, Array]:
        world = World.of(scene)
        able = world.tracks.valid[:, 0] & ~world.tracks.is_static
        track, valid = least(jnp.where(able, geometry.norm(world.tracks.pose[:, 0, :2]), jnp.inf), _TRACKS)
        judged = _described(world, jnp.where(valid, track, -1), settings)
        return judged.descriptor, judged.counted[:, 0]

    described = jax.device_get([describe(scene) for scene in itertools.islice(scenes, _SCENES)])
    samples = np.concatenate([descriptor[valid] for descriptor, valid in described])
    spread = np.maximum(samples.std(axis=0), _LEAST_SPREAD)
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore"):  # few or equal samples leave clusters empty, which is harmless
        scaled = samples / spread + rng.normal(0, 1e-3, samples.shape)
        centres = scipy.cluster.vq.kmeans2(scaled, count, 30, minit="++", rng=rng)[0]
    return {"centres": (centres * spread)[centres[:, 0].argsort()].astype(np.float32), "spread": spread}


def of_tracks(
    styles: dict[str, Float[Array, "..."]], world: World, track: Int[Array, "agent"], settings: RolloutSettings
) -> Int[Array, "agent"]:
    gaps = (_described(world, track, settings).descriptor[:, None] - styles["centres"]) / styles["spread"]
    return (gaps**2).sum(axis=-1).argmin(axis=-1)
