"""JAX is the reference for every operation, at the edges where libraries differ."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import torch

from common.bridge import onnx_graphs, runtime
from common.bridge.programs import Translation
from common.errors import InputError
from common.nn import dot_attention
from common.nn.layers import standardise

RNG = np.random.default_rng(0)
INPUTS = {
    "x": RNG.normal(size=(4, 5, 6)).astype(np.float32),
    "i": np.int32([3, -1, 9, 0, -7]),  # in range, counted from the end, and out of range on each side
    "ties": np.float32([1, 3, 3, -np.inf, 3, 1, -np.inf, 0]),
    "q": RNG.normal(size=(2, 3, 6, 8)).astype(np.float32),
}
AXES = np.float32([0, 1, -1, 2.5, -1e-3])
SORTED = np.int32([-1, -1, 0, 0, 0, 2, 3, 9])


def heads(q):
    return q[:, :, :4], q[:, :, 4:], q[:, :, 4:] * 2


CASES = {
    "gather clamps": lambda x, i, **_: x[i, 1:4],
    "gather fills": lambda x, i, **_: x.at[:, i].get(mode="fill", fill_value=7),
    "gather on two axes": lambda x, i, **_: x[i, :, i[::-1]],
    "batched gather": lambda x, i, **_: jax.vmap(lambda rows, at: rows[at], (1, 0))(x, i),
    "batched windows": lambda x, i, **_: jax.vmap(lambda at: jax.lax.dynamic_slice(x, (1, at, at), (2, 2, 3)))(i),
    "update": lambda x, i, **_: jax.lax.dynamic_update_slice(x, -x[:2, :2], (i[0], i[3], 0)),
    "scatter drops": lambda x, i, **_: x.at[:, i].set(2 * x, mode="drop"),
    "large scatter": lambda x, i, **_: jnp.zeros(1000).at[i * 130].set(x[0, :, 0], mode="drop"),
    "sums ignore dropped NaN": lambda x, i, **_: jax.ops.segment_sum(jnp.where(i == 9, jnp.nan, x[0].T).T, i // 2, 3),
    "counts": lambda i, **_: jnp.zeros(4, int).at[i].add(i),
    "scatter extremes": lambda x, i, **_: x[0].at[i].max(x[1]).at[:, 2].min(0.0),
    "scatter flags": lambda i, **_: (i > 5).at[i].max(i < 1),
    "pad": lambda x, **_: jax.lax.pad(x, 2.0, [(1, 0, 0), (-1, 2, 1), (0, -2, 0)]),
    "ties go to the first": lambda ties, **_: jnp.hstack([jax.lax.top_k(ties, 8)[1], ties.argmax(), ties.argmin()]),
    "whole numbers": lambda i, **_: jnp.stack([i // 2, i % 4, jnp.cumsum(i), jnp.sign(i), jnp.clip(i, -2, 2)]),
    "rounding": lambda i, **_: jnp.stack([jnp.round(i / 2), jax.lax.round(i / 2), (i / 2).astype(int)]),
    "angles on the axes": lambda i, **_: jnp.arctan2((AXES + 0 * i)[:, None], AXES + 0 * i),
    "interpolation": lambda x, **_: jnp.interp(x[0, 0], np.arange(-2, 3.0), x[1, :, 0]),
    "searches": lambda i, **_: jnp.stack(
        [jnp.searchsorted(SORTED[:size], i, side) for side in ("left", "right") for size in (1, 6, 8)]
    ),
    "large quotients": lambda i, **_: (i + 2**30) // 3,
    "product": lambda x, q, **_: jnp.einsum("abc,decb->ceda", x, q[..., :5]),
    "reverse scan": lambda x, **_: jax.lax.scan(lambda sum_, row: (sum_ + row, sum_), x[0], x, reverse=True)[1],
    "softmax on any axis": lambda x, **_: jax.nn.softmax(x, 1) + jax.nn.softmax(x) + jax.nn.log_softmax(x[0, 0]),
    "activations": lambda x, **_: jax.nn.gelu(x, approximate=False) + jax.nn.gelu(x) + jax.nn.silu(x) + jax.nn.relu(x),
    "norms": lambda x, **_: standardise(x, True, 0.3) + standardise(x, False, 0.2) + jax.vmap(standardise, 2, 2)(x),
    "causal": lambda q, **_: dot_attention.attend(*heads(q), causal=True),
    "masked": lambda q, i, **_: dot_attention.attend_masked(*heads(q), i[:3, None] > i[2:]),
    "after a prefix": lambda q, i, **_: dot_attention.attend_after_prefix(
        *heads(q), q[0, :, :2], q[1, :, :2], i[:3] > 0
    ),
    "mapped attention": lambda q, **_: jax.vmap(lambda one: dot_attention.attend(*heads(one[None]), causal=False))(q),
}


def everything(_, inputs):
    return {name: case(**inputs) for name, case in CASES.items()}


def run(translation, inputs, routine="frame_0"):
    values = translation.weights | {name: torch.from_numpy(each) for name, each in inputs.items()}
    return runtime.perform(translation.routines[routine], translation.programs, values)


@pytest.fixture(scope="module")
def translated(tmp_path_factory):
    translation, path = Translation(everything, {}, INPUTS), tmp_path_factory.mktemp("onnx") / "all.onnx"
    ((name, program),) = translation.programs.items()
    onnx_graphs.write(program.exported(), {at: translation.weights[each] for at, each in program.fixed.items()}, path)
    session = onnxruntime.InferenceSession(path)

    def by_onnx(*inputs):
        return session.run(None, {each.name: inputs[int(each.name[6:])] for each in session.get_inputs()})

    on_onnx = runtime.perform(translation.routines["frame_0"], {name: by_onnx}, translation.weights | INPUTS)
    return jax.jit(everything)({}, INPUTS), run(translation, INPUTS), on_onnx, program, path


@pytest.mark.parametrize("case", CASES)
def test_pytorch_and_onnx_give_what_jax_does(translated, case):
    expected, *results = (np.asarray(each[case]) for each in translated[:3])
    for result in results:
        np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


def test_tensorrt_builds_every_operation(translated, tensorrt):
    assert runtime.build_engine(tensorrt, str(translated[4]))


def test_attention_norms_and_softmax_become_fused_operators(translated):
    names = [str(node.target) for node in translated[3].exported().graph.nodes]
    assert names.count("aten.scaled_dot_product_attention.default") == 3
    for fused in "layer_norm.default", "rms_norm.default", "softmax.int", "log_softmax.int", "gelu.default":
        assert f"aten.{fused}" in names


def test_layers_share_a_program_and_their_weights_are_cast_once():
    def twice(kernels, inputs):
        def stack(x):
            return jax.lax.scan(lambda x, kernel: (jnp.tanh(x @ kernel.astype(x.dtype)), None), x, kernels)[0]

        return {"y": stack(stack(inputs["x"].astype(jnp.bfloat16))).astype(jnp.float32)}

    kernels, inputs = RNG.normal(size=(5, 6, 6)).astype(np.float32) / 3, {"x": INPUTS["x"][0]}
    translation = Translation(twice, kernels, inputs)
    called = [call["program"] for call in translation.routines["frame_0"]["calls"]]
    assert called[1:-1] == [called[1]] * 10
    assert [each.dtype for each in translation.weights.values()] == [torch.bfloat16] * 5
    np.testing.assert_allclose(run(translation, inputs)["y"], twice(kernels, inputs)["y"], atol=0.02)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("while", lambda x, key: jax.lax.while_loop(lambda x: x.sum() < 9, jnp.exp, x)),
        ("cholesky", lambda x, key: jax.lax.linalg.cholesky(x[0, :, :5])),
        ("random_bits", lambda x, key: x + jax.random.bits(key)),
    ],
)
def test_an_unsupported_primitive_is_named_with_its_line(name, function):
    line = function.__code__.co_firstlineno
    with pytest.raises(InputError, match=rf"'{name}' at .*test_translation.py:{line}:"):
        Translation(lambda _, inputs: {"y": function(**inputs)}, {}, {"x": INPUTS["x"], "key": jax.random.key(0)})
