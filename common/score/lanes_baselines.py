"""Arc lengths along lane centre lines."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Float, Int
from common.roadmap import Shapes

_PAGE = 32  # a search by arc length takes two looks, with no loop
_CHUNK = 16  # segments of each lane that one pass of a projection tries


class Baselines(NamedTuple):
    """All centre lines end to end. `arc` runs on from one lane into the next stored one."""

    segments: Float[Array, "segment 2 2"]
    offsets: Int[Array, "lane+1"]
    arc: Float[Array, "segment+1"]

    def length(self, lane: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.arc[self.offsets[lane + 1]] - self.arc[self.offsets[lane]]

    def first_point(self, lane: Int[Array, "*shape"]) -> Float[Array, "*shape 2"]:
        return self.segments[self.offsets[lane], 0]

    def last_point(self, lane: Int[Array, "*shape"]) -> Float[Array, "*shape 2"]:
        return self.segments[self.offsets[lane + 1] - 1, 1]

    def project(
        self, lane: Int[Array, "point"], points: Float[Array, "point 2"]
    ) -> tuple[Float[Array, "point"], Int[Array, "point"]]:
        """How far along its lane each point lies, and on which segment. The results for lane -1 mean nothing."""
        first = self.offsets[jnp.maximum(lane, 0)]
        count = self.offsets[lane + 1] - first

        def search(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            done, nearest, least = carry
            rows = first[:, None] + jnp.minimum(done + np.arange(_CHUNK), count[:, None] - 1)
            squared = geometry.project_on_segments(points[:, None], self.segments[rows])[1]
            found = squared.min(axis=1)
            nearest = jnp.where(found < least, first + done + squared.argmin(axis=1), nearest)
            return done + _CHUNK, nearest, jnp.minimum(found, least)

        start = jnp.int32(0), first, jnp.full(len(lane), jnp.inf)
        nearest = jax.lax.while_loop(lambda carry: carry[0] < count.max(), search, start)[1]
        fraction = geometry.project_on_segments(points, self.segments[nearest])[0]
        return self.arc[nearest] - self.arc[first] + fraction * (self.arc[nearest + 1] - self.arc[nearest]), nearest

    def segment_at(self, lane: Int[Array, "*shape"], arc: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
        """The segment of `lane` that holds the running arc length `arc`."""
        pages = jnp.pad(self.arc, (0, -len(self.arc) % _PAGE), constant_values=jnp.inf).reshape(-1, _PAGE)
        page = (pages[1:, 0] <= arc[..., None]).sum(axis=-1)
        found = page * _PAGE + (pages[page] <= arc[..., None]).sum(axis=-1) - 1
        return jnp.clip(found, self.offsets[lane], self.offsets[lane + 1] - 1)

    def point_on(self, segment: Int[Array, "*shape"], arc: Float[Array, "*shape"]) -> Float[Array, "*shape 2"]:
        fraction = (arc - self.arc[segment]) / jnp.maximum(self.arc[segment + 1] - self.arc[segment], 1e-6)
        ends = self.segments[segment]
        return ends[..., 0, :] + fraction[..., None] * (ends[..., 1, :] - ends[..., 0, :])


def baselines(centre: Shapes) -> Baselines:
    segments = jnp.asarray(centre.segments)
    lengths = geometry.norm(segments[:, 1] - segments[:, 0])
    return Baselines(segments, jnp.asarray(centre.offsets), jnp.concatenate([jnp.zeros(1), lengths.cumsum()]))
