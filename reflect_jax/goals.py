"""The decision: distinct candidate goals from the joint posterior, by top-k and non-maximum suppression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Bool, Float, Int
from reflect_jax.model import Context, Network
from reflect_jax.settings import MASK, SLOTS


class Goals(NamedTuple):
    """Candidates, best first. One that is not valid repeats an earlier one."""

    tokens: Int[Array, "goal 2"]
    cell: Int[Array, "goal"]
    valid: Bool[Array, "goal"]

    @property
    def start(self) -> Int[Array, "goal slot"]:
        """The state from which a draft begins."""
        return jnp.pad(self.tokens, ((0, 0), (SLOTS - 2, 0)), constant_values=MASK)


def suppress(
    points: Float[Array, "point 2"], priority: Float[Array, "point"], radius: float, count: int
) -> tuple[Int[Array, "kept"], Bool[Array, "kept"]]:
    """Greedily takes the best point that is over `radius` from all taken so far, while there is one."""

    def take(free: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        best = jnp.where(free | ~free.any(), priority, -jnp.inf).argmax()
        return free & (geometry.norm(points - points[best]) > radius), (best, free.any())

    return jax.lax.scan(take, jnp.ones(len(points), bool), length=count)[1]


def decide(network: Network, context: Context, count: int, noise: Float[Array, "_"] | float = 0.0) -> Goals:
    """`noise` is added to the log-probabilities of the top cells; Gumbel noise samples them without replacement."""
    grid, settings, hidden = network.grid, network.settings, network.read(context, jnp.full((1, SLOTS), MASK))[0]
    log_prob, cells = jax.lax.top_k(network.goal_cells(context, hidden), settings.goal_top_k if count > 1 else 1)
    corners = grid.decode(grid.join(cells, 0 * cells))[:, 0]
    kept, valid = suppress(corners, log_prob + noise, settings.nms_radius, count)
    offsets = jax.vmap(lambda cell: network.goal_offsets(context, hidden, cell).argmax())(cells[kept])
    return Goals(grid.join(cells[kept], offsets), cells[kept], valid)
