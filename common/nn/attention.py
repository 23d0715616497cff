"""Attention in which an embedding of each (target, source) pair is added to the key and to the value."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx

from common.arrays import Array, Bool, Float, Int, Key
from common.nn.layers import LayerNorm, Linear, batched_product, dropout

_MASKED = -1e30


class Sources(NamedTuple):
    keys: Float[Array, "... width"]
    values: Float[Array, "... width"]


class Shortlist(NamedTuple):
    """Which of a group's shared sources each target has edges to."""

    index: Int[Array, "group target kept"]
    slot: Int[Array, "group target source"]  # the inverse; past the end for sources that are left out


def shortlist(cost: Float[Array, "group target source"], count: int) -> Shortlist:
    """The `count` sources of least cost."""
    index = jax.lax.top_k(-cost, count)[1]
    return Shortlist(
        index, jnp.put_along_axis(jnp.full(cost.shape, count), index, jnp.arange(count), -1, inplace=False)
    )


class Edges(NamedTuple):
    """Standardised embeddings of the sources that each target may attend to."""

    embedding: Float[Array, "group target source edge"]
    valid: Bool[Array, "group target source"]
    shortlist: Shortlist | None = None


class EdgeList(NamedTuple):
    """The same for a sparse graph. A padding edge has a target past the last."""

    embedding: Float[Array, "pair edge"]
    target: Int[Array, "pair"]


class EdgeWeights(NamedTuple):
    """The edge projections with the edge norm folded in. The keys' constant would cancel in the softmax."""

    to_edge: Float[Array, "head depth edge"]
    from_edge: Float[Array, "head edge depth"]
    value_bias: Float[Array, "width"]


class EdgeAttention(nnx.Module):
    """A pre-norm unit of attention and a feed-forward layer. The first residual starts from the normalised input."""

    def __init__(
        self, width: int, heads: int, edge: int, hidden: int, rate: float, *, cross: bool, rngs: nnx.Rngs
    ) -> None:
        self.heads, self.rate, self.cross = heads, rate, cross
        self.source_norm, self.edge_norm, self.ffn_norm = LayerNorm(width), LayerNorm(edge), LayerNorm(width)
        if cross:
            self.target_norm = LayerNorm(width)
        self.query, self.key, self.value = (Linear(width, width, rngs) for _ in range(3))
        self.edge_key, self.edge_value = Linear(edge, width, rngs), Linear(edge, width, rngs)
        self.ffn_in, self.ffn_out = Linear(width, hidden, rngs), Linear(hidden, width, rngs)

    def fold(self, dtype: jnp.dtype) -> EdgeWeights:
        scale = self.edge_norm.scale[...][:, None]
        return EdgeWeights(
            rearrange(scale * self.edge_key.kernel[...], "e (h d) -> h d e", h=self.heads).astype(dtype),
            rearrange(scale * self.edge_value.kernel[...], "e (h d) -> h e d", h=self.heads).astype(dtype),
            self.edge_value(self.edge_norm.bias[...]).astype(dtype),
        )

    def sources(self, x: Float[Array, "... width"], weights: EdgeWeights) -> Sources:
        normed = self.source_norm(x)
        return Sources(self.key(normed), self.value(normed) + weights.value_bias)

    def __call__(
        self,
        x: Float[Array, "... width"],
        sources: Sources,
        edges: Edges | EdgeList,
        weights: EdgeWeights,
        key: Key[Array, ""] | None = None,
    ) -> Float[Array, "... width"]:
        """With `Edges`, x is [group, target] and sources are [group, source]. With an `EdgeList`, x is [target] and
        there is one source for each edge. A target without sources gets no message. A key turns dropout on."""
        attention_key, ffn_key = (None, None) if key is None else jax.random.split(key)
        x = self.target_norm(x) if self.cross else self.source_norm(x)
        query, keys, values = (rearrange(a, "... (h d) -> ... h d", h=self.heads) for a in (self.query(x), *sources))
        query *= query.shape[-1] ** -0.5
        if isinstance(edges, Edges):
            message = self._dense(query, keys, values, edges, weights, attention_key)
        else:
            message = self._sparse(query, keys, values, edges, weights, attention_key)
        x += message.reshape(x.shape)
        return x + self.ffn_out(dropout(jax.nn.relu(self.ffn_in(self.ffn_norm(x))), self.rate, ffn_key))

    def _dense(
        self, query: Array, keys: Array, values: Array, edges: Edges, weights: EdgeWeights, key: Array | None
    ) -> Array:
        """Never projects an edge: the query moves to the edges' space, and their weighted sum moves back."""
        own_sources = query.shape[1] == 1  # matrix products with a single row are slower than plain sums
        scores = batched_product(_by_head(query, weights.to_edge), edges.embedding, True)
        if own_sources:
            scores += (query * keys).sum(axis=-1).mT[:, None]
        else:
            likeness = batched_product(query.swapaxes(1, 2), keys.swapaxes(1, 2), True).swapaxes(1, 2)
            scores += _reorder(likeness, *edges.shortlist) if edges.shortlist else likeness
        valid = edges.valid[:, :, None]
        shares = jax.nn.softmax(jnp.where(valid, scores.astype(jnp.float32), _MASKED)) * valid
        shares = dropout(shares, self.rate, key).astype(query.dtype)
        message = _by_head(batched_product(shares, edges.embedding, False), weights.from_edge)
        if own_sources:
            return message + (rearrange(shares, "g 1 h s -> g s h 1") * values).sum(axis=1, keepdims=True)
        shares = _reorder(shares, *edges.shortlist[::-1]) if edges.shortlist else shares
        return message + batched_product(shares.swapaxes(1, 2), values.swapaxes(1, 2), False).swapaxes(1, 2)

    def _sparse(
        self, query: Array, keys: Array, values: Array, edges: EdgeList, weights: EdgeWeights, key: Array | None
    ) -> Array:
        count, target = len(query), edges.target
        keys += (edges.embedding @ rearrange(weights.to_edge, "h d e -> e (h d)")).reshape(keys.shape)
        values += (edges.embedding @ rearrange(weights.from_edge, "h e d -> e (h d)")).reshape(values.shape)
        scores = (query.take(target, axis=0, mode="clip") * keys).sum(axis=-1).astype(jnp.float32)
        peak = jax.ops.segment_max(jax.lax.stop_gradient(scores), target, count + 1)
        shares = jnp.exp(scores - peak[target])
        shares = dropout(shares / jax.ops.segment_sum(shares, target, count + 1)[target], self.rate, key)
        return jax.ops.segment_sum(shares[..., None].astype(values.dtype) * values, target, count)


def _by_head(x: Float[Array, "group target head a"], kernel: Float[Array, "head a b"]) -> Array:
    return rearrange(rearrange(x, "g t h a -> h (g t) a") @ kernel, "h (g t) b -> g t h b", g=len(x))


@jax.custom_vjp
def _reorder(x: Float[Array, "group target head a"], index: Int[Array, "group target b"], inverse: Array) -> Array:
    """Entries of x by index, and zero past its end. Knowing the inverse makes the gradient a gather, not a scatter."""
    inside = (index < x.shape[-1])[:, :, None]
    return jnp.where(inside, jnp.take_along_axis(x, index[:, :, None], axis=-1, mode="clip"), 0)


_reorder.defvjp(
    lambda x, index, inverse: (_reorder(x, index, inverse), (index, inverse)),
    lambda saved, gradient: (_reorder(gradient, *saved[::-1]), None, None),
)
