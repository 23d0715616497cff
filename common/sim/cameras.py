"""A rig of cameras, and what a planner that drives by them is given: real images if there are any, else drawn ones."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Float, Int
from common.errors import require
from common.roadmap import Shapes
from common.scene import Cameras, Observation, Sight, View
from common.sim.pinhole import project
from common.sim.render import drivable_grid, render

__all__ = ["Rig", "drivable_grid", "nearest_cameras", "project", "render", "sense", "with_images", "with_layers"]

_LAYERS = {
    "lanes": (256, 2048),
    "blocks": (128, 2048),
    "areas": (32, 1024),
    "markings": (128, 512),
    "crossings": (32, 128),
    "stop_lines": (32, 128),
    "signs": (32, 32),
}


@dataclasses.dataclass(frozen=True)
class Rig:
    """Like cameras at one point above the ego's centre line. Angles are in degrees; pixels need not be square."""

    yaws: tuple[float, ...] = (55.0, 0.0, -55.0)  # left is positive
    height: int = 32  # pixels
    width: int = 64
    horizontal_fov: float = 64.0
    vertical_fov: float = 28.0
    pitch: float = 7.0  # down is positive
    elevation: float = 2.4  # metres above the ground
    forward: float = 1.5  # metres ahead of the rear axle
    frames: int = 2
    frame_stride: int = 5  # steps between frames

    @property
    def history(self) -> int:
        """How many steps before the present the oldest frame is."""
        return (self.frames - 1) * self.frame_stride

    def check(self, section: str) -> None:
        """Refuses values that make no rig. `section` is the config's name for it."""
        yaws = len(self.yaws) > 0 and all(abs(yaw) <= 360 for yaw in self.yaws)
        require(yaws, f"{section}.yaws", self.yaws, "one or more angles from -360 to 360 degrees")
        for name in "height", "width", "frames", "frame_stride":
            require(getattr(self, name) >= 1, f"{section}.{name}", getattr(self, name), "at least 1")
        for name in "horizontal_fov", "vertical_fov":
            angle = getattr(self, name)
            require(0 < angle < 180, f"{section}.{name}", angle, "above 0 and below 180 degrees")
        require(abs(self.pitch) <= 90, f"{section}.pitch", self.pitch, "from -90 to 90 degrees")
        require(0 < self.elevation < math.inf, f"{section}.elevation", self.elevation, "a height above 0 metres")
        require(math.isfinite(self.forward), f"{section}.forward", self.forward, "a finite distance in metres")

    def calibration(self) -> tuple[Float[np.ndarray, "camera 3 3"], Float[np.ndarray, "camera 4 4"]]:
        """Intrinsics and camera-to-ego transforms."""
        yaws, pitch = np.radians(self.yaws), math.radians(self.pitch)
        centre = np.array([self.width, self.height]) / 2
        intrinsics = np.diag([*(centre / np.tan(np.radians([self.horizontal_fov, self.vertical_fov]) / 2)), 1.0])
        intrinsics[:2, 2] = centre
        right = np.column_stack([np.sin(yaws), -np.cos(yaws), np.zeros_like(yaws)])
        ahead = np.column_stack([math.cos(pitch) * geometry.direction(yaws), np.full_like(yaws, -math.sin(pitch))])
        camera_to_ego = np.tile(np.eye(4, dtype=np.float32), (len(yaws), 1, 1))
        camera_to_ego[:, :3, :3] = np.stack([right, np.cross(ahead, right), ahead], axis=-1)
        camera_to_ego[:, :3, 3] = self.forward, 0.0, self.elevation
        return np.tile(intrinsics.astype(np.float32), (len(yaws), 1, 1)), camera_to_ego


def with_layers(view: View) -> View:
    """`view` with the map layers that are drawn. Capacities that it already has are kept."""
    layers: dict[str, Any] = {
        name: tuple(own or needed for own, needed in zip(getattr(view, name), capacity, strict=True))
        for name, capacity in _LAYERS.items()
    }
    return dataclasses.replace(view, **layers)


def with_images(view: View, planner: object) -> View:
    """`view` with the real images for a planner's `rig`, if it has one."""
    rig = getattr(planner, "rig", None)
    return dataclasses.replace(view, sight=rig and Sight(*(getattr(rig, name) for name in Sight._fields)))


def nearest_cameras(camera_to_ego: Float[Array, "camera 4 4"], yaws: tuple[float, ...]) -> Int[Array, "yaw"]:
    """The camera that points nearest to each yaw, in degrees."""
    own = geometry.library(camera_to_ego).arctan2(camera_to_ego[:, 1, 2], camera_to_ego[:, 0, 2])
    return abs(geometry.wrap(own - np.radians(yaws)[:, None])).argmin(axis=1)


def sense(rig: Rig, observation: Observation, *, blank: bool = False) -> Observation:
    """The rig's images, the ego's own past and the command. Objects, map, lights and route have no entries left.

    `blank` makes the images black, as a control.
    """
    cameras = _drawn(rig, observation) if observation.cameras is None else _fitted(rig, observation.cameras)
    cameras = cameras._replace(images=jnp.zeros_like(cameras.images)) if blank else cameras

    def emptied(node: Any) -> Any:
        if isinstance(node, Shapes):
            return Shapes(node.segments[:0], jnp.zeros(1, np.int32), node.kind[:0])
        return node[:0]

    hidden = observation.objects, observation.map, observation.lights, observation.route.blocks
    objects, road_map, lights, blocks = jax.tree.map(emptied, hidden, is_leaf=lambda node: isinstance(node, Shapes))
    route = observation.route._replace(blocks=blocks)
    return observation._replace(objects=objects, map=road_map, lights=lights, route=route, cameras=cameras)


def _drawn(rig: Rig, observation: Observation) -> Cameras:
    """Frames from before the ego's history begins repeat its first step."""
    intrinsics, camera_to_ego = rig.calibration()
    valid = observation.ego.valid
    steps = jnp.maximum(len(valid) - 1 - rig.frame_stride * np.arange(rig.frames)[::-1], jnp.argmax(valid))
    images = jax.vmap(lambda step: render(observation, intrinsics, camera_to_ego, (rig.height, rig.width), step))(steps)
    return Cameras(images, jnp.asarray(intrinsics), jnp.asarray(camera_to_ego))


def _fitted(rig: Rig, cameras: Cameras) -> Cameras:
    """The real cameras that point nearest to the rig's yaws, at its size and number of frames."""
    images, intrinsics, camera_to_ego = map(jnp.asarray, cameras)
    frames, _, height, width, _ = images.shape
    chosen = nearest_cameras(camera_to_ego, rig.yaws)
    images = images[-rig.frames :, chosen].astype(np.float32)
    images = jax.image.resize(images, (*images.shape[:2], rig.height, rig.width, 3), "linear", precision="highest")
    images = jnp.pad((images + 0.5).astype(np.uint8), [(max(rig.frames - frames, 0), 0)] + [(0, 0)] * 4, mode="edge")
    scale = np.float32([[rig.width / width], [rig.height / height], [1]])
    return Cameras(images, intrinsics[chosen] * scale, camera_to_ego[chosen])
