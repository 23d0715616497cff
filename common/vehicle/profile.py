"""The speed and curvature that the tracker reads off a plan, by regularised least squares."""

import enum
import functools

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Float
from common.scene import DT

_SPEED_PENALTY = 1e-4
_FIRST_CURVATURE_PENALTY = 1e-10


class Penalty(enum.Enum):
    """What smooths the speeds. NAVSIM's "jerk" penalty acts on acceleration, except in its last term."""

    NUPLAN = "nuplan"
    NAVSIM = "navsim"


@functools.cache
def _speed_filter(steps: int, penalty: Penalty) -> np.ndarray:
    """The constant matrix from advances per step to speeds, solved in float64."""
    acceleration = np.diff(np.eye(steps), axis=0) / DT
    jerk = np.diff(acceleration, axis=0)
    rows = jerk if penalty is Penalty.NUPLAN else np.concatenate([acceleration[:-2], jerk[-1:]])
    return np.linalg.solve(DT**2 * np.eye(steps) + _SPEED_PENALTY * rows.T @ rows, DT * np.eye(steps))


def _curvature(advance: Float[Array, "step"], turn: Float[Array, "step"]) -> Float[Array, "step"]:
    """Minimises sum (turn - advance K)^2 + sum (K' - K)^2.

    The tridiagonal system is singular in float32 for a standing plan. This elimination never subtracts, so it holds.
    """

    def eliminate(carry: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        weight, target = row[0] + carry[0], row[1] + carry[1]
        return (weight / (1 + weight), target / (1 + weight)), jnp.stack([weight, target])

    def substitute(later: Array, row: Array) -> tuple[Array, Array]:
        curvature = (row[1] + later) / (1 + row[0])
        return curvature, curvature

    start = jnp.float32(_FIRST_CURVATURE_PENALTY), jnp.float32(0)
    rows = jax.lax.scan(eliminate, start, (advance**2, advance * turn))[1]
    last = rows[-1, 1] / rows[-1, 0]
    return jnp.append(jax.lax.scan(substitute, last, rows[:-1], reverse=True)[1], last)


def fit(poses: Float[Array, "pose 3"], penalty: Penalty) -> tuple[Float[Array, "pose-1"], Float[Array, "pose-1"]]:
    """Speed (m/s) and curvature (1/m) between poses 0.1 s apart. Speed is signed, along the planned heading."""
    change = jnp.diff(poses, axis=0)
    advance = change[:, 0] * jnp.cos(poses[:-1, 2]) + change[:, 1] * jnp.sin(poses[:-1, 2])
    speed = jnp.dot(_speed_filter(len(advance), penalty).astype(np.float32), advance, precision="highest")
    return speed, _curvature(DT * speed, geometry.wrap(change[:, 2]))
