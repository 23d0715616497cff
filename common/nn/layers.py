"""Small layers. Parameters are float32; a layer computes in the precision of its input."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name

from common.arrays import Array, Float, Key

EPSILON = 1e-5
PRODUCT = "product"  # names the results of linear layers, for rematerialisation


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def standardise(
    x: Float[Array, "*shape width"], centre: bool = True, epsilon: float = EPSILON
) -> Float[Array, "*shape width"]:
    """Layer normalisation without its scale and shift, with float32 statistics."""
    return _standardise(x, centre, epsilon)[0]


def _standardise(x: Array, centre: bool, epsilon: float) -> tuple[Array, tuple[Array, Array]]:
    wide = x.astype(jnp.float32)
    wide -= wide.mean(axis=-1, keepdims=True) if centre else 0
    gain = jax.lax.rsqrt((wide * wide).mean(axis=-1, keepdims=True) + epsilon)
    result = (wide * gain).astype(x.dtype)
    return result, (result, gain)


def _standardise_backward(centre: bool, epsilon: float, saved: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    """In closed form, which takes half the passes of the derived one."""
    result, gain, wide = (each.astype(jnp.float32) for each in (*saved, gradient))
    along = result * (wide * result).mean(axis=-1, keepdims=True)
    return ((gain * (wide - along - (wide.mean(axis=-1, keepdims=True) if centre else 0))).astype(gradient.dtype),)


standardise.defvjp(_standardise, _standardise_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def batched_product(a: Float[Array, "*batch m k"], b: Float[Array, "*batch _ _"], transposed: bool) -> Array:
    """`a @ b`, or `a @ b.mT`, for many small matrices."""
    return a @ (b.mT if transposed else b)


def target_platform() -> str:
    """What the code being traced will run on. In a dry run that is not this machine."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.platform if device else jax.default_backend()


def _apart(transposed: Array) -> Array:
    """XLA's fast CPU kernel takes no transposed left operand, so there a transpose is kept from being folded in."""
    return jax.lax.optimization_barrier(transposed) if target_platform() == "cpu" else transposed


def _product_backward(transposed: bool, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    a, b = saved
    return (gradient @ b, _apart(gradient.mT) @ a) if transposed else (gradient @ b.mT, _apart(a.mT) @ gradient)


batched_product.defvjp(lambda a, b, transposed: (batched_product(a, b, transposed), (a, b)), _product_backward)


@jax.custom_jvp
def _project(x: Float[Array, "row inputs"], kernel: Float[Array, "inputs outputs"]) -> Float[Array, "row outputs"]:
    return x @ kernel


# Under `vmap` the kernel's gradient comes out transposed. Folded into the product, that rules out the fast CPU kernel.
_project.defjvps(
    lambda change, _, x, kernel: change @ kernel,
    lambda change, _, x, kernel: jnp.inner(x, _apart(change.T)),
)


def dropout(x: Float[Array, "*shape"], rate: float, key: Key[Array, ""] | None) -> Float[Array, "*shape"]:
    """Does nothing without a key. Each 32-bit draw serves two entries, since drawing is most of the cost."""
    if key is None or rate == 0:
        return x
    bits = jax.random.bits(key, (*x.shape[:-1], -(-x.shape[-1] // 2)), jnp.uint32)
    draws = jnp.concatenate([bits & 0xFFFF, bits >> 16], axis=-1)[..., : x.shape[-1]]
    return jnp.where(draws >= round(rate * 2**16), x / (1 - rate), 0)


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, *, bias: bool = True, gain: float = 1.0) -> None:
        self.kernel = nnx.Param(gain * nnx.initializers.xavier_uniform()(rngs.params(), (inputs, outputs)))
        self.bias: Array = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: Float[Array, "*shape inputs"]) -> Float[Array, "*shape outputs"]:
        flat = _project(x.reshape(-1, x.shape[-1]), self.kernel[...].astype(x.dtype))
        if self.bias is not None:
            flat += self.bias[...].astype(x.dtype)
        return checkpoint_name(flat, PRODUCT).reshape(*x.shape[:-1], flat.shape[-1])


class LayerNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float = EPSILON) -> None:
        self.scale, self.bias, self.epsilon = nnx.Param(jnp.ones(width)), nnx.Param(jnp.zeros(width)), epsilon

    def __call__(self, x: Float[Array, "*shape width"]) -> Float[Array, "*shape width"]:
        return standardise(x, True, self.epsilon) * self.scale[...].astype(x.dtype) + self.bias[...].astype(x.dtype)


class RMSNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float = EPSILON) -> None:
        self.scale, self.epsilon = nnx.Param(jnp.ones(width)), epsilon

    def __call__(self, x: Float[Array, "*shape width"]) -> Float[Array, "*shape width"]:
        return standardise(x, False, self.epsilon) * self.scale[...].astype(x.dtype)


class MLP(nnx.Module):
    """Linear, layer norm, ReLU, linear."""

    def __init__(self, inputs: int, hidden: int, outputs: int, rngs: nnx.Rngs, *, gain: float = 1.0) -> None:
        self.first, self.norm, self.last = (
            Linear(inputs, hidden, rngs),
            LayerNorm(hidden),
            Linear(hidden, outputs, rngs, gain=gain),
        )

    def __call__(self, x: Float[Array, "*shape inputs"]) -> Float[Array, "*shape outputs"]:
        return self.last(jax.nn.relu(self.norm(self.first(x))))

    def standardised(self, x: Float[Array, "*shape inputs"], dtype: jnp.dtype) -> Float[Array, "*shape outputs"]:
        """`standardise(self(x))` for many narrow inputs, in fewer passes over the wide activations.

        Centred weights give centred activations, and the first layer's variance is a quadratic form of its input.
        """
        flat = x.reshape(-1, x.shape[-1])
        one = jnp.ones((len(flat), 1))
        flat, first = jnp.concatenate([flat, one], axis=-1), jnp.vstack([self.first.kernel[...], self.first.bias[...]])
        first -= first.mean(axis=-1, keepdims=True)
        form = jnp.matmul(first, first.T, precision="highest") / first.shape[-1]
        variance = (jnp.matmul(flat, form, precision="highest") * flat).sum(axis=-1, keepdims=True)
        flat = jnp.concatenate([flat * jax.lax.rsqrt(jnp.abs(variance) + EPSILON), one], axis=-1)
        hidden = _project(flat, jnp.vstack([first * self.norm.scale[...], self.norm.bias[...]]))

        kernel, bias = (
            each[...] - each[...].mean(axis=-1, keepdims=True) for each in (self.last.kernel, self.last.bias)
        )
        centred = _project(jax.nn.relu(hidden).astype(dtype), kernel.astype(dtype)) + bias.astype(dtype)
        return standardise(centred, False).reshape(*x.shape[:-1], len(bias))
