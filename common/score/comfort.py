"""Comfort: six smoothed signals of a drive, each within its bounds at every step."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.scene import DT, State

BOUNDS = {
    "longitudinal_acceleration": (-4.05, 2.40),
    "lateral_acceleration": (-4.89, 4.89),
    "jerk": (-8.37, 8.37),
    "longitudinal_jerk": (-4.13, 4.13),
    "yaw_acceleration": (-1.93, 1.93),
    "yaw_rate": (-0.95, 0.95),
}


class Filter(NamedTuple):
    """A Savitzky-Golay filter: a derivative of the least-squares polynomial through a window of samples."""

    window: int
    degree: int
    derivative: int


class Rules(NamedTuple):
    acceleration: Filter
    jerk: Filter  # applied to accelerations that are already smoothed
    at_centre: bool  # move the longitudinal acceleration to the box centre, by nuPlan's formula


NAVSIM = Rules(Filter(41, 2, 0), Filter(41, 2, 1), at_centre=False)
NUPLAN = Rules(Filter(8, 2, 0), Filter(15, 2, 1), at_centre=True)
_BEFORE_JERK, _YAW_ACCELERATION, _YAW_RATE = Filter(8, 2, 0), Filter(5, 3, 2), Filter(5, 2, 1)


@functools.cache
def _weights(window: int, degree: int, derivative: int) -> np.ndarray:
    """Row i reads the fit at sample i of the window. One more row reads it at the middle."""
    times = (np.arange(window) - (window - 1) / 2) * DT
    coefficients = np.linalg.pinv(np.vander(times, degree + 1, increasing=True))
    read = np.append(times, 0.0)[:, None]
    terms = (
        math.perm(n, derivative) * read ** (n - derivative) * coefficients[n] for n in range(derivative, degree + 1)
    )
    return sum(terms, np.zeros((window + 1, window))).astype(np.float32)


def smooth(signal: Float[Array, "time"], kind: Filter, count: Int[Array, ""] | int) -> Float[Array, "time"]:
    """The first `count` samples, filtered as SciPy does; the last output is repeated after them.

    Either end is read off one polynomial. Elsewhere an even window is read half a step late.
    """
    xp, window = geometry.library(count), min(kind.window, len(signal))
    step = xp.minimum(xp.arange(len(signal)), count - 1)
    start = xp.maximum(xp.minimum(step - (window - 1) // 2, count - window), 0)
    row = xp.where((step >= window // 2) & (step < count - window // 2), window, step - start)
    weights = xp.asarray(_weights(window, kind.degree, kind.derivative))[row]
    columns = start[:, None] + xp.arange(window)
    if xp is jnp:
        return (weights * jnp.asarray(signal)[columns]).sum(axis=1)
    matrix = np.zeros((len(signal), len(signal)), np.float32)
    np.put_along_axis(matrix, columns, weights, axis=1)
    return jnp.dot(matrix, signal, precision="highest")


def extrema(
    states: Float[Array, "time 11"],
    axle_to_centre: Float[Array, ""] | float,
    rules: Rules,
    count: Int[Array, ""] | None = None,
) -> Float[Array, "6 2"]:
    """The least and greatest value of each signal, in the order of `BOUNDS`.

    With `count`, the drive is the first `count` states alone. That is exact if they fill the longest window.
    """
    steps = len(states) if count is None else count
    states = jnp.where(jnp.arange(len(states))[:, None] < steps, states, 0.0)
    forward, sideways, heading = states[:, State.AX], states[:, State.AY], geometry.unwrap(states[:, State.HEADING])
    magnitude = jnp.hypot(forward, sideways)
    if rules.at_centre:
        forward += axle_to_centre * (states[:, State.YAW_RATE] ** 2 + states[:, State.YAW_ACC])
    signals = jnp.stack(
        [
            smooth(forward, rules.acceleration, steps),
            smooth(sideways, rules.acceleration, steps),
            smooth(smooth(magnitude, _BEFORE_JERK, steps), rules.jerk, steps),
            smooth(smooth(forward, _BEFORE_JERK, steps), rules.jerk, steps),
            smooth(heading, _YAW_ACCELERATION, steps),
            smooth(heading, _YAW_RATE, steps),
        ]
    )
    return jnp.stack([signals.min(axis=1), signals.max(axis=1)], axis=1)


def within_bounds(ranges: Float[Array, "6 2"], scale: float = 1.0) -> Bool[Array, "6"]:
    """Whether each signal of `extrema` stays strictly inside `scale` times its bounds."""
    low, high = scale * np.float32(list(BOUNDS.values())).T
    return (ranges[:, 0] > low) & (ranges[:, 1] < high)


def comfortable(
    states: Float[Array, "time 11"],
    axle_to_centre: Float[Array, ""] | float,
    rules: Rules,
    count: Int[Array, ""] | None = None,
) -> Bool[Array, ""]:
    return within_bounds(extrema(states, axle_to_centre, rules, count)).all()
