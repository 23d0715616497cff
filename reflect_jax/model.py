"""The network behind the ViT: a causal prefix of instruction, ego and image tokens, and a block of action tokens."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx

from common.arrays import Array, Float, Int
from common.nn.decoder import Cache, Decoder, DecoderSettings
from common.nn.layers import MLP, Linear
from common.scene import Command, State
from reflect_jax import heads
from reflect_jax.settings import MASK, SLOTS, ModelSettings
from reflect_jax.tokens import Grid

# Velocity, acceleration and yaw rate: their columns, and typical sizes.
_EGO = (([State.VX, State.VY], [8.0, 1.0]), ([State.AX, State.AY], [2.0, 2.0]), ([State.YAW_RATE], [0.2]))


class Percept(NamedTuple):
    """All that the network is given. It holds no boxes and no map."""

    patches: Float[Array, "frame camera row column feature"]
    ego: Float[Array, "11"]
    command: Int[Array, ""]


class Context(NamedTuple):
    """A frame's prefix. The cache holds only for the weights that made it; without one, each pass computes it again."""

    prefix: Float[Array, "token width"]
    cache: Cache | None
    speed: Float[Array, ""]
    motion: Float[Array, "width"]  # the ego's tokens, summed


class Network(nnx.Module):
    def __init__(
        self, settings: ModelSettings, decoder: DecoderSettings, grid: Grid, patches: tuple[int, ...], rngs: nnx.Rngs
    ) -> None:
        """`patches` is the shape of `Percept.patches`."""
        self.settings, self.grid, self.expert = settings, grid, decoder.expert_width > 0
        width, merged = decoder.width, math.prod(settings.merge)

        def table(*shape: int, spread: float = 0.02) -> nnx.Param:
            return nnx.Param(spread * jax.random.normal(rngs.params(), (*shape, width)))

        self.projector = MLP(patches[-1] * merged, width, width, rngs)
        self.places = table(math.prod(patches[:-1]) // merged, spread=0.5)
        self.instructions = table(len(Command), settings.instruction_tokens, spread=0.5)
        self.ego = nnx.List([MLP(len(columns), width, width, rngs) for columns, _ in _EGO])
        self.slots, self.position = (
            table(SLOTS, spread=0.5),
            Linear(heads.FOURIER + 1 + 3 * settings.geometric, width, rngs),
        )
        self.decoder = Decoder(decoder, rngs)
        self.slot_head = heads.SlotHead(width, grid, settings.geometric, rngs)
        self.goal_head: heads.GoalHead | heads.GeometricGoalHead
        if settings.geometric:
            self.goal_head = heads.GeometricGoalHead(width, grid, settings.goal_modes, rngs)
        else:
            self.rows, self.goal_head = table(2, max(grid.bins) + 1), heads.GoalHead(width, grid, rngs)

    def context(self, percept: Percept, *, cached: bool = True) -> Context:
        dtype, (frames, rows, columns) = percept.patches.dtype, self.settings.merge
        merged = rearrange(percept.patches, "(t f) n (h r) (w c) d -> (t n h w) (f r c d)", f=frames, r=rows, c=columns)
        readings = (percept.ego[np.array(columns)] / np.float32(scale) for columns, scale in _EGO)
        ego = jnp.stack([embed(reading) for embed, reading in zip(self.ego, readings, strict=True)]).astype(dtype)
        parts = self.instructions[percept.command], ego, self.projector(merged) + self.places[...]
        prefix = jnp.concatenate(parts, dtype=dtype)
        return Context(prefix, self.decoder.cache(prefix) if cached else None, percept.ego[State.VX], ego.sum(axis=0))

    def read(self, context: Context, tokens: Int[Array, "block slot"]) -> Float[Array, "block slot width"]:
        """One pass over independent blocks of action tokens."""
        x = jax.vmap(self._embed, (None, 0))(context, tokens).astype(context.prefix.dtype)
        if context.cache is None:
            return jax.vmap(lambda block: self.decoder.uncached(context.prefix, block, expert=self.expert))(x)
        return self.decoder.extend(x, context.cache, expert=self.expert)

    def predict(
        self,
        context: Context,
        hidden: Float[Array, "block slot width"],
        tokens: Int[Array, "block slot"],
        slots: Int[Array, "block chosen"] | None = None,
    ) -> Float[Array, "block chosen bin"]:
        """Log-probabilities of the tokens at these slots, or at all."""
        over_blocks = jax.vmap(self.slot_head, (0, 0, None, None if slots is None else 0))
        return over_blocks(hidden, tokens, context.speed, np.arange(SLOTS) if slots is None else slots)

    def goal_cells(self, context: Context, hidden: Float[Array, "slot width"]) -> Float[Array, "cell"]:
        """Log-probabilities, from a pass in which every slot is masked."""
        return self.goal_head.cells(hidden[-2:].mean(axis=0), context.speed)

    def goal_offsets(
        self, context: Context, hidden: Float[Array, "slot width"], cell: Int[Array, ""]
    ) -> Float[Array, "offset"]:
        return self.goal_head.offsets(hidden[-2:].mean(axis=0), context.speed, cell)

    def _embed(self, context: Context, tokens: Int[Array, "slot"]) -> Float[Array, "slot width"]:
        metres, shown = self.grid.decode(tokens).ravel(), (tokens != MASK)[:, None]
        features = [heads.fourier(metres), jnp.ones((SLOTS, 1))]
        if not self.settings.geometric:
            own = self.rows[np.arange(SLOTS) % 2, tokens - MASK]
        else:
            centre, scale = heads.guess(self.grid, tokens, context.speed)
            steady = heads.guess(self.grid, jnp.full_like(tokens, MASK), context.speed)
            miss, change = (metres - centre) / scale, (metres - steady.centre) / steady.scale
            features = [
                features[0] / 4,
                features[1],
                2 * jnp.column_stack([jnp.arcsinh(miss), jnp.tanh(4 * miss), change]),
            ]
            own = context.motion / 2
        return own + self.slots[...] + self.position(jnp.concatenate(features, axis=-1) * shown)
