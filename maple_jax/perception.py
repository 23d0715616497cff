"""From image patches to detections, map lines, traffic lights and motion."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx

from common import geometry
from common.arrays import Array, Float
from common.nn.layers import MLP, LayerNorm
from common.scene import Cameras, Observation, State
from common.sim import pinhole
from maple_jax.percept import Features, Line, Lines, Objects, Percept, Signal, Type, least, take
from maple_jax.qformer import QueryDecoder, Surround, anchors
from maple_jax.settings import INTERVAL, LINE_POINTS, RANGE, WAYPOINTS, PerceptionSettings

_DEPTHS = np.float32([4, 12, 40])  # metres along a ray, whose points encode a token's position
_RARE = -2.0  # where a class's logit starts
_TYPICAL_SIZE = np.float32([4.0, 1.8, 1.6])


class Detections(NamedTuple):
    """Every query's guess."""

    object_logits: Float[Array, "object type"]
    boxes: Float[Array, "object 9"]  # as `box_code` has them
    motion: Float[Array, "object waypoint 2"]  # displacements, 0.5 s each
    line_logits: Float[Array, "line kind"]
    points: Float[Array, "line point 2"]
    light_logits: Float[Array, "line signal+1"]  # the last says whether it governs the ego
    features: Features


def box_code(objects: Objects) -> Float[Array, "object 9"]:
    """Centre, log size, cosine and sine of the heading, and velocity."""
    log_size = jnp.log(jnp.maximum(objects.size, 0.1))
    return jnp.column_stack([objects.pose[:, :2], log_size, geometry.direction(objects.pose[:, 2]), objects.velocity])


class Perception(nnx.Module):
    def __init__(self, settings: PerceptionSettings, patch_width: int, remat: str, rngs: nnx.Rngs) -> None:
        self.settings, width = settings, settings.width
        self.projector = MLP(patch_width * math.prod(settings.merge), 2 * width, width, rngs)
        self.position, self.norm = MLP(3 * len(_DEPTHS) + 1, width, width, rngs, gain=0.5), LayerNorm(width)
        self.objects = QueryDecoder(settings, settings.object_queries, remat, rngs)
        self.map = QueryDecoder(settings, settings.map_queries, remat, rngs)
        self.detection_head = MLP(width, width, len(Type) + 9, rngs, gain=0.2)
        self.motion_head = MLP(width, width, 2 * WAYPOINTS, rngs, gain=0.2)
        self.map_head = MLP(width, width, len(Line) + 2 * LINE_POINTS + 4, rngs, gain=0.2)
        self.light_head = MLP(width, width, len(Signal) + 1, rngs, gain=0.2)

    def __call__(self, patches: Float[Array, "frame camera row column feature"], sensed: Observation) -> Detections:
        sight = self._sight(patches, sensed)
        (objects, around), (lines, along) = self.objects(sight), self.map(sight)
        logits, boxes, motion = self._objects(objects.astype(jnp.float32))
        line_logits, points = self._lines(lines.astype(jnp.float32))
        lights = self.light_head(lines.astype(jnp.float32)) + _RARE
        features = Features(jnp.concatenate([around, along]), objects, lines)
        return Detections(logits, boxes, motion, line_logits, points, lights, features)

    def _sight(self, patches: Array, sensed: Observation) -> Surround:
        frames, rows, columns = self.settings.merge
        merged = rearrange(patches, "(t f) n (h r) (w c) d -> t n h w (f r c d)", f=frames, r=rows, c=columns)
        assert sensed.cameras is not None
        origin, rays = _rays(sensed.cameras, *merged.shape[2:4])
        points = (origin[..., None, :] + rays[..., None, :] * _DEPTHS[:, None]) / _DEPTHS[:, None]
        shape, age = merged.shape[:-1], np.arange(len(merged), dtype=np.float32)[::-1]
        points = jnp.broadcast_to(points.reshape(*shape[1:], -1), (*shape, 3 * len(_DEPTHS)))
        place = jnp.concatenate([points, jnp.broadcast_to(age.reshape(-1, 1, 1, 1, 1), (*shape, 1))], axis=-1)
        tokens = self.norm(self.projector(merged) + self.position(place.astype(merged.dtype)))
        bearing = jnp.broadcast_to(rays[..., :2] / geometry.norm(rays[..., :2])[..., None], (*shape, 2))
        motion = sensed.ego.state[-1, np.array([State.VX, State.VY, State.YAW_RATE])]
        return Surround(tokens.reshape(-1, tokens.shape[-1]), bearing.reshape(-1, 2), motion)

    def _objects(self, features: Array) -> tuple[Array, Array, Array]:
        """Outputs are relative to the line of sight, along which a thing looks the same from any bearing."""
        bounds = np.cumsum([len(Type), 2, 3, 2])
        logits, polar, size, heading, velocity = jnp.split(self.detection_head(features), bounds, axis=-1)
        bearing, distance = anchors(len(features))
        centre = geometry.direction(bearing + polar[:, 0] / 4) * (distance * jnp.exp(jnp.tanh(polar[:, 1])))[:, None]
        velocity = geometry.rotate(5 * velocity, bearing)
        boxes = jnp.column_stack([centre, size + np.log(_TYPICAL_SIZE), geometry.rotate(heading, bearing), velocity])
        change = geometry.rotate(self.motion_head(features).reshape(-1, WAYPOINTS, 2), bearing[:, None])
        return logits + _RARE, boxes, INTERVAL * velocity[:, None] + change

    def _lines(self, features: Array) -> tuple[Array, Array]:
        """A line is a middle, a direction and each point's departure from them."""
        logits, middle, span, bends = jnp.split(self.map_head(features), np.cumsum([len(Line), 2, 2]), axis=-1)
        bearing, distance = anchors(len(features))
        middle = geometry.direction(bearing) * distance[:, None] + 10 * middle
        along = np.linspace(-10, 10, LINE_POINTS, dtype=np.float32)[:, None] * (span + np.float32([0.5, 0]))[:, None]
        return logits + _RARE, middle[:, None] + along + bends.reshape(-1, LINE_POINTS, 2)


