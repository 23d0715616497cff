"""A pre-norm vision transformer, as in DINOv2 and the original ViT."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx
from jax.typing import DTypeLike

from common.arrays import Array, Float, UInt8
from common.errors import require
from common.nn.dot_attention import attend
from common.nn.layers import LayerNorm, Linear
from common.nn.stack import REMAT, scan_layers, stack_layers

# The mean and deviation of red, green and blue, on a scale of 0 to 1.
PIXEL_STATISTICS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "symmetric": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
}


@dataclasses.dataclass(frozen=True)
class ViTSettings:
    """The defaults are facebook/dinov2-base's."""

    patch: int = 14
    width: int = 768
    heads: int = 12
    layers: int = 12  # with 0: the patch embedding, positions and the final norm
    ffn_width: int = 3072
    class_token: bool = True
    layer_scale: bool = True
    epsilon: float = 1e-6
    pixels: str = "imagenet"  # a key of PIXEL_STATISTICS
    remat: str = "none"  # what the backward pass recomputes: also "cheap", which is all but products, or "full"

    def __post_init__(self) -> None:
        for name in ("patch", "width", "heads", "ffn_width", "epsilon"):
            require(getattr(self, name) > 0, f"The ViT's {name}", getattr(self, name), "positive")
        require(self.layers >= 0, "The ViT's layers", self.layers, "0 or more")
        require(self.width % self.heads == 0, "The ViT's width", self.width, f"a multiple of its {self.heads} heads")
        require(self.pixels in PIXEL_STATISTICS, "The ViT's pixels", self.pixels, " or ".join(PIXEL_STATISTICS))
        require(self.remat in REMAT, "The ViT's remat", self.remat, f"one of {', '.join(REMAT)}")

    def grid(self, image_shape: tuple[int, int]) -> tuple[int, int]:
        """Rows and columns of patches in an image of this height and width."""
        whole = all(side > 0 and side % self.patch == 0 for side in image_shape)
        require(whole, "The image shape", image_shape, f"positive multiples of the ViT's patch, {self.patch}")
        return image_shape[0] // self.patch, image_shape[1] // self.patch


class _Layer(nnx.Module):
    def __init__(self, settings: ViTSettings, rngs: nnx.Rngs) -> None:
        self.settings, width = settings, settings.width
        self.norm, self.ffn_norm = LayerNorm(width, settings.epsilon), LayerNorm(width, settings.epsilon)
        self.qkv, self.out = Linear(width, 3 * width, rngs), Linear(width, width, rngs)
        self.ffn_in, self.ffn_out = (
            Linear(width, settings.ffn_width, rngs),
            Linear(settings.ffn_width, width, rngs),
        )
        if settings.layer_scale:
            self.out_scale, self.ffn_scale = nnx.Param(jnp.ones(width)), nnx.Param(jnp.ones(width))

    def __call__(self, x: Float[Array, "row width"], images: int) -> Float[Array, "row width"]:
        projected = rearrange(self.qkv(self.norm(x)), "(i t) (h d) -> i t h d", i=images, h=3 * self.settings.heads)
        update = self.out(attend(*jnp.split(projected, 3, axis=2), causal=False).reshape(x.shape))
        x += update * self.out_scale[...].astype(x.dtype) if self.settings.layer_scale else update
        update = self.ffn_out(jax.nn.gelu(self.ffn_in(self.ffn_norm(x)), approximate=False))
        return x + (update * self.ffn_scale[...].astype(x.dtype) if self.settings.layer_scale else update)


def _waves(rows: int, columns: int, width: int) -> Float[Array, "rows columns width"]:
    """Sines and cosines of the row and the column. Positions that start from these tell patches apart at once."""
    count = -(-width // 4)
    rates = np.geomspace(np.pi / 2, np.pi / (2 * max(rows, columns)), count)
    angles = np.moveaxis(np.indices((rows, columns)), 0, -1)[:, :, None] * rates[:, None]
    waves = np.concatenate([np.sin(angles), np.cos(angles)], axis=-1)
    return jnp.asarray(waves.reshape(rows, columns, -1)[..., :width], jnp.float32)


class ViT(nnx.Module):
    """Encodes each RGB image on its own. Pixels run from 0 to 255."""

    def __init__(self, settings: ViTSettings, image_shape: tuple[int, int], rngs: nnx.Rngs) -> None:
        self.settings, self.image_shape = settings, image_shape
        self.patches = Linear(3 * settings.patch**2, settings.width, rngs)
        self.positions = nnx.Param(_waves(*settings.grid(image_shape), settings.width))
        if settings.class_token:  # its position is part of it
            self.class_token = nnx.Param(0.02 * jax.random.normal(rngs.params(), (settings.width,)))
        if settings.layers:
            self.layers = stack_layers(functools.partial(_Layer, settings), settings.layers, rngs)
        self.norm = LayerNorm(settings.width, settings.epsilon)

    def __call__(
        self, images: UInt8[Array, "*image y x 3"] | Float[Array, "*image y x 3"], dtype: DTypeLike = jnp.float32
    ) -> Float[Array, "*image rows columns width"]:
        patches = self.tokens(images.reshape(-1, *images.shape[-3:]), dtype)[:, int(self.settings.class_token) :]
        return patches.reshape(*images.shape[:-3], *self.positions.shape)

    def tokens(
        self, images: UInt8[Array, "image y x 3"] | Float[Array, "image y x 3"], dtype: DTypeLike = jnp.float32
    ) -> Float[Array, "image token width"]:
        """The class token, if there is one, then the patches row by row."""
        settings, count = self.settings, len(images)
        require(images.shape[1:3] == self.image_shape, "The image shape", images.shape[1:3], str(self.image_shape))
        flat = rearrange(images, "i (r y) (c x) rgb -> (i r c) (y x rgb)", y=settings.patch, x=settings.patch)
        mean, deviation = 255 * np.tile(np.array(PIXEL_STATISTICS[settings.pixels], np.float32), settings.patch**2)
        x = self.patches(((flat.astype(jnp.float32) - mean) * (1 / deviation)).astype(dtype))
        x = x.reshape(count, -1, settings.width) + self.positions[...].reshape(-1, settings.width).astype(dtype)
        if settings.class_token:
            x = jnp.concatenate([jnp.tile(self.class_token[...].astype(dtype), (count, 1, 1)), x], axis=1)
        x = x.reshape(-1, settings.width)
        if settings.layers:
            x, _ = scan_layers(lambda layer, x, _: (layer(x, count), None), self.layers, x, remat=settings.remat)
        return self.norm(x).reshape(count, -1, settings.width)
