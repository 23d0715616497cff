"""Output heads: a distribution over each slot's bins, and a joint distribution over goals.

The free heads have a weight for each bin or cell. The geometric heads predict where heavy-tailed peaks lie, which a
small model learns in a fraction of the samples. All results are float32.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from common.arrays import Array, Float, Int
from common.nn.layers import MLP, Linear
from common.scene import DT
from reflect_jax.settings import MASK, STRIDE, WAYPOINTS
from reflect_jax.tokens import Grid

FOURIER = 16  # features of one coordinate
_TIMES = np.arange(1, WAYPOINTS + 1, dtype=np.float32)[:, None] * STRIDE * DT
_SHARE = _TIMES / _TIMES[-1]
_GOAL_SCALE = np.float32([8.0, 4.0])  # metres by which a goal typically misses constant velocity
_IMPOSSIBLE = -1e9


def fourier(metres: Float[Array, "*shape"]) -> Float[Array, "*shape feature"]:
    angles = metres[..., None] * (2 * np.pi / np.geomspace(0.8, 256.0, FOURIER // 2)).astype(np.float32)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


class Guess(NamedTuple):
    """Where each coordinate would lie under constant acceleration towards the goal, and its typical miss."""

    centre: Float[Array, "slot"]
    scale: Float[Array, "slot"]


def guess(grid: Grid, tokens: Int[Array, "slot"], speed: Float[Array, ""]) -> Guess:
    steady, known = _TIMES * jnp.stack([speed, 0.0]), tokens[-2:] != MASK
    goal = jnp.where(known, grid.decode(tokens[-2:])[0], steady[-1])
    centre = steady + (goal - steady[-1]) * _SHARE**2
    centre = centre.at[:, 0].min(jnp.maximum(goal[0], 0.0))
    return Guess(centre.ravel(), (_GOAL_SCALE * jnp.where(known, _SHARE / 4, _SHARE**1.5)).ravel())


def _peak(centres: Array, place: Array, sharpness: Array) -> Array:
    """The log-density of Student's t with four degrees of freedom, up to a constant."""
    return -2.5 * jnp.log(1 + ((centres - place[..., None]) * sharpness[..., None]) ** 2)


def _sharpness(output: Array, scale: Array) -> Array:
    return jnp.exp(5 * jnp.tanh(output / 5)) / scale


class SlotHead(nnx.Module):
    def __init__(self, width: int, grid: Grid, geometric: bool, rngs: nnx.Rngs) -> None:
        self.grid, self.geometric = grid, geometric
        outputs = 3 if geometric else max(grid.bins)
        self.x, self.y = Linear(width, outputs, rngs), Linear(width, outputs, rngs)

    def __call__(
        self,
        hidden: Float[Array, "slot width"],
        tokens: Int[Array, "slot"],
        speed: Float[Array, ""],
        slots: Int[Array, "chosen"],
    ) -> Float[Array, "chosen bin"]:
        """Log-probabilities at these slots. The shorter axis is padded with impossible bins."""
        grid, bins, is_y = self.grid, np.arange(max(self.grid.bins)), (slots % 2 == 1)[:, None]
        logits = jnp.where(is_y, self.y(hidden[slots]), self.x(hidden[slots])).astype(jnp.float32)
        if self.geometric:
            (centre, scale), (shift, sharp, keep) = (each[slots] for each in guess(grid, tokens, speed)), logits.T
            metres = jnp.where(is_y, *(np.float32(grid.first[axis] + grid.step[axis] * bins) for axis in (1, 0)))
            logits = _peak(metres, centre + scale * shift / 4, _sharpness(sharp / 2, scale))
            logits += jnp.where(bins == tokens[slots, None], keep[:, None], 0.0)
        return jax.nn.log_softmax(jnp.where(bins < jnp.where(is_y, *grid.bins[::-1]), logits, _IMPOSSIBLE))


class GoalHead(nnx.Module):
    """A softmax over cells, and then one over the bins inside a cell."""

    def __init__(self, width: int, grid: Grid, rngs: nnx.Rngs) -> None:
        self.grid = grid
        self.cell = Linear(width, grid.cells[0] * grid.cells[1], rngs)
        self.offset = MLP(width + 2 * FOURIER, width, grid.cell**2, rngs)

    def cells(self, summary: Float[Array, "width"], speed: Float[Array, ""]) -> Float[Array, "cell"]:
        return jax.nn.log_softmax(self.cell(summary).astype(jnp.float32))

    def offsets(
        self, summary: Float[Array, "width"], speed: Float[Array, ""], cell: Int[Array, ""]
    ) -> Float[Array, "offset"]:
        corner = fourier(self.grid.decode(self.grid.join(cell, 0 * cell))).ravel().astype(summary.dtype)
        return jax.nn.log_softmax(self.offset(jnp.concatenate([summary, corner])).astype(jnp.float32))


class GeometricGoalHead(nnx.Module):
    """A mixture of peaks. Only within one peak are x and y independent, so no goal appears between two modes."""

    def __init__(self, width: int, grid: Grid, modes: int, rngs: nnx.Rngs) -> None:
        self.grid, self.modes = grid, MLP(width, 2 * width, 5 * modes, rngs)

    def _mixture(self, summary: Array, speed: Array) -> tuple[Array, Array]:
        """Each peak's x and y marginals as [mode, cell, bin]. Its weight is folded into the first."""
        output = self.modes(summary).astype(jnp.float32).reshape(5, -1) / 2
        steady = speed * _TIMES[-1, 0], 0.0
        x, y = (
            _peak(self.grid.centres(axis), steady[axis] + scale * output[axis], _sharpness(output[2 + axis], scale))
            for axis, scale in enumerate(_GOAL_SCALE)
        )
        marginals = jax.nn.softmax(x) * jax.nn.softmax(output[4])[:, None], jax.nn.softmax(y)
        x, y = (each.reshape(len(each), -1, self.grid.cell) for each in marginals)
        return x, y

    def cells(self, summary: Float[Array, "width"], speed: Float[Array, ""]) -> Float[Array, "cell"]:
        x, y = self._mixture(summary, speed)
        return _log_joint(x.sum(axis=-1), y.sum(axis=-1))

    def offsets(
        self, summary: Float[Array, "width"], speed: Float[Array, ""], cell: Int[Array, ""]
    ) -> Float[Array, "offset"]:
        (x, y), (row, column) = self._mixture(summary, speed), jnp.divmod(cell, self.grid.cells[1])
        return jax.nn.log_softmax(_log_joint(x[:, row], y[:, column]))


def _log_joint(x: Float[Array, "mode x"], y: Float[Array, "mode y"]) -> Float[Array, "pair"]:
    return jnp.log(jnp.matmul(x.T, y, precision="highest").ravel() + 1e-18)