def _rays(cameras: Cameras, rows: int, columns: int) -> tuple[Float[Array, "camera 1 1 3"], Array]:
    """Where each camera is, and its ray through the middle of each cell of a grid, for 1 m of depth."""
    placed = jax.vmap(pinhole.place, (0, 0, None))(cameras.intrinsics, cameras.camera_to_ego, jnp.zeros(3))
    height, width = cameras.images.shape[2:4]
    u, v = np.meshgrid((np.arange(columns) + 0.5) * width / columns, (np.arange(rows) + 0.5) * height / rows)
    pixels = np.stack([u, v, np.ones_like(u)], axis=-1, dtype=np.float32)
    return placed.position[:, None, None], pinhole.apply(placed.to_rays[:, None, None], pixels)


def believed(found: Detections, sensed: Observation, settings: PerceptionSettings) -> Percept:
    """The confident detections. Later losses reach perception through the features alone."""
    features, found = found.features, jax.lax.stop_gradient(found)
    sure, (centre, size, heading, velocity) = (
        math.log(settings.threshold / (1 - settings.threshold)),
        jnp.split(found.boxes, [2, 5, 7], axis=-1),
    )
    pose = jnp.column_stack([centre, jnp.arctan2(heading[:, 1], heading[:, 0])])
    valid = (found.object_logits.max(axis=-1) > sure) & (abs(centre) <= RANGE).all(axis=-1)
    objects = Objects(pose, velocity, jnp.exp(size), found.object_logits.argmax(axis=-1), valid)
    score, lights = found.line_logits.max(axis=-1), found.light_logits
    lines = Lines(
        found.points, found.line_logits.argmax(axis=-1), lights[:, :-1].argmax(axis=-1), lights[:, -1] > 0, score > sure
    )
    kept = least(-score, settings.lines)[0]
    features = features._replace(lines=features.lines[kept])
    return Percept(
        objects, take(lines, kept), features, sensed.ego.state[-1], sensed.ego.body.size, sensed.route.command
    )
