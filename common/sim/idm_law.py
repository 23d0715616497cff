"""The Intelligent Driver Model's acceleration, as nuPlan and PDM-Closed apply it."""

import math
from typing import NamedTuple

import jax.numpy as jnp

from common.arrays import Array, Float


class Law(NamedTuple):
    acceleration: float  # m/s^2, the most
    braking: float  # m/s^2, the most
    exponent: int
    min_gap: float = 1.0  # metres
    headway: float = 1.5  # seconds


TRAFFIC = Law(acceleration=1.0, braking=2.0, exponent=4)
PDM = Law(acceleration=1.5, braking=3.0, exponent=10)


def acceleration(
    law: Law,
    speed: Float[Array, "..."],
    target_speed: Float[Array, "..."] | float,
    gap: Float[Array, "..."],
    lead_speed: Float[Array, "..."] | float,
) -> Float[Array, "..."]:
    """The gap is floored at `law.min_gap`. The wanted gap is not floored, so a fast leader can also cause braking."""
    closing = speed * (speed - lead_speed) / (2 * math.sqrt(law.acceleration * law.braking))
    crowding = (law.min_gap + law.headway * speed + closing) / jnp.maximum(gap, law.min_gap)
    free = 1 - (speed / target_speed) ** law.exponent
    return jnp.clip(law.acceleration * (free - crowding**2), -law.braking, law.acceleration)
