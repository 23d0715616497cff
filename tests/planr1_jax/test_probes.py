import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from planr1_jax import probes
from tests.planr1_setup import busy_scene, micro


@pytest.mark.parametrize("k", [1, 2, 4, 5])
def test_the_expected_best_is_the_mean_over_all_choices(k):
    values = [0.3, 0.9, 0.0, 0.4, 0.4]
    wanted = np.mean([max(chosen) for chosen in itertools.combinations(values, k)])
    assert probes.expected_best(jnp.array(values), k) == pytest.approx(wanted)


def test_noise_reaches_the_world_model_and_the_policy_does_not():
    method, params = micro("paper")
    params = params | {"world": params["world"] | {"tokens": 50 * params["world"]["tokens"]}}  # or it hardly sees them
    measure = jax.jit(lambda *given: probes.world_errors(method.planner, *given, (1e-6, 10.0)))
    errors = measure(params, busy_scene())
    assert errors == measure(params | {"policy": params["world"]}, busy_scene())
    assert errors["has_neighbours"] and errors["world_error/noise=0"] > 1  # the weights are random
    assert errors["world_error_rise/noise=1e-06"] == pytest.approx(0, abs=1e-3) != errors["world_error_rise/noise=10"]


def test_more_samples_never_do_worse():
    method, params = micro()
    found = jax.jit(lambda *given: probes.pass_at_k(method.planner, *given, 5, 0))(params, busy_scene())
    assert sorted(found) == [f"{name}/k={k}" for name in ("best_reward", "pass") for k in (1, 2, 4)]
    assert 0 < found["best_reward/k=1"] < found["best_reward/k=2"] < found["best_reward/k=4"] <= 1
    assert 0 <= found["pass/k=1"] <= found["pass/k=4"] <= 1
