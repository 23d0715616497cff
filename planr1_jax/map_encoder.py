"""The map encoder: each element attends to its own segments, then along the lane graph."""

import jax
import jax.numpy as jnp
from flax import nnx

from common import geometry
from common.arrays import Array, Float, Key
from common.nn.attention import EdgeAttention, EdgeList, Sources
from common.nn.layers import MLP
from common.scene import Light
from planr1_jax import features
from planr1_jax.elements import Element, Elements, Links
from planr1_jax.settings import ModelSettings


def attention_unit(settings: ModelSettings, rngs: nnx.Rngs, *, cross: bool) -> EdgeAttention:
    sizes = settings.width, settings.heads, settings.edge_width, settings.ffn_width
    return EdgeAttention(*sizes, settings.dropout, cross=cross, rngs=rngs)


def table(rows: int, settings: ModelSettings, rngs: nnx.Rngs) -> nnx.Param:
    return nnx.Param(nnx.initializers.orthogonal()(rngs.params(), (rows, settings.width)))


class MapEncoder(nnx.Module):
    def __init__(self, settings: ModelSettings, rngs: nnx.Rngs) -> None:
        width, edge = settings.width, settings.edge_width
        self.rich_edges = settings.rich_edges
        self.kinds, self.lights, self.routes = (table(rows, settings, rngs) for rows in (len(Element), len(Light), 2))
        self.segment, self.element = MLP(1, width, width, rngs), MLP(2, width, width, rngs)
        self.segment_edge = MLP(7 if settings.rich_edges else 5, edge, edge, rngs)
        self.segment_attention = attention_unit(settings, rngs, cross=True)
        if settings.hops:
            self.link_edge = MLP(8, edge, edge, rngs)
            self.link_attention = attention_unit(settings, rngs, cross=False)

    def __call__(
        self, elements: Elements, dtype: jnp.dtype, key: Key[Array, ""] | None = None
    ) -> Float[Array, "element width"]:
        segment_key, link_key = (None, None) if key is None else jax.random.split(key)
        limit = elements.speed_limit / 10 if self.rich_edges else elements.speed_limit
        x = self.element(features.stack([limit, limit > 0])) + self.kinds[elements.kind]
        x = self._read_segments(x.astype(dtype), elements, segment_key)
        if elements.links is not None:
            x = self._follow_links(x, elements.pose, elements.links, link_key)
        gain = 4.0 if self.rich_edges else 1.0  # unit-norm rows are faint beside a normalised feature
        return x + (gain * (self.lights[elements.light] + self.routes[elements.on_route.astype(int)])).astype(dtype)

    def _read_segments(self, x: Array, elements: Elements, key: Array | None) -> Array:
        owners, first = [], 0
        for lines in elements.lines:
            owners.append(jnp.where(lines.valid, first + jnp.arange(len(lines.count))[:, None], len(x)).ravel())
            first += len(lines.count)
        owner = jnp.concatenate(owners)
        pose, length = geometry.segment_poses(jnp.concatenate([a.segments.reshape(-1, 2, 2) for a in elements.lines]))
        describe = features.cartesian if self.rich_edges else features.polar
        described = features.stack(describe(*features.relative(pose, elements.pose.take(owner, axis=0, mode="clip"))))
        unit, weights = self.segment_attention, self.segment_attention.fold(x.dtype)
        sources = unit.sources(self.segment(length[:, None]).astype(x.dtype), weights)
        return unit(x, sources, EdgeList(self.segment_edge.standardised(described, x.dtype), owner), weights, key)

    def _follow_links(self, x: Array, pose: Array, links: Links, key: Array | None) -> Array:
        seen = geometry.to_local(pose[links.source], pose.take(links.target, axis=0, mode="clip"))
        # The bearing is a raw angle, as the authors' checkpoints expect. It jumps by 2 pi dead astern, where rounding
        # would pick the side, so anything within a millimetre of that line counts as being on its left.
        side = jnp.where((seen[:, 0] < 0) & (jnp.abs(seen[:, 1]) < 1e-3), jnp.abs(seen[:, 1]), seen[:, 1])
        relation = [links.relation == each for each in range(4)]
        described = [geometry.norm(seen[:, :2]), jnp.arctan2(side, seen[:, 0]), seen[:, 2], *relation, links.hops]
        edges = EdgeList(self.link_edge.standardised(features.stack(described), x.dtype), links.target)
        unit, weights = self.link_attention, self.link_attention.fold(x.dtype)
        return unit(x, Sources(*(each[links.source] for each in unit.sources(x, weights))), edges, weights, key)
