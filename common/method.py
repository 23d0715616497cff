"""What a method gives the trainer: a planner and a list of stages. All functions are pure, and take one scene."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import optax

from common.arrays import Array, Bool, Float, Key, StaticInt
from common.scene import Observation, Scene, View

Params = dict[str, Any]  # named parts: networks, frozen copies of them, and fitted assets
Terms = dict[str, tuple[Array, Array]]  # name -> (sum, count)


class Plan(NamedTuple):
    """Future rear-axle poses in the observation's frame, `stride` steps of 0.1 s apart. The present is left out.

    A plan starts from the ego's present pose, unless `start` gives another pose for that time: a replayed log, or a
    path that the ego has yet to reach.
    """

    poses: Float[Array, "step 3"]
    stride: StaticInt
    start: Float[Array, "3"] | None = None


@runtime_checkable
class Planner(Protocol):
    def init_state(self) -> Any:
        """What the planner carries from one call to the next, at the start of an episode."""

    def plan(self, params: Params, state: Any, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, Any]: ...


class Outcome(NamedTuple):
    """One driven scene: its scores from 0 to 1, and the boxes to draw, with the ego's first."""

    scores: dict[str, Array]
    centre: Float[Array, "agent step 3"]
    size: Float[Array, "agent 2"]
    valid: Bool[Array, "agent step"]
    unsafe: Bool[Array, "step"]


@dataclasses.dataclass(frozen=True)
class Stage:
    """One phase of training.

    `prepare(params, scene, key)` runs without gradients: it makes targets, or samples and rewards a group of rollouts.
    `loss(params, prepared, key)` returns terms. Those named in `weights` are minimised, and the others only logged.
    """

    name: str
    view: View
    steps: int
    batch_size: int
    optimiser: optax.GradientTransformation
    prepare: Callable[[Params, Scene, Array], Any]
    loss: Callable[[Params, Any, Array], Terms]
    weights: Mapping[str, float]
    trainable: tuple[str, ...]
    references: Mapping[str, str] = dataclasses.field(default_factory=dict)  # frozen part -> the part it copies
    assets: Mapping[str, Callable[[Iterator[Scene]], Any]] = dataclasses.field(default_factory=dict)  # fitted first


@dataclasses.dataclass(frozen=True)
class Method:
    """`assess` drives a held-out scene, cut by `view`, and scores it. `baselines` do the same without parameters."""

    init: Callable[[Array], Params]
    stages: tuple[Stage, ...]
    planner: Planner
    view: View
    assess: Callable[[Params, Scene], Outcome]
    baselines: Mapping[str, Callable[[Scene], Outcome]]
