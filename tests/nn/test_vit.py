import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from common.errors import InputError
from common.nn.blueprint import Blueprint
from common.nn.vit import ViT, ViTSettings

SMALL = ViTSettings(patch=4, width=10, heads=2, layers=2, ffn_width=12)
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 8, 12, 3), np.uint8)


def blueprint(**changes):
    return Blueprint(functools.partial(ViT, dataclasses.replace(SMALL, **changes), (8, 12)))


@pytest.mark.parametrize("class_token", [False, True])
def test_without_layers_each_cell_sees_its_own_patch(class_token):
    plan = blueprint(layers=0, class_token=class_token)
    weights = jax.jit(plan.init)(jax.random.key(0))
    assert all(each.size for each in jax.tree.leaves(weights))
    encode, changed = jax.jit(lambda images: plan.bind(weights)(images)), IMAGES.copy()
    changed[1, :4, 8:] = 0
    assert np.argwhere((encode(IMAGES) != encode(changed)).any(axis=-1)).tolist() == [[1, 0, 2]]
    np.testing.assert_allclose(encode(IMAGES.astype(np.float32)), encode(IMAGES), atol=1e-6)


def test_computes_in_the_precision_asked_for():
    result = jax.eval_shape(lambda weights: blueprint().bind(weights)(IMAGES, jnp.bfloat16), blueprint().shapes())
    assert (result.shape, result.dtype) == ((2, 2, 3, 10), jnp.bfloat16)


def test_remat_changes_no_gradient():
    rng = np.random.default_rng(1)
    weights = jax.tree.map(lambda each: rng.normal(0, 0.4, each.shape).astype(np.float32), blueprint().shapes())

    def gradient(remat):
        return jax.jit(jax.grad(lambda weights: jnp.sin(blueprint(remat=remat).bind(weights)(IMAGES)).sum()))(weights)

    chex.assert_trees_all_close(gradient("none"), gradient("cheap"), gradient("full"), atol=1e-5)


def test_refuses_images_of_another_shape():
    with pytest.raises(InputError, match=r"\(8, 12\), but must be positive multiples of the ViT's patch, 5"):
        blueprint(patch=5).shapes()
    with pytest.raises(InputError, match=r"\(12, 8\), but must be \(8, 12\)"):
        jax.eval_shape(lambda weights: blueprint().bind(weights)(IMAGES.swapaxes(1, 2)), blueprint().shapes())


@pytest.mark.parametrize(("field", "value"), [("layers", -1), ("patch", 0), ("width", 9), ("pixels", "clip")])
def test_refuses_impossible_settings(field, value):
    with pytest.raises(InputError, match=f"{field} is {value!r}, but must be"):
        dataclasses.replace(SMALL, **{field: value})
