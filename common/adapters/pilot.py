"""A planner that is handed logs which end at the present. Their scenes are cut as the loader cuts them."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from common.data import drive, sizing
from common.data.crop import MapCropper
from common.data.log import Log
from common.data.window import cut_scene
from common.errors import InputError
from common.eval.protocols import Driver
from common.method import Params, Sensing
from common.roadmap import Lanes, RoadMap, shapes_of
from common.scene import Cameras, Observation, Sight, View
from common.score.pdms import densify
from common.sim import closed_loop
from common.vehicle.pid import Held

_NO_SHAPES, _NO_LANES, _NO_LINKS = shapes_of([]), np.zeros(0, np.int32), np.zeros((0, 1), np.int32)
_NO_MAP = RoadMap(
    Lanes(_NO_SHAPES, _NO_SHAPES, _NO_LANES, np.zeros(0), _NO_LINKS, _NO_LINKS, _NO_LANES, _NO_LANES, _NO_LANES),
    *[_NO_SHAPES] * (len(RoadMap._fields) - 1),
)


class Pilot:
    def __init__(self, driver: Driver, view: View) -> None:
        self.planner, self._params = driver.planner, jax.device_put(driver.params)
        self.view = dataclasses.replace(view, future=0, min_future=0)
        self.present = view.history + 10  # its frame in the logs; rates need two earlier samples, even at 2 Hz
        self._compiled, self._blind = jax.jit(self._plan), MapCropper(_NO_MAP)

    def recent(self, driven: drive.Drive) -> drive.Drive:
        """The end of a drive, with its last frame at `present`."""
        last = int(driven.ego[-1, drive.FRAME])
        return driven.during(last - self.present, last)

    @functools.cached_property
    def sight(self) -> Sight:
        """Refuses a planner that reads boxes or a map."""
        if self.view.sight and isinstance(self.planner, Sensing):
            standing = drive.Drive(np.zeros((1, 8)), np.zeros((0, drive.BOX_COLUMNS)), np.zeros((0, 3), int))
            log = drive.log_of(self.recent(standing), drive.PACIFICA)
            cameras = Cameras(np.zeros((1, 1, 1, 1, 3), np.uint8), np.eye(3)[None], np.eye(4)[None])
            if not jax.eval_shape(self.planner.sense, self.by_camera(log, 0, cameras)).objects.kind.size:
                return self.view.sight
        raise InputError("The served planner reads boxes and a map, but this harness gives only cameras.")

    def by_camera(self, log: Log, command: int, cameras: Cameras) -> Observation:
        log = log._replace(commands=np.full(self.present + 1, command))
        scene = cut_scene(log, self._blind, 0, self.present, View(self.view.history, 0, 0))
        return scene._replace(cameras=cameras).observe()

    def on_map(self, log: Log, cropper: MapCropper) -> Observation:
        """Shapes only grow, so the planner is compiled again only when a scene would not fit."""
        self.view, scene = sizing.roomy(self.view, functools.partial(cut_scene, log, cropper, 0, self.present))
        return scene.observe()

    def plan(self, state: Any, observation: Observation, clock: int) -> tuple[Held, Any]:
        """In the frame of the ego's present pose."""
        held, usable, state = self._compiled(self._params, state, observation._replace(clock=np.int32(clock)))
        if not usable:
            raise InputError("The planner's plan is not finite.")
        return jax.device_get(held), state

    def _plan(self, params: Params, state: Any, observation: Observation) -> tuple[Held, Any, Any]:
        key = jax.random.fold_in(jax.random.key(0), observation.clock)
        plan, state = self.planner.plan(params, state, observation, key)
        poses, usable = closed_loop.timed(plan)
        path = None if plan.path is None else jnp.concatenate([poses[:1, :2], plan.path])
        usable &= path is None or jnp.isfinite(path).all()
        return Held(densify(poses[0], poses[1:], int(plan.stride)), path), usable, state
