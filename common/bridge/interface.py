"""A planner as a function from named arrays to named arrays, what the names mean, and frames to check it on."""

import dataclasses
import fnmatch
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common.arrays import Array, Float
from common.errors import require
from common.method import Params, Planner, Sensing
from common.scene import Command, Kind, Light, Observation, State

FRAME = (
    "Right-handed metres, radians and seconds, in the frame of the ego's rear axle at the present: x forward, y left. "
    "Time axes are at 10 Hz, oldest first, and end at the present. Padding comes last, and an index of -1 is none."
)
_CODES: dict[str, Any] = {"route.command": Command, "objects.kind": Kind, "lights": Light}
_MEANINGS = {
    "ego.state": f"[time, ({', '.join(each.name.lower() for each in State)})], with rates in the body's frame",
    "*.valid": "whether each step was observed",
    "*.size": "length, width and height",
    "ego.body.axle_to_centre": "from the rear axle forward to the centre of the box",
    "objects.pose": "[object, time, (x, y, heading)] of the centre of each box",
    "objects.velocity": "[object, time, (x, y)]",
    "objects.kind": "of each object",
    "cameras.images": "[frame, camera, row, column, (red, green, blue)], from 0 to 255 and not normalised",
    "cameras.intrinsics": "[camera, 3, 3], in the pixels of these images",
    "cameras.camera_to_ego": "[camera, 4, 4], from a camera's axes (right, down, forward) to the ego's",
    "route.command": "the next turn",
    "route.blocks": "the route's roadblocks in driving order, then -1",
    "lights": "at the entry of each lane",
    "clock": "steps of 0.1 s since the drive began",
    "map.*.segments": "[segment, (start, end), (x, y)] of all shapes, one after another",
    "map.*.offsets": "shape i is segments[offsets[i]:offsets[i + 1]]",
    "map.lanes.block": "each lane's roadblock",
    "map.lanes.speed_limit": "0 if unknown",
    "map.lanes.*": "indices of lanes",
    "poses": "[point, (x, y, heading)] of the rear axle, from one interval ahead",
    "path": "[point, (x, y)] to steer by, 1 m apart",
    "start": "the pose at the present, from which the plan begins",
    "complete": "false if part of the observation did not fit the planner's shapes",
}


def named(tree: Any, prefix: str = "") -> dict[str, Any]:
    """The leaves by their paths, such as "ego.state"."""
    leaves = jax.tree.leaves_with_path(tree)
    return {(prefix + jax.tree_util.keystr(path, simple=True, separator=".")).strip("."): x for path, x in leaves}


def filled(tree: Any, leaves: dict[str, Any], prefix: str = "") -> Any:
    """The inverse of `named`, in the form of `tree`."""
    return jax.tree.unflatten(jax.tree.structure(tree), [leaves[name] for name in named(tree, prefix)])


def describe(name: str, array: Any) -> dict[str, Any]:
    entry = {"shape": list(array.shape), "dtype": str(array.dtype)}
    if meaning := next((text for pattern, text in _MEANINGS.items() if fnmatch.fnmatch(name, pattern)), ""):
        entry["meaning"] = meaning
    if codes := _CODES.get(name):
        entry |= {"range": [0, len(codes) - 1], "codes": [each.name.lower() for each in codes]}
    return entry


class Frame(NamedTuple):
    observation: dict[str, np.ndarray]
    poses: Float[np.ndarray, "point 3"]  # JAX's plan
    first: bool  # of a drive


@dataclasses.dataclass(frozen=True, eq=False)
class Interface:
    """`example` fixes the shapes. It is as `sensed` gives it."""

    planner: Planner
    example: Observation

    @functools.cached_property
    def state(self) -> dict[str, np.ndarray]:
        return _on_host(named(self.planner.init_state(), "state."))

    @property
    def inputs(self) -> dict[str, Any]:
        """The key is one too, so that a planner that draws from it is refused rather than frozen."""
        return _on_host(named(self.example)) | self.state | {"key": jax.random.key(0)}

    def __call__(self, params: Params, inputs: dict[str, Array]) -> dict[str, Array]:
        state = filled(self.planner.init_state(), inputs, "state.")
        plan, state = self.planner.plan(params, state, filled(self.example, inputs), inputs["key"])
        return jax.tree.map(jnp.asarray, named(plan) | named(state, "state."))

    def stride(self, params: Params) -> int:
        state, key = self.planner.init_state(), jax.random.key(0)
        return int(jax.eval_shape(self.planner.plan, params, state, self.example, key)[0].stride)

    def frames(self, params: Params, observations: Iterable[Observation]) -> Iterator[Frame]:
        """JAX's plans. A planner with a state gets a second frame of each scene, so that the state is put to use."""
        plan, params, stride = jax.jit(self.__call__), jax.device_put(params), self.stride(params)
        for observation in observations:
            state = self.state
            for first in (True, False)[: 1 + bool(state)]:
                arrays = _on_host(named(observation))
                with jax.default_matmul_precision("highest"):
                    results = _on_host(plan(params, arrays | state | {"key": jax.random.key(0)}))
                yield Frame(arrays, results["poses"], first)
                state = {name: results[name] for name in state}
                observation = followed(observation, results["poses"][0] / stride) if state else observation


def _on_host(arrays: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.array(each, jax.dtypes.result_type(each)) for name, each in arrays.items()}


def precision_of(planner: Planner) -> str:
    return getattr(planner, "precision", "float32")


def in_precision(planner: Any, precision: str | None) -> Planner:
    """A planner that has a choice is a dataclass with the field `precision`."""
    if precision in (None, precision_of(planner)):
        return planner
    accepted = ("float32", "float16", "bfloat16") if hasattr(planner, "precision") else ("float32",)
    require(precision in accepted, "--precision", precision, f"one of {', '.join(accepted)} for this planner")
    return dataclasses.replace(planner, precision=precision)


def sensed(planner: Planner) -> Callable[[Observation], Observation]:
    """What a car would hand to the planner: for one with cameras, images in place of boxes and the map."""
    sense = jax.jit(planner.sense) if isinstance(planner, Sensing) else lambda observation: observation
    return lambda observation: jax.device_get(sense(observation))


def followed(observation: Observation, pose: Float[np.ndarray, "3"]) -> Observation:
    """One step later, when the ego has reached this pose and nothing else has changed."""
    ego = observation.ego
    state = np.vstack([ego.state[1:], np.append(pose, ego.state[-1, 3:])])
    ego = ego._replace(state=state, valid=np.append(ego.valid[1:], True))
    return jax.device_get(_recentred(observation._replace(ego=ego, clock=np.int32(observation.clock + 1))))


_recentred = jax.jit(Observation.recentred)
