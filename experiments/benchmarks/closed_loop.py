"""`closed_loop`: a 15 s reactive episode with a given plan, then its score."""

from collections.abc import Callable

import jax
import numpy as np

from common.arrays import Array
from common.scene import Scene
from common.score import nuplan
from common.sim import closed_loop
from common.sim.replay import Replay
from experiments.benchmarks.town import synthetic_scene

_SCENES = 17


def _episode(scene: Scene, key: Array) -> dict[str, Array]:
    return nuplan.score(scene, closed_loop.drive(Replay(), {}, scene, key, reactive=True))


def workload(batch: int) -> tuple[Callable, Callable[[int], tuple], int]:
    """The compiled function, its arguments for each call, and the episodes per call."""
    scenes = [synthetic_scene(seed) for seed in range(_SCENES)]

    def arguments(call: int) -> tuple:
        chosen = [scenes[(call * batch + i) % len(scenes)] for i in range(batch)]
        keys = jax.random.split(jax.random.key(call), batch)
        return jax.device_put(jax.tree.map(lambda *fields: np.stack(fields), *chosen)), keys

    return jax.jit(jax.vmap(_episode)), arguments, batch
