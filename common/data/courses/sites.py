"""The hazards by ability, and the lanes of a map at which each can be set."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from common import geometry
from common.arrays import Int
from common.data.courses import hazards
from common.data.courses.hazards import Script, Stage
from common.data.courses.streets import STRAIGHT, Streets
from common.roadmap import Control

type Sites = Int[np.ndarray, "_ 2"]  # the ego's lane at the hazard, and the lane that the hazard comes from or -1


class Hazard(NamedTuple):
    name: str
    sites: Callable[[Streets], Sites]
    script: Callable[[Stage], Script]
    street: tuple[float, float] | None = None  # no junction lies between these places
    turns: bool = True  # the route may turn later. It may not if the ego could be in another lane by then


def _paired(chosen: np.ndarray, other: np.ndarray | int = -1) -> Sites:
    return np.column_stack(np.broadcast_arrays(np.arange(len(chosen)), other))[chosen]


def _any_lane(streets: Streets) -> Sites:
    return _paired(~streets.lanes.is_connector)


def _outer_lane(streets: Streets) -> Sites:
    return _paired(~streets.lanes.is_connector & (streets.lanes.right < 0))


def _two_lanes(streets: Streets) -> Sites:
    beside = np.where(streets.lanes.left >= 0, streets.lanes.left, streets.lanes.right)
    return _paired(~streets.lanes.is_connector & (beside >= 0), beside)


def _single_lane(streets: Streets) -> Sites:
    lanes, opposite = streets.lanes, np.array([streets.opposite(pose) for pose in streets.entry])
    return _paired(~lanes.is_connector & (lanes.left < 0) & (lanes.right < 0) & (opposite >= 0), opposite)


def _lights(streets: Streets) -> Sites:
    return _paired(streets.usable & (streets.signal >= 0))


def _stop_signs(streets: Streets) -> Sites:
    return _paired(streets.control == Control.STOP)


class _Conflicts(NamedTuple):
    """Pairs of connectors that touch, of which the second goes straight on from another street, and has priority."""

    pairs: Sites
    turn: np.ndarray  # the first one's: 1 is left, -1 right, 0 straight on
    oncoming: np.ndarray
    merges: np.ndarray


def _conflicts(streets: Streets) -> _Conflicts:
    connectors = streets.lanes.is_connector & streets.usable
    pairs = np.argwhere(streets.touches & connectors[:, None] & connectors & (abs(streets.turn) < STRAIGHT))
    own, other = pairs.T
    angle = abs(geometry.wrap(streets.entry[other, 2] - streets.entry[own, 2]))
    turn, oncoming = np.sign(streets.turn[own]) * (abs(streets.turn[own]) > STRAIGHT), angle > np.pi - STRAIGHT
    together = [streets.signal[b] >= 0 and streets.green_with(a)[streets.signal[b]] for a, b in pairs.tolist()]
    unsignalled = (streets.control[other] < 0) & ((streets.control[own] == Control.YIELD) | oncoming)
    kept = np.where(streets.signal[own] >= 0, np.array(together, bool), unsignalled) & (angle > STRAIGHT)
    merges = streets.lanes.successors[own, 0] == streets.lanes.successors[other, 0]
    return _Conflicts(pairs[kept], turn[kept], oncoming[kept], merges[kept])


def _junction(wanted: Callable[[_Conflicts], np.ndarray]) -> Callable[[Streets], Sites]:
    return lambda streets: (found := _conflicts(streets)).pairs[wanted(found)]


_WORKS = 6.5  # metres
_AROUND = -35.0, 30.0
ABILITIES = {
    "merging": (
        Hazard("joining_a_flow", _junction(lambda c: c.merges & (c.turn < 0)), hazards.junction_flow),
        Hazard("lane_ends", _two_lanes, hazards.lane_ends, (-35.0, 45.0), turns=False),
        Hazard("turn_into_traffic", _junction(lambda c: c.merges & (c.turn > 0)), hazards.junction_flow),
    ),
    "overtaking": (
        Hazard("parked_vehicle", _two_lanes, hazards.blockage(0.0), _AROUND, turns=False),
        Hazard("road_works_oncoming", _single_lane, hazards.blockage_with_oncoming(_WORKS), _AROUND),
        Hazard("road_works", _two_lanes, hazards.blockage(_WORKS), _AROUND, turns=False),
        Hazard("parked_vehicle_oncoming", _single_lane, hazards.blockage_with_oncoming(0.0), _AROUND),
    ),
    "emergency_brake": (
        Hazard("lead_brakes", _any_lane, hazards.lead_brakes, (-35.0, 15.0)),
        Hazard("cut_in", _two_lanes, hazards.cut_in, (-50.0, 15.0)),
        Hazard("pedestrian", _outer_lane, hazards.pedestrian, (-35.0, 15.0)),
    ),
    "give_way": (
        Hazard("unprotected_left", _junction(lambda c: c.oncoming & (c.turn > 0)), hazards.junction_flow),
        Hazard("crossing", _junction(lambda c: ~c.oncoming & ~c.merges & (c.turn == 0)), hazards.junction_flow),
        Hazard("intruder", _single_lane, hazards.intruder, (-30.0, 40.0)),
    ),
    "traffic_signs": (
        Hazard("red_light", _lights, hazards.red_light),
        Hazard("stop_sign", _stop_signs, hazards.stop_sign),
    ),
}
