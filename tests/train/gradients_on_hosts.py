"""Run on each host of a pod: compares the gradients and terms of whole meshes with those of one device."""

import chex
import jax
import numpy as np
from jax.experimental import multihost_utils

from common.data.loader import stack
from common.mesh import Layout, data_mesh, from_hosts, own_places
from common.train import sharding
from common.train.config import build_method
from common.train.step import gradient_function, preparation
from experiments import cli
from tests import deep_method, maple_setup, planr1_setup, reflect_setup


def uneven(scene_of):
    """Each scene has another number of valid agents, so a mean of local means would be wrong."""
    logs = [planr1_setup.busy_log(speed) for speed in (4.0, 9.0, 13.0, 16.0)]
    for place, log in enumerate(logs):
        log.valid[101 * (place + 1) : 404] = False
    return [scene_of(log) for log in logs]


def deep():
    method = build_method(deep_method.get_config())
    policy, frozen = (method.init(jax.random.key(seed))["policy"] for seed in range(2))
    return method, {"policy": policy, "frozen": frozen}


CASES = {
    "deep": lambda: (*deep(), uneven(planr1_setup.busy_scene)),
    "planr1": lambda: (*planr1_setup.micro(**{"model.dropout": 0.1}), uneven(planr1_setup.busy_scene)),
    "reflect": lambda: (*reflect_setup.micro(), uneven(reflect_setup.scene)),
    "maple": lambda: (*maple_setup.micro(), [maple_setup.traffic(count) for count in (0, 1, 4, 10)]),
}


def gap(one, other):
    """The largest difference, as a share of the largest entry."""
    chex.assert_trees_all_equal_shapes(one, other)
    one, other = (np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]) for tree in (one, other))
    assert abs(one).max() > 1e-4
    return abs(one - other).max() / abs(one).max()


def compare(name, stage, params, scenes):
    """On the same prepared batch, and so on the same rollouts."""
    alone, key = data_mesh(1, devices=jax.local_devices()[:1]), jax.random.key(0)
    prepared = jax.device_get(jax.jit(preparation(stage, alone))(params, stack(scenes), key))
    gradients, terms = jax.device_get(jax.jit(gradient_function(stage, alone))(params, prepared, key))
    for layout in [Layout(), Layout(fsdp=4), Layout(fsdp=2, slices=2)][: 3 if name == "deep" else 2]:
        mesh = layout.mesh(jax.devices())
        batch = from_hosts(jax.tree.map(lambda each, mesh=mesh: each[own_places(mesh, len(scenes))], prepared), mesh)
        found = jax.jit(gradient_function(stage, mesh))(sharding.placed(params, mesh), batch, key)
        found = multihost_utils.process_allgather(found, tiled=True)
        losses = [
            abs(found[1][term][0] - terms[term][0]) / max(abs(terms[term][0]), terms[term][1], 1)
            for term in stage.weights
        ]
        print(
            f"{name} {stage.name} {layout}: gradients {gap(gradients, found[0]):.1e}, losses {max(losses):.1e}",
            flush=True,
        )
        assert gap(gradients, found[0]) < 1e-5 and max(losses) < 1e-5
        assert all(np.isclose(found[1][term][1], terms[term][1]) for term in terms)


def main():
    cli.start_jax(None)
    assert (jax.process_count(), jax.device_count()) == (2, 4)
    for name in cli.words:
        method, params, scenes = CASES[name]()
        for stage in method.stages:
            compare(name, stage, jax.device_get(params), scenes)


if __name__ == "__main__":
    cli.define_host_flags()
    cli.run(main, takes_words=True)
