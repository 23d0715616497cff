"""A served run as an agent of NAVSIM v1.1, for its scorer and for its script that writes a submission."""

from __future__ import annotations

from typing import Any

import numpy as np
from drivejax_client import ADDRESS, ServerError, ask
from navsim.agents.abstract_agent import AbstractAgent
from navsim.common.dataclasses import SensorConfig, Trajectory

_YAWS = {"f0": 0, "l0": 55, "l1": 111, "l2": 141, "b0": 180, "r2": -141, "r1": -111, "r0": -55}  # degrees to the left
_PERIOD, _HISTORY, _POSES = 5, 4, 8  # steps of 0.1 s between frames; frames; poses of a trajectory


class Agent(AbstractAgent):
    def __init__(self, address: str = ADDRESS) -> None:
        super().__init__()
        self._address = address
        self._wanted: tuple[list[str], list[int]] | None = None

    def name(self) -> str:
        return "drivejax"

    def initialize(self) -> None:
        self._cameras_and_frames()

    def _cameras_and_frames(self) -> tuple[list[str], list[int]]:
        """Only the images that the planner takes are loaded and sent."""
        if self._wanted is None:
            sight = ask(self._address, "about")["sight"]
            if sight is None:
                raise ServerError("The served planner has no cameras, but NAVSIM gives an agent no boxes and no map.")
            names = {min(_YAWS, key=lambda name: abs((_YAWS[name] - yaw + 180) % 360 - 180)) for yaw in sight["yaws"]}
            ages = sight["frame_stride"] * np.arange(sight["frames"])
            frames = np.unique(np.maximum(_HISTORY - 1 + -ages // _PERIOD, 0))
            self._wanted = [f"cam_{name}" for name in sorted(names)], frames.tolist()
        return self._wanted

    def get_sensor_config(self) -> SensorConfig:
        names, frames = self._cameras_and_frames()
        return SensorConfig(**{**vars(SensorConfig.build_no_sensors()), **dict.fromkeys(names, frames)})

    def compute_trajectory(self, agent_input: Any) -> Trajectory:
        (names, frames), statuses = self._cameras_and_frames(), agent_input.ego_statuses
        shots = [[getattr(agent_input.cameras[frame], name) for name in names] for frame in frames]
        poses = ask(
            self._address,
            "navsim",
            ego=np.array([[*each.ego_pose, *each.ego_velocity, *each.ego_acceleration] for each in statuses], float),
            command=int(np.argmax(statuses[-1].driving_command)),
            ages=_PERIOD * (len(statuses) - 1 - np.array(frames, np.int64)),
            images=np.array([[camera.image for camera in shot] for shot in shots]),
            intrinsics=np.array([camera.intrinsics for camera in shots[-1]], float),
            rotations=np.array([camera.sensor2lidar_rotation for camera in shots[-1]], float),
            translations=np.array([camera.sensor2lidar_translation for camera in shots[-1]], float),
        )["poses"]
        return Trajectory(poses.take(_PERIOD * np.arange(1, _POSES + 1), axis=0, mode="clip").astype(np.float32))
