"""Schematic images of an observation, from cameras and from above."""

import jax
import jax.numpy as jnp
import numpy as np

from common.arrays import Array, Bool, Float, Int, UInt8
from common.errors import InputError
from common.roadmap import RoadMap
from common.scene import Observation
from common.sim import canvas, pinhole, raster, render_boxes, render_ground, render_solids


def render(
    observation: Observation,
    intrinsics: Float[Array, "camera 3 3"],
    camera_to_ego: Float[Array, "camera 4 4"],
    shape: tuple[int, int],
    step: int | Int[Array, ""] = -1,
) -> UInt8[Array, "camera height width 3"]:
    """RGB images of (height, width) pixels, with the ego and the objects as at `step`, and the present lights."""
    poses = jnp.asarray(observation.ego.pose)
    cameras = jax.vmap(pinhole.place, (0, 0, None))(intrinsics, camera_to_ego, poses[step])
    images = render_ground.draw(observation.map, poses[-1], cameras, shape)
    images = jax.vmap(render_boxes.draw, (0, None, 0))(images, render_solids.gather(observation, step), cameras)
    return canvas.to_rgb(images)


def drivable_grid(map: RoadMap, x: Float[np.ndarray, "x"], y: Float[np.ndarray, "y"]) -> Bool[Array, "x y"]:
    """Whether most of each cell is drivable, as PDMS counts it. `x` and `y` are the cells' evenly spaced centres."""
    if not len(map.blocks.segments):
        raise InputError("A drivable grid needs roadblock polygons, and the map has none. See cameras.with_layers.")
    (row_scale, row_shift), (column_scale, column_shift) = _to_cells("x", x), _to_cells("y", y)
    homography = np.array([[[0, column_scale, column_shift], [row_scale, 0, row_shift], [0, 0, 1]]], np.float32)
    return raster.fill(render_ground.road(map), 1, homography, (len(x), len(y)))[0, 0] > 0.5


def _to_cells(name: str, centres: np.ndarray) -> tuple[float, float]:
    """The scale and shift from metres to cells."""
    steps = np.diff(centres)
    if not len(steps) or not steps[0] or not np.allclose(steps, steps[0], rtol=1e-3):
        raise InputError(f"The grid's {name} is {centres}, but must be two or more evenly spaced values.")
    return float(1 / steps.mean()), float(0.5 - centres[0] / steps.mean())
