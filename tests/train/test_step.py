import dataclasses

import chex
import jax
import numpy as np
import pytest

from common.data.loader import stack
from common.mesh import data_mesh
from common.train.step import gradient_function, initial_state, make_step, preparation
from tests.planr1_setup import busy_scene, micro
from tests.train.gradients_on_hosts import uneven

KEY = jax.random.key(0)


def uneven_batch():
    return stack(uneven(busy_scene))


@pytest.mark.parametrize("stage", [0, 1])
def test_one_and_four_devices_give_the_same_terms_and_gradients(stage):
    method, params = micro(**{"model.dropout": 0.1})
    meshes = [data_mesh(4, devices=jax.devices()[:count]) for count in (1, 4)]
    assert [mesh.size for mesh in meshes] == [1, 4]

    def gradients(mesh):
        prepare, gradient = (make(method.stages[stage], mesh) for make in (preparation, gradient_function))
        both = jax.jit(lambda params, scenes: gradient(params, prepare(params, scenes, KEY), KEY))
        return jax.device_get(both(jax.device_get(params), uneven_batch()))

    one, four = map(gradients, meshes)
    largest = max(np.abs(leaf).max() for leaf in jax.tree.leaves(one[0]))
    assert largest > 1e-3
    chex.assert_trees_all_close(one[0], four[0], atol=1e-5 * largest, rtol=0)
    chex.assert_trees_all_close(one[1], four[1], rtol=1e-5, atol=1e-4)


def test_microbatches_and_recomputation_change_no_gradient():
    def gradients(**overrides):
        (method, params), mesh = micro(**{"model.dropout": 0.1} | overrides), data_mesh(1)
        prepare, gradient = (make(method.stages[0], mesh) for make in (preparation, gradient_function))
        return jax.jit(lambda scenes: gradient(params, prepare(params, scenes, KEY), KEY))(uneven_batch())

    lean = gradients(**{"pretrain.microbatches": 2, "model.remat": "full"})
    chex.assert_trees_all_close(lean, gradients(), rtol=1e-4, atol=1e-5)


def test_fine_tuning_compiles_once_and_moves_the_policy_alone():
    method, params = micro()
    params = jax.device_get(params | {"policy": params["world"]})
    chex.clear_trace_counter()
    stage = dataclasses.replace(method.stages[1], prepare=chex.assert_max_traces(method.stages[1].prepare, n=1))
    mesh, optimiser = data_mesh(4), stage.optimiser(3)
    state = initial_state(stage, optimiser, params, mesh)
    step, divergences = make_step(stage, optimiser, mesh, state), []
    for _ in range(3):
        state, terms = step(state, uneven_batch(), KEY)
        divergences.append(float(terms["kl"][0] / terms["kl"][1]))
    after = jax.device_get(state.params)
    chex.assert_trees_all_equal(*((each["world"], each["vocabulary"]) for each in (after, params)))
    assert np.abs(after["policy"]["head"]["last"]["kernel"] - params["policy"]["head"]["last"]["kernel"]).max() > 1e-5
    assert divergences[0] < 1e-9 < divergences[-1]
