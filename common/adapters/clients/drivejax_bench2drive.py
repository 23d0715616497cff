"""A served run as an agent of Bench2Drive's leaderboard. TEAM_CONFIG is the server's HOST:PORT."""

from __future__ import annotations

import json
import os
import pathlib
import uuid
from typing import Any

import carla
import numpy as np
from drivejax_client import ADDRESS, ask
from leaderboard.autoagents.autonomous_agent import AutonomousAgent, Track

# The data set's rig: x and y in metres, yaw and field of view in degrees, all as CARLA counts them.
_CAMERAS = {
    "CAM_FRONT": (0.8, 0.0, 0.0, 70.0),
    "CAM_FRONT_LEFT": (0.27, -0.55, -55.0, 70.0),
    "CAM_FRONT_RIGHT": (0.27, 0.55, 55.0, 70.0),
    "CAM_BACK": (-2.0, 0.0, 180.0, 110.0),
    "CAM_BACK_LEFT": (-0.32, -0.55, -110.0, 70.0),
    "CAM_BACK_RIGHT": (-0.32, 0.55, 110.0, 70.0),
}
_ELEVATION, _WIDTH, _HEIGHT = 1.6, 1600, 900
_EQUATOR = 6378137.0  # metres
_NEAR = 4.0  # metres before a point of the route at which its command begins


def get_entry_point() -> str:
    return "Agent"


def _mounted(kind: str, name: str, x: float, y: float = 0.0, z: float = 0.0, yaw: float = 0.0, **more: float) -> dict:
    return {"type": f"sensor.{kind}", "id": name, "x": x, "y": y, "z": z, "roll": 0.0, "pitch": 0.0, "yaw": yaw, **more}


def _calibration() -> dict[str, np.ndarray]:
    """In the form of a clip's annotations."""
    intrinsics, cam2ego = [], []
    for x, y, yaw, fov in _CAMERAS.values():
        focal, cos, sin = _WIDTH / 2 / np.tan(np.radians(fov) / 2), np.cos(np.radians(yaw)), np.sin(np.radians(yaw))
        intrinsics.append([[focal, 0, _WIDTH / 2], [0, focal, _HEIGHT / 2], [0, 0, 1]])
        cam2ego.append([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, _ELEVATION], [0, 0, 0, 1]])
    return {"intrinsics": np.array(intrinsics), "cam2ego": np.array(cam2ego)}


class _Route:
    """The thinned route, which has a point wherever the command changes. Places are metres east and north."""

    def __init__(self, plan: list[tuple[dict[str, float], Any]]) -> None:
        self._scale = _EQUATOR * np.cos(np.radians(plan[0][0]["lat"]))
        self._points = [self._place(point["lat"], point["lon"]) for point, _ in plan]
        self._commands, self._passed = [int(option.value) for _, option in plan], 0

    def _place(self, lat: float, lon: float) -> np.ndarray:
        return self._scale * np.array([np.radians(lon), np.arcsinh(np.tan(np.radians(lat)))])

    def command(self, lat: float, lon: float) -> int:
        """That of the last point reached. One that the car drives past in another lane counts too."""
        here = self._place(lat, lon)
        while self._passed + 1 < len(self._points):
            last, ahead = self._points[self._passed : self._passed + 2]
            if np.linalg.norm(ahead - here) > _NEAR and (ahead - here) @ (ahead - last) > 0:
                break
            self._passed += 1
        return self._commands[self._passed]


class Agent(AutonomousAgent):
    def setup(self, path_to_conf_file: str) -> None:
        """The harness appends `+SAVE_NAME` for each route."""
        pieces = path_to_conf_file.split("+")
        self.track, self._address, self._episode = Track.SENSORS, pieces[0] or ADDRESS, uuid.uuid4().hex
        self._folder = pathlib.Path(os.environ.get("SAVE_PATH", ".")) / pieces[-1]
        self._route, self._compass = _Route(self._global_plan), 0.0
        self._metrics: dict[int, Any] = {}
        ask(self._address, "about")

    def sensors(self) -> list[dict[str, Any]]:
        cameras = [
            _mounted("camera.rgb", name, x, y, _ELEVATION, yaw, width=_WIDTH, height=_HEIGHT, fov=fov)
            for name, (x, y, yaw, fov) in _CAMERAS.items()
        ]
        inertial = _mounted("other.imu", "IMU", -1.4, sensor_tick=0.05)
        satellite = _mounted("other.gnss", "GPS", -1.4, sensor_tick=0.01)
        return [*cameras, inertial, satellite, {"type": "sensor.speedometer", "id": "SPEED", "reading_frequency": 20}]

    def run_step(self, input_data: dict[str, tuple[int, Any]], timestamp: float) -> carla.VehicleControl:
        """The server plans at every second tick, the rate of the data set, and steers at every one."""
        tick, inertial, sight = len(self._metrics), input_data["IMU"][1], {}
        self._compass = float(inertial[-1]) if np.isfinite(inertial[-1]) else self._compass
        if tick % 2 == 0:
            sight = {"images": np.array([input_data[name][1] for name in _CAMERAS]), **_calibration()}
        pedals = ask(
            self._address,
            "bench2drive",
            episode=self._episode,
            step=tick,
            motion=np.nan_to_num(np.array([self._compass, input_data["SPEED"][1]["speed"], *inertial[:2]], float)),
            command=self._route.command(*input_data["GPS"][1][:2]),
            **sight,
        )
        self._metrics[tick] = self.get_metric_info()
        return carla.VehicleControl(throttle=pedals["throttle"], steer=pedals["steer"], brake=pedals["brake"])

    def destroy(self) -> None:
        """Writes what the official comfort score is computed from."""
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / "metric_info.json").write_text(json.dumps(self._metrics))
        ask(self._address, "end", episode=self._episode)
