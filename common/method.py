"""What a method gives the trainer: a planner and a list of stages. All functions are pure, and take one scene."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import optax

from common.arrays import Array, Bool, Float, Int, Key, Shaped, StaticInt, UInt8
from common.scene import Observation, Scene, View

Params = dict[str, Any]  # nested dicts of arrays, by part: networks, frozen copies of them, and fitted assets
Terms = dict[str, tuple[Array, Array]]  # name -> (sum, count)


def term(values: Shaped[Array, "*shape"], counted: Bool[Array, "*shape"]) -> tuple[Array, Array]:
    """The sum and count that stand for a masked mean."""
    return values.sum(where=counted), counted.sum()


class Plan(NamedTuple):
    """Future rear-axle poses in the observation's frame, `stride` steps of 0.1 s apart. The present is left out.

    A plan starts from the ego's present pose, unless `start` gives another pose for that time: a replayed log, or a
    path that the ego has yet to reach.
    """

    poses: Float[Array, "step 3"]
    stride: StaticInt
    start: Float[Array, "3"] | None = None
    complete: Bool[Array, ""] | bool = True  # false if part of the observation did not fit the planner's shapes
    path: Float[Array, "point 2"] | None = None  # where to steer whatever the speed: points 1 m apart, from 1 m on


@runtime_checkable
class Planner(Protocol):
    def init_state(self) -> Any:
        """What the planner carries from one call to the next, at the start of an episode."""

    def plan(self, params: Params, state: Any, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, Any]: ...


@runtime_checkable
class Sensing(Protocol):
    """A planner that drives by sensors, which the simulator stands in for. Its exported form starts after `sense`."""

    def sense(self, observation: Observation) -> Observation: ...


class Replay(NamedTuple):
    """A drive as the report draws it, from the present on. The ego is the first agent."""

    centre: Float[Array, "agent step 3"]
    size: Float[Array, "agent 2"]
    kind: Int[Array, "agent"]
    valid: Bool[Array, "agent step"]
    stride: StaticInt  # steps of 0.1 s between two of its steps
    failures: dict[str, Int[Array, ""]]  # the step at which each rule first fails, or -1
    plans: Float[Array, "step point 3"] | None = None  # the plan in force at each step
    notes: dict[str, Float[Array, "_ _ 2"]] | None = None  # more lines to draw, by name; a line may be one point
    images: UInt8[Array, "frame camera height width 3"] | None = None  # what the planner saw


class Outcome(NamedTuple):
    scores: dict[str, Array]  # each from 0 to 1
    replay: Replay


class Focus(NamedTuple):
    """Before a stage, `screened` training scenes are rated with its first parameters. A `share` of its samples is then
    drawn in proportion to their difficulty, which is 0 for a scene with nothing to learn."""

    difficulty: Callable[[Params, Scene], Array]
    screened: int
    share: float


@runtime_checkable
class Work(Protocol):
    """In training, `params["progress"]` is the share of the stage's steps that are done."""

    def prepare(self, params: Params, scene: Scene, key: Key[Array, ""]) -> Any:
        """Runs without gradients: it makes targets, or samples and rewards a group of rollouts."""

    def loss(self, params: Params, prepared: Any, key: Key[Array, ""]) -> Terms:
        """Terms that the stage's `weights` name are minimised, and the others only logged."""


@dataclasses.dataclass(frozen=True)
class Stage:
    """One phase of training. `prepare` and `loss` are as in `Work`."""

    name: str
    view: View
    steps: int  # at most; small data sets stop after `epochs`
    epochs: float
    batch_size: int
    optimiser: Callable[[int], optax.GradientTransformation]  # given the number of steps
    prepare: Callable[[Params, Scene, Array], Any]
    loss: Callable[[Params, Any, Array], Terms]
    weights: Mapping[str, float]
    trainable: tuple[str, ...]
    references: Mapping[str, str] = dataclasses.field(default_factory=dict)  # frozen part -> the part it copies
    assets: Mapping[str, Callable[[Iterator[Scene]], Any]] = dataclasses.field(default_factory=dict)  # fitted first
    focus: Focus | None = None
    updates: int = 1  # of the weights, on each prepared batch
    microbatches: int = 1
    sections: tuple[str, ...] = ()  # of the config, beside its own, that earlier stages never read: sweeps share those
    plans: bool = True  # false if it leaves the planner untrained, so that there is nothing to score


@dataclasses.dataclass(frozen=True)
class Method:
    """`view` cuts the scenes that its planner is shown outside the official protocols. A method may have its own
    held-out score, "reward": `judge` scores what `drive`, or a baseline, makes of such a scene."""

    init: Callable[[Array], Params]  # from a key; it may hold assets already
    stages: tuple[Stage, ...]
    planner: Planner
    view: View
    drive: Callable[[Params, Scene], Any] | None = None
    judge: Callable[[Scene, Any], Outcome] | None = None
    baselines: Mapping[str, Callable[[Params, Scene], Any]] = dataclasses.field(default_factory=dict)
    training_only: tuple[str, ...] = ()  # parts of the parameters that the planner and `drive` are not given
