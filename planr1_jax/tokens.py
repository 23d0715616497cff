"""Motion tokens. A token is the pose reached after 0.5 s, in the frame of the pose before."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Bool, Float, Int

Vocabulary = Float[Array, "3 token 3"]


class Nodes(NamedTuple):
    """Node (agent, k) carries the token that led to it, and sits at the pose that the tokens reconstruct."""

    token: Int[Array, "agent step"]
    pose: Float[Array, "agent step 3"]
    valid: Bool[Array, "agent step"]

    def during(self, steps: slice) -> "Nodes":
        return Nodes(*(field[:, steps] for field in self))


def tokenise(
    vocabulary: Vocabulary,
    kind: Int[Array, "agent"],
    pose: Float[Array, "agent time 3"],
    seen: Bool[Array, "agent time"],
) -> Nodes:
    """Rolling tokenisation of poses 0.5 s apart, which gives a node for every pose but the first.

    Each pose is matched from the *reconstructed* one before it, so errors do not add up. The distance is the mean over
    the corners of a 2 m square. The first pose after a gap has no token, so its node is not valid.
    """
    table = vocabulary[kind]
    x, y, cos, sin = table[..., 0], table[..., 1], jnp.cos(table[..., 2]), jnp.sin(table[..., 2])

    def match(before: Array, now: tuple[Array, Array]) -> tuple[Array, Nodes]:
        true, valid = now
        wanted = geometry.to_local(true, before)[:, None]
        dx, dy = x - wanted[..., 0], y - wanted[..., 1]
        dcos, dsin = cos - jnp.cos(wanted[..., 2]), sin - jnp.sin(wanted[..., 2])
        u, v = dcos - dsin, dcos + dsin
        distance = sum(jnp.sqrt((dx + a) ** 2 + (dy + b) ** 2) for a, b in ((u, v), (-v, u), (-u, -v), (v, -u)))
        token = jnp.where(valid, first_minimum(distance), 0)
        reached = jnp.where(valid[:, None], geometry.to_world(vocabulary[kind, token], before), true)
        return reached, Nodes(token, reached, valid)

    steps = pose[:, 1:].swapaxes(0, 1), (seen[:, 1:] & seen[:, :-1]).T
    return Nodes(*(field.swapaxes(0, 1) for field in jax.lax.scan(match, pose[:, 0], steps)[1]))


def first_minimum(x: Float[Array, "*shape choice"]) -> Int[Array, "*shape"]:
    """`argmin` as two plain reductions, which CPUs vectorise."""
    last = x.shape[-1] - 1
    return jnp.where(x == x.min(axis=-1, keepdims=True), jnp.arange(last + 1.0), last).min(axis=-1).astype(jnp.int32)
