"""ReflectDrive-2 on real images, and from real pretrained weights."""

import re

import jax
import numpy as np
import pytest

from common.errors import InputError
from common.nn import huggingface
from common.train.config import build_method, load_config
from tests.conformance import nuscenes_case
from tests.reflect_setup import micro, scene
from tests.train.test_config import ROOT

SMOLLM, DINO = "HuggingFaceTB/SmolLM2-135M-Instruct", "facebook/dinov2-small"


def test_real_images_reach_the_plan(outside_data):
    (method, params), real = micro(), nuscenes_case.cameras(outside_data / "data" / "nuscenes")
    planner = jax.jit(lambda observation: method.planner.plan(params, None, observation, jax.random.key(0))[0].poses)
    front, rear = (
        real._replace(images=np.where(np.arange(6)[:, None, None, None] == i, 0, real.images)) for i in (0, 3)
    )
    plan, without_front, without_rear = (planner(scene().observe()._replace(cameras=c)) for c in (real, front, rear))
    assert plan.shape == (8, 3) and np.isfinite(plan).all()
    assert (plan != without_front).any() and (plan == without_rear).all()


def test_the_flags_that_an_error_offers_load_other_backbones(outside_data):
    flags = {"pretrained.vit": DINO, "pretrained.decoder": SMOLLM, "rig.height": "28", "rig.width": "28"}
    flags |= {"decoder.expert_width": "8"}

    def start():
        method = build_method(load_config("configs/reflectdrive2.py:paper", flags, ROOT))
        return method.planner, method.init(jax.random.key(0))

    for section in ("vit", "decoder"):
        with pytest.raises(InputError, match=f"pretrained.{section}") as refusal:
            start()
        flags |= dict(re.findall(r"--config\.(\S+)=(\S+)", str(refusal.value)))
    planner, params = start()
    assert jax.tree.map(np.shape, params) == jax.tree.map(np.shape, jax.eval_shape(planner.init, jax.random.key(0)))
    np.testing.assert_array_equal(
        params["policy"]["instructions"][0], huggingface.embed_texts(SMOLLM, ["Turn left."], 8)[0]
    )
    observation = scene().observe()._replace(cameras=nuscenes_case.cameras(outside_data / "data" / "nuscenes"))
    assert np.isfinite(jax.jit(planner.plan)(params, None, observation, jax.random.key(0))[0].poses).all()
