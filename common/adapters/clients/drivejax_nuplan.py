"""A served run as a planner of nuPlan's simulation."""

from __future__ import annotations

import uuid
from typing import Any

import numpy as np
from drivejax_client import ADDRESS, ask
from nuplan.common.actor_state.ego_state import EgoState
from nuplan.common.actor_state.state_representation import StateSE2, StateVector2D, TimePoint
from nuplan.planning.simulation.observation.observation_type import DetectionsTracks
from nuplan.planning.simulation.planner.abstract_planner import AbstractPlanner
from nuplan.planning.simulation.trajectory.interpolated_trajectory import InterpolatedTrajectory

_STEP = 100_000  # microseconds between the poses of a plan


class Planner(AbstractPlanner):
    def __init__(self, address: str = ADDRESS) -> None:
        self._address = address

    def name(self) -> str:
        return "drivejax"

    def observation_type(self) -> type:
        return DetectionsTracks

    def initialize(self, initialization: Any) -> None:
        self._episode, self._map = uuid.uuid4().hex, initialization.map_api.map_name
        self._route = np.array([int(each) for each in initialization.route_roadblock_ids if each.isdigit()], np.int64)

    def compute_planner_trajectory(self, current_input: Any) -> InterpolatedTrajectory:
        states = current_input.history.ego_states
        tracks: dict[str, int] = {}
        boxes = [
            [sample, tracks.setdefault(each.track_token, len(tracks)), int(each.tracked_object_type), *_box(each)]
            for sample, observation in enumerate(current_input.history.observations)
            for each in observation.tracked_objects
        ]
        lights = [(int(each.lane_connector_id), int(each.status)) for each in current_input.traffic_light_data or ()]
        poses = ask(
            self._address,
            "nuplan",
            episode=self._episode,
            step=int(current_input.iteration.index),
            map=self._map,
            route=self._route,
            times=np.array([state.time_us for state in states], np.int64),
            ego=np.array([_ego(state) for state in states], float),
            boxes=np.array(boxes, float).reshape(-1, 11),
            lights=np.array(lights, np.int64).reshape(-1, 2),
        )["poses"]
        # The tracker and the metrics read only the poses of a plan.
        now, zero = states[-1], StateVector2D(0.0, 0.0)
        car, times = now.car_footprint.vehicle_parameters, range(now.time_us, 2**62, _STEP)
        return InterpolatedTrajectory(
            [
                EgoState.build_from_rear_axle(StateSE2(*pose), zero, zero, 0.0, TimePoint(time), car)
                for pose, time in zip(poses.tolist(), times)
            ]
        )


def _ego(state: EgoState) -> list[float]:
    motion = state.dynamic_car_state
    return [*state.rear_axle, *motion.rear_axle_velocity_2d.array, *motion.rear_axle_acceleration_2d.array]


def _box(each: Any) -> list[float]:
    return [*each.center, each.velocity.x, each.velocity.y, each.box.length, each.box.width, each.box.height]
