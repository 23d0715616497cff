import pathlib

import jax
import jax.numpy as jnp
import pytest

from common.errors import InputError
from common.train import cost, dry_run
from common.train.config import load_config
from experiments.benchmarks.town import synthetic_scene
from tests import deep_method
from tests.train.pod import LONG

ROOT = pathlib.Path(__file__).parents[2]
STAGES = {
    "vd_grpo": ("pretrain", "finetune"),
    "reflectdrive2": ("supervised", "reinforce"),
    "maple": ("pretrain", "imitate", "reinforce"),
}


def paper(name, **overrides):
    return load_config(f"configs/{name}.py:paper", overrides, ROOT)


@pytest.mark.parametrize("name", STAGES)
def test_the_paper_presets_lower_for_tpu_pods(name):
    config = paper(name, **{f"{stage}.batch_size": "256" for stage in STAGES[name]})
    for devices in (8, 64, 256) if LONG else (256,):
        measured = dry_run.measure(config, f"v5e-{devices}", synthetic_scene)
        print(dry_run.as_text(measured))
        assert tuple(each.stage for each in measured[1]) == STAGES[name]
        for each in measured[1]:
            whole = 4 * (each.parameters + 2 * each.trainable)  # with Adam's two moments
            assert whole <= each.state_bytes * devices < 1.3 * whole
            assert each.fits and each.flops > 0 < each.traffic_bytes


def test_more_devices_than_scenes_get_the_flags_to_add():
    with pytest.raises(InputError, match=r"--config.pretrain.batch_size=256 --config.finetune.batch_size=256\."):
        dry_run.measure(paper("vd_grpo"), "v5p-512", synthetic_scene)


@pytest.mark.parametrize("name", ["v5e", "v9-8", "v4-7", "v5e-0"])
def test_an_unknown_topology_is_refused(name):
    with pytest.raises(InputError, match="CHIP-COUNT"):
        dry_run.measure(paper("vd_grpo"), name, synthetic_scene)


def test_traffic_is_counted_and_a_host_callback_is_refused(monkeypatch):
    loss, config = deep_method.Work.loss, deep_method.get_config()
    config.second.steps = 0
    (plain,) = dry_run.measure(config, "v5e-4", synthetic_scene)[1]
    assert plain.parameters == 3422 and plain.traffic_bytes == 2 * 3 / 4 * 4 * (
        4096 + 3
    )  # gradients, padded, and terms
    monkeypatch.setattr(deep_method.Work, "loss", lambda *given: jax.debug.print("{}", given[-1]) or loss(*given))
    with pytest.raises(InputError, match="first calls the host"):
        dry_run.measure(config, "v5e-1", synthetic_scene)


def test_arithmetic_counts_each_turn_of_a_scan_but_no_recomputation():
    def loss(weights, x):
        layer = jax.checkpoint(lambda x, w: (jnp.tanh(x @ w), None))
        return jax.lax.scan(layer, x, weights)[0].sum()

    traced = jax.jit(jax.grad(loss)).trace(jnp.ones((5, 8, 8)), jnp.ones((3, 8)))
    assert cost.model_flops(traced) == 5 * 3 * (2 * 3 * 8 * 8)
