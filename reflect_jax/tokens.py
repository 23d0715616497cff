"""Waypoints as tokens: x and y are binned apart, on a fixed grid in the frame of the ego's rear axle."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.errors import require

_LEAST_BINS = 2  # a step shorter than this says too little about the heading


@dataclasses.dataclass(frozen=True)
class Grid:
    """Each field is (x, y)."""

    first: tuple[float, float] = (-6.4, -38.4)  # the centres of the first bins
    step: tuple[float, float] = (0.1, 0.1)
    bins: tuple[int, int] = (1024, 768)
    cell: int = 8  # bins on each side of a goal cell

    def check(self, section: str) -> None:
        for name in ("first", "step", "bins"):
            require(len(getattr(self, name)) == 2, f"{section}.{name}", getattr(self, name), "a pair (x, y)")
        require(min(self.step) > 0, f"{section}.step", self.step, "above 0")
        require(self.cell > 0, f"{section}.cell", self.cell, "above 0")
        whole = all(isinstance(count, int) and count > 0 and count % self.cell == 0 for count in self.bins)
        require(whole, f"{section}.bins", self.bins, f"multiples of {section}.cell ({self.cell})")
        zero = -np.divide(self.first, self.step)
        centred = np.allclose(zero, zero.round()) and (zero >= 0).all() and (zero < self.bins).all()
        require(bool(centred), f"{section}.first", self.first, "such that 0 is a bin's centre, so the ego can stand")

    @property
    def cells(self) -> tuple[int, int]:
        return self.bins[0] // self.cell, self.bins[1] // self.cell

    def centres(self, axis: int, pool: int = 1) -> Float[np.ndarray, "bin"]:
        """Of the bins along one axis, or of runs of `pool` bins."""
        middles = np.arange(0, self.bins[axis], pool) + (pool - 1) / 2
        return (self.first[axis] + self.step[axis] * middles).astype(np.float32)

    def encode(self, points: Float[Array, "*shape point 2"]) -> Int[Array, "*shape slot"]:
        """Points off the grid get its edge."""
        bins = self._nearest(points).clip(0, np.array(self.bins) - 1)
        return bins.astype(jnp.int32).reshape(*points.shape[:-2], -1)

    def holds(self, points: Float[Array, "*shape 2"]) -> Bool[Array, "*shape"]:
        bins = self._nearest(points)
        return ((bins >= 0) & (bins < np.array(self.bins))).all(axis=-1)

    def _nearest(self, points: Array) -> Array:
        return jnp.round((points - np.float32(self.first)) / np.float32(self.step))

    def decode(self, tokens: Int[Array, "*shape slot"]) -> Float[Array, "*shape point 2"]:
        zero = np.round(-np.divide(self.first, self.step)).astype(np.int32)
        return (tokens.reshape(*tokens.shape[:-1], -1, 2) - zero).astype(np.float32) * np.float32(self.step)

    def split(self, goal: Int[Array, "2"]) -> tuple[Int[Array, ""], Int[Array, ""]]:
        """A goal's cell, and its place in the cell."""
        cell, offset = jnp.divmod(goal, self.cell)
        return cell[0] * self.cells[1] + cell[1], offset[0] * self.cell + offset[1]

    def join(self, cell: Int[Array, "*shape"], offset: Int[Array, "*shape"]) -> Int[Array, "*shape 2"]:
        return self.cell * jnp.stack(jnp.divmod(cell, self.cells[1]), -1) + jnp.stack(jnp.divmod(offset, self.cell), -1)

    def poses(self, tokens: Int[Array, "slot"]) -> Float[Array, "point 3"]:
        """Headings are central differences. They hold while the ego hardly moves, or slips backwards."""
        return geometry.poses_along(self.decode(tokens), _LEAST_BINS * max(self.step))
