"""Bench2Drive's arithmetic: from what happened on a route to its score and its success."""

from collections.abc import Mapping
from typing import NamedTuple

from common.arrays import Array, Bool, Float, Int

FACTORS = {
    "collisions_pedestrian": 0.5,
    "collisions_vehicle": 0.6,
    "collisions_layout": 0.65,
    "red_light": 0.7,
    "scenario_timeouts": 0.7,
    "yield_emergency_vehicle_infractions": 0.7,
    "stop_infraction": 0.8,
}
_EXCUSED = "min_speed_infractions"


class Record(NamedTuple):
    completion: Float[Array, "*route"]  # from 0 to 1
    completed: Bool[Array, "*route"]
    outside: Float[Array, "*route"]  # the share of the completed distance that was driven outside the route's lanes
    infractions: Mapping[str, Int[Array, "*route"]]  # how many of each kind, by Bench2Drive's names


def route_score(record: Record) -> Float[Array, "*route"]:
    """From 0 to 1. The Driving Score is its mean over all routes, in which a missing one counts as 0."""
    score = record.completion * (1 - record.outside)
    for name, count in record.infractions.items():
        score = score * FACTORS.get(name, 1.0) ** count
    return score


def success(record: Record) -> Bool[Array, "*route"]:
    """Completed, with no infraction but low speed."""
    clean = record.completed
    for name, count in record.infractions.items():
        clean = clean & ((count == 0) | (name == _EXCUSED))
    return clean
