"""A polyline of poses that a planner drives along by arc length."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Bool, Float

# The official planners assume a vertex every metre or so. A longer segment is read as if it had been subdivided.
SPACING = 2.0


class Path(NamedTuple):
    """Padding repeats the last pose. Headings are unwrapped."""

    poses: Float[Array, "point 3"]
    arc: Float[Array, "point"]
    beyond: Float[Array, ""]  # metres that follow the last pose, but did not fit

    @property
    def length(self) -> Float[Array, ""]:
        return self.arc[-1] + self.beyond

    @property
    def segments(self) -> Float[Array, "segment 2 2"]:
        return jnp.stack([self.poses[:-1, :2], self.poses[1:, :2]], axis=1)

    def project(self, points: Float[Array, "*points 2"]) -> Float[Array, "*points"]:
        return polygons.project(self.segments, points)[0]

    def at(self, arc: Float[Array, "*shape"]) -> Float[Array, "*shape 3"]:
        """Poses at these arc lengths, held at the ends."""
        arc = jnp.clip(arc, 0.0, self.arc[-1])
        later = jnp.clip((self.arc < arc[..., None]).sum(axis=-1), 1, len(self.arc) - 1)
        start, end, left = self.poses[later - 1], self.poses[later], self.arc[later] - arc
        length = jnp.maximum(self.arc[later] - self.arc[later - 1], 1e-9)
        position = end[..., :2] + (left / length)[..., None] * (start - end)[..., :2]
        heading = end[..., 2] + jnp.minimum(left / jnp.minimum(length, SPACING), 1.0) * (start - end)[..., 2]
        return jnp.concatenate([position, geometry.wrap(heading)[..., None]], axis=-1)

    def shifted(self, left: Float[Array, ""] | float) -> "Path":
        """Every pose moved sideways."""
        position = self.poses[:, :2] + left * geometry.direction(self.poses[:, 2])[:, ::-1] * jnp.array([-1.0, 1.0])
        return path_of(self.poses.at[:, :2].set(position), self.beyond)

    def padded(self, points: int) -> "Path":
        rows = np.minimum(np.arange(points), len(self.arc) - 1)
        return self._replace(poses=self.poses[rows], arc=self.arc[rows])

    def covers(self, arc: Float[Array, ""]) -> Bool[Array, ""]:
        """Whether nothing was left out before this arc length."""
        return (self.beyond == 0) | (arc <= self.arc[-1])


def path_of(poses: Float[Array, "point 3"], beyond: Float[Array, ""] | float = 0.0) -> Path:
    poses = jnp.asarray(poses)
    steps = geometry.norm(jnp.diff(poses[:, :2], axis=0, prepend=poses[:1, :2]))
    return Path(poses.at[:, 2].set(geometry.unwrap(poses[:, 2])), steps.cumsum(), jnp.float32(beyond))
