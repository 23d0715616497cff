"""Held-out scores: PDMS of the plan, of its draft, and of the best of several goals."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from common.arrays import Array, Bool, Float, UInt8
from common.eval import protocols
from common.method import Outcome, Params
from common.scene import Scene
from common.score.pdms import SUB_SCORES
from common.sim import pdm_closed
from reflect_jax.planner import ReflectDrive


class Proposals(NamedTuple):
    edited: Float[Array, "goal waypoint 3"]  # the first is the plan
    valid: Bool[Array, "goal"]
    draft: Float[Array, "waypoint 3"]
    images: UInt8[Array, "frame camera height width 3"]


@dataclasses.dataclass(frozen=True)
class Assessor:
    planner: ReflectDrive

    def propose(self, params: Params, scene: Scene) -> Proposals:
        planner, sensed = self.planner, self.planner.sense(scene.observe())
        candidates, chain = planner.full_frame(*planner.prefill(params, sensed), planner.serving.best_of)
        draft = planner.grid.poses(chain.states[planner.serving.draft_rounds, 0])
        assert sensed.cameras is not None
        return Proposals(jax.vmap(planner.grid.poses)(chain.states[-1]), candidates.valid, draft, sensed.cameras.images)


def judge(scene: Scene, proposals: Proposals) -> Outcome:
    """ "edit_gain" is the plan's PDMS less its draft's. The oracle uses the true score, so no car could run it."""
    edited, valid, draft, images = proposals
    judged = pdm_closed.score(scene, jnp.concatenate([edited, draft[None]]))
    total, own = judged["score"], jax.tree.map(lambda each: each[0], judged)
    scores = {
        "reward": total[0],
        **{name: own[name] for name in (*SUB_SCORES, "complete")},
        "without_edit": total[-1],
        "edit_gain": total[0] - total[-1],
        f"oracle_best_of_{len(edited)}": total[:-1].max(where=valid, initial=0.0),
    }
    notes = {"goal candidates": edited[:, -1:, :2], "draft": draft[None, :, :2], "edit": edited[:1, :, :2]}
    return Outcome(scores, protocols.proposal_replay(scene, own)._replace(notes=notes, images=images))
