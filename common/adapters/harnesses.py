"""What the server does for each harness: from its view of the world to a log, and from a plan to its answer."""

import collections
import functools
import io
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from PIL import Image

from common import geometry
from common.adapters.pilot import Pilot
from common.adapters.request import Request
from common.arrays import Array
from common.data import drive, images, navsim
from common.data.bench2drive import carla
from common.data.nuplan.city import City
from common.errors import require
from common.scene import DT, Cameras, Command, Kind, Light, State
from common.vehicle import pid

_SAMPLES, _CAMERAS, _PIXELS, _ROWS = range(1, 101), range(1, 9), range(1, 4097), range(100_001)
_NO_BOXES, _NO_LIGHTS = np.zeros((0, drive.BOX_COLUMNS)), np.zeros((0, 3), int)
_JPEG_QUALITY = 20  # of Bench2Drive's images


def navsim_plan(pilot: Pilot, request: Request) -> dict[str, Any]:
    """NAVSIM's scenes are independent, so nothing is remembered."""
    sight, ego = pilot.sight, request.array("ego", float, _SAMPLES, 7)
    pixels = request.array("images", np.uint8, _SAMPLES, _CAMERAS, _PIXELS, _PIXELS, 3)
    shots, count = pixels.shape[:2]
    cameras = images.cameras_of(
        sight,
        request.array("ages", np.int64, shots),
        lambda shot, camera: Image.fromarray(pixels[shot, camera]),
        request.array("intrinsics", float, count, 3, 3),
        navsim.mounts(request.array("rotations", float, count, 3, 3), request.array("translations", float, count, 3)),
    )
    driven = drive.Drive(np.column_stack([navsim.PERIOD * np.arange(len(ego)), ego]), _NO_BOXES, _NO_LIGHTS)
    log = drive.log_of(pilot.recent(driven), drive.PACIFICA, navsim.PERIOD)
    observation = pilot.by_camera(log, request.whole("command", 0, Command.UNKNOWN), cameras)
    return {"poses": pilot.plan(pilot.planner.init_state(), observation, 0)[0].poses}


class NuPlanEpisode:
    """The route is repaired once, where the ego starts, and followed along all that it has driven."""

    def __init__(self, pilot: Pilot, cities: Callable[[str], City]) -> None:
        self._pilot, self._cities, self._state = pilot, cities, pilot.planner.init_state()
        self._route: np.ndarray | None = None
        self._trail = np.zeros((0, 2))

    def step(self, request: Request, step: int) -> dict[str, Any]:
        pilot, city, ego = self._pilot, self._cities(request.text("map")), request.array("ego", float, _SAMPLES, 7)
        frames = drive.frames_at(request.array("times", np.int64, len(ego)), round(DT * 1e6))
        boxes, lights = request.array("boxes", float, _ROWS, 11).copy(), request.array("lights", np.int64, _ROWS, 2)
        for name, column, count in ("sample", boxes[:, 0], len(ego)), ("kind", boxes[:, 2], len(Kind)):
            odd = np.setdiff1d(column, np.arange(count))[:1].tolist()
            require(not odd, f"A box's {name}", odd, f"a whole number from 0 to {count - 1}")
        boxes[:, drive.FRAME] = frames[boxes[:, 0].astype(int)]
        lights = np.column_stack([np.full(len(lights), frames[-1]), lights[:, 0], lights[:, 1].clip(0, Light.UNKNOWN)])
        driven = pilot.recent(drive.Drive(np.column_stack([frames, ego]), boxes, city.lights(lights)))
        log = drive.log_of(driven, drive.PACIFICA)

        if self._route is None:
            self._route = city.route(request.array("route", np.int64, range(1001)).tolist(), ego[-1, :3])
        self._trail = np.concatenate([self._trail, ego[-1:, :2] if len(self._trail) else ego[:, :2]])
        log = drive.with_route(
            log, self._route, np.full(log.offsets[1], city.finder.steps(self._route, self._trail)[-1])
        )
        held, self._state = pilot.plan(self._state, pilot.on_map(log, city.cropper), step)
        return {"poses": geometry.to_world(held.poses.astype(float), ego[-1, :3])}


@functools.partial(jax.jit, static_argnums=0)
def _control(name: str, memory: pid.Memory, plan: pid.Held, age: Array, state: Array) -> tuple[pid.Pedals, pid.Memory]:
    controller = pid.CONTROLLERS[name]
    return pid.control(controller, memory, state[State.VX], *controller.read(plan, age, state, carla.LINCOLN))


class Bench2DriveEpisode:
    """Steps are ticks of 0.05 s. The ego's past is reckoned from its speed and compass, since GNSS is too noisy."""

    def __init__(self, pilot: Pilot) -> None:
        self._pilot, self._sight, self._state = pilot, pilot.sight, pilot.planner.init_state()
        named = getattr(pilot.planner, "controller", "")
        self._controller = named if named in pid.CONTROLLERS else "zoo"
        self._memory, self._pose = pid.start(pid.CONTROLLERS[self._controller]), np.zeros(3)
        self._past = collections.deque[np.ndarray](maxlen=pilot.present + 1)
        self._shots = collections.deque[Cameras](maxlen=(self._sight.frames - 1) * self._sight.frame_stride + 1)

    def step(self, request: Request, step: int) -> dict[str, Any]:
        motion = request.array("motion", float, 4)
        speed, heading = motion[1], np.pi / 2 - motion[0]
        pose = geometry.advance(np.append(self._pose[:2], heading), speed * pid.TICK)
        if step % 2 == 0:
            command, shot = carla.command_of(request.whole("command", -1, 6)), self._shot(request)
            self._past.append(np.hstack([step // 2, pose, carla.dynamics_of(motion[1:2], motion[None, 2:])[0]]))
            self._shots.append(shot)
            self._replan(command, step // 2)
        state = np.zeros(len(State), np.float32)
        state[:3], state[State.VX], self._pose = geometry.to_local(pose, self._past[-1][1:4]), speed, pose
        pedals, self._memory = _control(
            self._controller, self._memory, self._held, np.float32(step % 2 * pid.TICK), state
        )
        return {name: float(value) for name, value in pedals._asdict().items()}

    def _shot(self, request: Request) -> Cameras:
        """CARLA's BGRA images, compressed like the data set's."""
        pixels = request.array("images", np.uint8, _CAMERAS, _PIXELS, _PIXELS, 4)

        def picture(_: int, camera: int) -> Image.Image:
            file, size = io.BytesIO(), pixels.shape[2:0:-1]
            Image.frombytes("RGB", size, pixels[camera].data, "raw", "BGRX").save(file, "JPEG", quality=_JPEG_QUALITY)
            return Image.open(file)

        intrinsics = request.array("intrinsics", float, len(pixels), 3, 3)
        mounts = carla.mounts(request.array("cam2ego", float, len(pixels), 4, 4))
        return images.cameras_of(self._sight._replace(frames=1), np.zeros(1, int), picture, intrinsics, mounts)

    def _replan(self, command: int, clock: int) -> None:
        pilot, shots = self._pilot, self._shots
        ages = np.arange(len(shots))[::-1]
        cameras = images.cameras_of(
            self._sight, ages, lambda shot, camera: Image.fromarray(shots[shot].images[0, camera]), *shots[-1][1:]
        )
        log = drive.log_of(pilot.recent(drive.Drive(np.array(self._past), _NO_BOXES, _NO_LIGHTS)), carla.LINCOLN)
        self._held, self._state = pilot.plan(self._state, pilot.by_camera(log, command, cameras), clock)
