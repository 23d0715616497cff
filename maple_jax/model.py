"""The language backbone with its tokens and heads: a causal prefix, then one block of state tokens for each step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from common.arrays import Array, Float, Int
from common.nn.decoder import Cache, Decoder, DecoderSettings
from common.nn.layers import MLP, Linear
from common.scene import Command
from maple_jax.agents import Cast, States, cast_of
from maple_jax.percept import Percept, Type
from maple_jax.pool import Pool
from maple_jax.settings import INTERVAL, PATH_POINTS, WAYPOINTS, ModelSettings, PerceptionSettings, RolloutSettings
from maple_jax.tokens import FIELDS, LINE_FEATURES, Atlas, StateTokens, line_features, table


class Context(NamedTuple):
    """All that stays the same through a rollout. It holds only for the weights that made it."""

    cast: Cast
    command: Int[Array, ""]
    atlas: Atlas
    prefix: Cache
    roles: Float[Array, "agent width"]
    latent: Float[Array, "agent width"]  # what the first step's tokens carry


class Memory(NamedTuple):
    latent: Float[Array, "agent width"]
    past: Cache


class Network(nnx.Module):
    def __init__(
        self,
        settings: ModelSettings,
        rollout: RolloutSettings,
        perception: PerceptionSettings,
        decoder: DecoderSettings,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.settings, self.rollout, self.dtype, width = settings, rollout, dtype, decoder.width
        self.fields, hidden = 1 if settings.summed_tokens else FIELDS, settings.head_width
        self.instructions = table(rngs, len(Command), settings.instruction_tokens, width)
        self.line, self.no_line = MLP(LINE_FEATURES, width, width, rngs), table(rngs, 1, width)
        if not perception.vector:
            self.scene = MLP(perception.width, width, width, rngs)
            self.line_feature, self.object_feature = (Linear(perception.width, width, rngs, gain=0.5) for _ in range(2))
            if settings.surroundings:
                self.glance = Linear(2 * perception.scene_queries * perception.width, width, rngs, gain=0.3)
        self.tokens, self.carry = StateTokens(settings, width, rngs), Linear(width, width, rngs, gain=0.1)
        self.roles, self.field_marks = table(rngs, len(Command) + 2, width), table(rngs, self.fields, width)
        self.decoder = Decoder(decoder, rngs, settings.lora_rank)
        self.pool, self.style_head = Pool(settings, width, rngs), Linear(width + len(Type), settings.styles, rngs)
        self.background_head = MLP(width, hidden, 2 * WAYPOINTS, rngs, gain=0.05)
        self.path_head = MLP(width, hidden, PATH_POINTS, rngs, gain=0.05)

    def context(self, percept: Percept) -> Context:
        cast, features = cast_of(percept, self.rollout), percept.features
        lines = self.line(line_features(percept.lines, jnp.zeros(3)))
        prefix, latent = [self.instructions[percept.command]], jnp.zeros((len(cast.valid), lines.shape[-1]))
        if features is not None:
            lines += self.line_feature(features.lines)
            prefix.append(self.scene(features.scene))
            latent = latent.at[1:].set(self.object_feature(features.objects[cast.source]).astype(jnp.float32))
            if self.settings.surroundings:
                latent = latent.at[0].set(self.glance(features.scene.ravel()).astype(jnp.float32))
        cache = self.decoder.cache(jnp.concatenate([*prefix, lines], dtype=self.dtype))
        others = np.repeat(len(Command) + np.arange(2), [self.rollout.reactive, self.rollout.background])
        atlas = Atlas(percept.lines, jnp.concatenate([lines, self.no_line[...]]))
        return Context(cast, percept.command, atlas, cache, self.roles[jnp.append(percept.command, others)], latent)

    def memory(self, context: Context, steps: int) -> Memory:
        """At the start of a rollout of this many steps."""
        layers, _, *head = context.prefix.keys.shape
        empty = jnp.zeros((layers, (steps - 1) * len(context.latent) * self.fields, *head), self.dtype)
        return Memory(context.latent, Cache(empty, empty))

    def step(
        self, context: Context, memory: Memory, states: States, step: Int[Array, ""]
    ) -> tuple[Float[Array, "agent width"], Memory]:
        """Each agent's hidden state. All agents move at once, so none has foresight of another."""
        x = self.tokens.embed(context.cast, states, context.atlas, context.roles)
        x = x.sum(axis=1, keepdims=True) if self.settings.summed_tokens else x
        x += (memory.latent + context.roles)[:, None] + self.field_marks[...]
        flat, valid = x.reshape(-1, x.shape[-1]).astype(self.dtype), context.cast.valid.repeat(self.fields)
        hidden, own = self.decoder.advance(flat, context.prefix, memory.past, step, valid)
        hidden, past = hidden.reshape(x.shape).mean(axis=1, dtype=jnp.float32), memory.past
        if past.keys.size:  # the last step overwrites its predecessor's, which nothing reads any more
            past = jax.tree.map(
                lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, step * len(flat), 1), past, own
            )
        return hidden, Memory(self.carry(hidden), past)

    def present(self, context: Context) -> Float[Array, "agent width"]:
        """The first step alone."""
        return self.step(context, self.memory(context, 1), context.cast.start, jnp.int32(0))[0]

    def style_logits(self, context: Context, hidden: Float[Array, "agent width"]) -> Float[Array, "reactive style"]:
        given = jnp.column_stack([hidden, jax.nn.one_hot(context.cast.type, len(Type))])
        return self.style_head(given[1 : 1 + self.rollout.reactive])

    def background(
        self, hidden: Float[Array, "*shape width"], speed: Float[Array, "*shape"]
    ) -> Float[Array, "*shape waypoint 2"]:
        changes = self.background_head(hidden).reshape(*speed.shape, WAYPOINTS, 2)
        return (INTERVAL * speed[..., None, None] * np.float32([1, 0]) + changes).cumsum(axis=-2)

    def path(self, hidden: Float[Array, "width"]) -> Float[Array, "point 2"]:
        heading = self.path_head(hidden) / 2
        return jnp.column_stack([jnp.cos(heading), jnp.sin(heading)]).cumsum(axis=0)
