"""What a benchmark times."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from common.data.loader import stack
from common.mesh import data_mesh
from common.method import Params, Stage
from common.scene import Scene
from common.train import cost
from common.train.step import initial_state, make_step

SCENES = 5  # that a workload cycles through


class Workload(NamedTuple):
    function: Callable
    arguments: Callable[[int], tuple]  # of each call
    items: int  # that a call counts for
    flops: Callable[[], float] | None = None  # that the model needs for a call, where that is known


def batches(scenes: Sequence[Scene], batch: int) -> Callable[[int], Scene]:
    return lambda call: stack([scenes[(call * batch + i) % len(scenes)] for i in range(batch)])


def training(stage: Stage, params: Params, scenes: Sequence[Scene], batch: int) -> Workload:
    mesh, optimiser, key = data_mesh(batch, "--batch"), stage.optimiser(stage.steps), jax.random.key(0)
    state = initial_state(stage, optimiser, params, mesh)
    step = make_step(stage, optimiser, mesh, state)
    shapes = jax.eval_shape(lambda: (state, batches(scenes, batch)(0), key))

    def update(batch: Scene) -> object:
        nonlocal state
        state, terms = step(state, batch, key)
        return state, terms

    def flops() -> float:
        return mesh.size * cost.model_flops(step.trace(*shapes))

    return Workload(update, lambda call: (batches(scenes, batch)(call),), batch, flops)
