"""Images while they are painted. A pixel is one integer, so that XLA works out a shape once for all three channels."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from common.arrays import Array, Float, Int, UInt8

type Colour = Sequence[Array | int]  # red, green and blue, from 0 to 255

_SHIFTS = (0, 8, 16)


def blank(colour: tuple[int, int, int], shape: tuple[int, ...]) -> Int[Array, "..."]:
    return jnp.full(shape, sum(channel << shift for channel, shift in zip(colour, _SHIFTS, strict=True)), np.int32)


def paint(canvas: Int[Array, "*shape"], colour: Colour, share: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Covers this share of each pixel."""
    painted = jnp.zeros_like(canvas)
    for channel, shift in zip(colour, _SHIFTS, strict=True):
        under = (canvas >> shift & 255).astype(np.float32)
        painted |= (under + share * (channel - under) + 0.5).astype(np.int32) << shift
    return painted


def to_rgb(canvas: Int[Array, "*shape"]) -> UInt8[Array, "*shape 3"]:
    return (canvas[..., None] >> np.int32(_SHIFTS)).astype(np.uint8)
