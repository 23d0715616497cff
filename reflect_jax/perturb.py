"""Corrupting an expert's plan: masks for the draft to fill, and structure-aware perturbation for the edit to undo."""

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int, Key
from reflect_jax.settings import MASK, LossSettings

_KINDS = np.array([[True, False], [False, True], [True, True], [False, False]])  # longitudinal, lateral
_CHANCES = np.float32([0.3, 0.3, 0.3, 0.1])


def masked(tokens: Int[Array, "slot"], goal_visible: float, key: Key[Array, ""]) -> Int[Array, "slot"]:
    """Each slot is masked with one probability, which is uniform on (0, 1)."""
    draws = jax.random.uniform(key, (len(tokens) + 2,))
    spared = (np.arange(len(tokens)) >= len(tokens) - 2) & (draws[0] < goal_visible)
    return jnp.where((draws[2:] < draws[1]) & ~spared, MASK, tokens)


def stretch(points: Float[Array, "point 2"], factor: Float[Array, ""]) -> Float[Array, "point 2"]:
    """The same path from the origin, driven `factor` times as far. Past its end it keeps its last direction."""
    path = jnp.concatenate([jnp.zeros((1, 2)), points])
    steps = jnp.diff(path, axis=0)
    lengths = geometry.norm(steps)
    ends, wanted = lengths.cumsum(), factor * lengths.cumsum()[:, None]
    last = jnp.where(lengths > 1e-2, np.arange(len(points)), -1).max()
    covered = jnp.maximum(wanted - (ends - lengths), 0.0) / jnp.maximum(lengths, 1e-6)
    return (jnp.where(np.arange(len(points)) == last, covered, jnp.minimum(covered, 1.0))[..., None] * steps).sum(1)


def perturbed(
    points: Float[Array, "point 2"], settings: LossSettings, key: Key[Array, ""]
) -> tuple[Float[Array, "point 2"], Bool[Array, ""]]:
    """Also whether the path was left clean. Half keep their goal, as in a full frame; the rest are as in a lite one."""
    kind_key, amount_key = jax.random.split(key)
    used = jax.random.choice(kind_key, _KINDS, p=_CHANCES)
    along, across, keeps_goal = jax.random.uniform(amount_key, (3,), minval=-1.0)
    result = geometry.rotate(
        stretch(points, 1 + used[0] * along * settings.stretch), used[1] * across * settings.rotation
    )
    return result.at[-1].set(jnp.where(keeps_goal > 0, points[-1], result[-1])), ~used.any()
