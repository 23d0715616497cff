"""Who is to blame for a contact, by the rule that nuPlan and NAVSIM share."""

import math
from typing import NamedTuple

from common import geometry
from common.arrays import Array, Bool, Float
from common.geometry import Box

STOPPED = 0.05  # m/s
_COS_30 = math.cos(math.radians(30))


class Bearing(NamedTuple):
    ahead: Bool[Array, "..."]  # under 30 degrees off the ego's heading
    behind: Bool[Array, "..."]  # over 150 degrees


def bearing(ego: Box, axle_to_centre: Float[Array, "..."], other: Box) -> Bearing:
    """Where the centre of `other` lies, seen from the ego's rear axle."""
    dx, dy = other.x - ego.x + axle_to_centre * ego.cos, other.y - ego.y + axle_to_centre * ego.sin
    along, bound = dx * ego.cos + dy * ego.sin, _COS_30 * geometry.library(dx).sqrt(dx * dx + dy * dy)
    return Bearing(along > bound, along < -bound)


def at_fault(
    ego: Box,
    axle_to_centre: Float[Array, "..."],
    ego_speed: Float[Array, "..."],
    out_of_lane: Bool[Array, "..."],
    other: Box,
    other_stands: Bool[Array, "..."],
) -> Bool[Array, "..."]:
    """Whether a contact between these boxes would be the ego's fault.

    A standing ego is never at fault. A moving one is when the other object stands; otherwise never when it is hit
    from behind, always with its front bumper, and with its side only while it is out of its lane.
    """
    bumper = ego.shifted(ego.half_length * ego.cos, ego.half_length * ego.sin)._replace(half_length=0 * ego.half_length)
    struck = ~bearing(ego, axle_to_centre, other).behind & (geometry.overlap(bumper, other) | out_of_lane)
    return (ego_speed > STOPPED) & (other_stands | struck)
