"""nuPlan's progress: metres gained along the chain of roadblocks that the expert drove through."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common.arrays import Array, Bool, Float, Int
from common.roadmap import Lanes
from common.score.lanes import CentreLanes
from common.score.lanes_baselines import Baselines

_LINKS = 48  # roadblocks in a chain


class Chain(NamedTuple):
    """One lane for each roadblock in turn. Its centre line measures progress in the whole block."""

    lanes: Int[Array, "link"]  # then -1
    complete: Bool[Array, ""]


def expert_chain(lanes: Lanes, driven: CentreLanes) -> Chain:
    def visit(carry: tuple[Array, Array], step: CentreLanes) -> tuple[tuple[Array, Array], Array]:
        kept, block = carry
        fresh = (step.first >= 0) & ~(step.members & kept).any()
        now = jnp.where(fresh, lanes.block[step.first], block)
        return (jnp.where(fresh, step.members, kept), now), now != block

    enters = jax.lax.scan(visit, (jnp.zeros_like(driven.members[0]), jnp.int32(-1)), driven)[1]
    steps = jnp.nonzero(enters, size=_LINKS, fill_value=-1)[0]
    return Chain(jnp.where(steps >= 0, driven.first[steps], -1), enters.sum() <= _LINKS)


def along_chain(
    lines: Baselines, chain: Chain, centre: Float[Array, "time 2"], inside: Bool[Array, "time link"]
) -> Float[Array, ""]:
    """The total progress of a drive. `inside` says which of the chain's blocks hold its centre at each step.

    A pointer moves to the first block, from its own on, that holds the centre. The gains of the steps within a block
    cancel, so only the first and last positions and the joints between blocks are projected.
    """
    links, lane = np.arange(len(chain.lanes)), chain.lanes

    def point(pointer: Array, holds: Array) -> tuple[Array, tuple[Array, Array]]:
        first = jnp.where(holds & (links >= pointer), links, len(links)).min()
        pointer = jnp.where(first < len(links), first, pointer)
        return pointer, (pointer, first < len(links))

    final, (pointers, held) = jax.lax.scan(point, jnp.int32(0), inside[1:] & (lane >= 0))
    last_step = (held * np.arange(1, len(centre))).max()
    visited = (pointers[:, None] == links).any(axis=0) | (links == 0)
    came_from = jnp.where(visited & (links < links[:, None]), links, 0).max(axis=1)
    entries = lines.last_point(lane[jnp.where(visited, came_from, links - 1)]).at[0].set(centre[0])
    exits = lines.first_point(jnp.roll(lane, -1)).at[final].set(centre[last_step])
    entry, leaving = lines.project(jnp.tile(lane, 2), jnp.concatenate([entries, exits]))[0].reshape(2, -1)
    leaving = jnp.where(visited & (links < final), lines.length(lane), leaving)
    return jnp.where((links <= final) & (lane >= 0), leaving - entry, 0.0).sum()
