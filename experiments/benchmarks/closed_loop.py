"""`closed_loop`: a 15 s reactive episode with a given plan, then its score."""

import jax

from common.arrays import Array
from common.scene import Scene
from common.score import nuplan
from common.sim import closed_loop
from common.sim.replay import Replay
from experiments.benchmarks.town import synthetic_scene
from experiments.benchmarks.workload import Workload, batches

_SCENES = 17


def _episode(scene: Scene, key: Array) -> dict[str, Array]:
    return nuplan.score(scene, closed_loop.drive(Replay(), {}, scene, key, reactive=True))


def workload(batch: int) -> Workload:
    scenes = batches([synthetic_scene(seed) for seed in range(_SCENES)], batch)

    def arguments(call: int) -> tuple:
        return jax.device_put(scenes(call)), jax.random.split(jax.random.key(call), batch)

    return Workload(jax.jit(jax.vmap(_episode)), arguments, batch)
