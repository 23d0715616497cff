"""The RL stage: whole draft-and-edit chains are sampled, and only their last plan is scored, by PDMS."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange

from common.arrays import Array, Bool, Float, Key
from common.method import Params, Terms, term
from common.rl import objective
from common.rl.advantages import centred_advantages
from common.scene import Scene
from common.score.pdms import SUB_SCORES
from common.sim import pdm_closed
from reflect_jax import chain, goals
from reflect_jax.chain import Chain
from reflect_jax.model import Context, Network, Percept
from reflect_jax.planner import ReflectDrive, predictor
from reflect_jax.settings import MASK, SLOTS, RLSettings


class Beliefs(NamedTuple):
    """Log-probabilities of the goal's cells, and of the slots that a chain chose, in the states that it chose them."""

    cells: Float[Array, "cell"]
    slots: Float[Array, "round rollout chosen bin"]


class Group(NamedTuple):
    """The rollouts of one scene, goal by goal."""

    percept: Percept
    goals: goals.Goals
    chain: Chain
    reference: Beliefs
    advantage: Float[Array, "rollout"]
    counted: Bool[Array, "rollout"]
    logged: Terms


def beliefs(network: Network, context: Context, rollouts: Chain) -> Beliefs:
    """Every round of every rollout is a block of one pass."""
    states, slots = (rearrange(each, "r g s -> (r g) s") for each in (rollouts.states[:-1], rollouts.slots))
    hidden = network.read(context, jnp.concatenate([jnp.full((1, SLOTS), MASK), states]))
    log_prob = network.predict(context, hidden[1:], states, slots)
    return Beliefs(network.goal_cells(context, hidden[0]), log_prob.reshape(*rollouts.slots.shape, -1))


def chain_terms(
    log_prob: Float[Array, "round rollout chosen bin"],
    rollouts: Chain,
    advantage: Float[Array, "rollout"],
    counted: Bool[Array, "rollout"],
    settings: RLSettings,
) -> Terms:
    drawn = (jax.nn.one_hot(rollouts.drawn, log_prob.shape[-1]) * log_prob).sum(axis=-1)
    credited = (rollouts.changed if settings.credit == "changed" else rollouts.selected) & counted[:, None]
    ratio = jnp.exp(jnp.where(credited, drawn - rollouts.log_prob, 0.0))
    loss = objective.clipped_policy_loss(ratio, jnp.broadcast_to(advantage[:, None], ratio.shape), settings.clip)
    return {
        "policy": (loss.sum(where=credited) / rollouts.states.shape[-1], counted.sum()),
        "ratio_gap": (abs(ratio - 1).sum(), credited.sum()),
    }


@dataclasses.dataclass(frozen=True)
class Reinforcement:
    """Perception is frozen, so the ViT runs once for each scene, without gradients."""

    planner: ReflectDrive
    settings: RLSettings

    def prepare(self, params: Params, scene: Scene, key: Key[Array, ""]) -> Group:
        planner, settings = self.planner, self.settings
        percept, (goal_key, chain_key) = planner.perceive(params, planner.sense(scene.observe())), jax.random.split(key)
        policy, reference = planner.network(params["policy"]), planner.network(params["reference"])
        context = policy.context(percept)
        noise = settings.goal_temperature * jax.random.gumbel(goal_key, (planner.model.goal_top_k,))
        candidates = goals.decide(policy, context, settings.goals, noise)
        rounds = chain.full_rounds(SLOTS, settings.draft_rounds, settings.edit_rounds, planner.model.edit_slots)
        rollouts = chain.run(predictor(policy, context), candidates.start.repeat(settings.drafts, 0), rounds, chain_key)

        scores = pdm_closed.score(scene, jax.vmap(planner.grid.poses)(rollouts.states[-1]))
        valid = candidates.valid.repeat(settings.drafts)
        counted = valid & scores["complete"]  # a reward that missed part of the scene teaches nothing
        named = {"reward": scores["score"]} | {name: scores[name] for name in (*SUB_SCORES, "complete")}
        logged = {name: term(jnp.broadcast_to(value, valid.shape), valid) for name, value in named.items()}
        frozen = beliefs(reference, reference.context(percept), rollouts)
        return Group(
            percept, candidates, rollouts, frozen, centred_advantages(scores["score"], counted), counted, logged
        )

    def loss(self, params: Params, group: Group, key: Key[Array, ""]) -> Terms:
        network, one = self.planner.network(params["policy"]), jnp.array(1)
        own = beliefs(network, network.context(group.percept), group.chain)
        selected = group.chain.selected & group.counted[:, None]
        # The goal is set before the chain begins, so no slot's credit reaches it. This term moves probability between
        # the candidates, towards those whose rollouts did better.
        counted, advantage = (each.reshape(self.settings.goals, -1) for each in (group.counted, group.advantage))
        shares = jax.nn.softmax(own.cells[group.goals.cell], where=counted.any(axis=1) | ~counted.any())
        gain = (shares * advantage.sum(axis=1) / jnp.maximum(counted.sum(axis=1), 1)).sum()
        terms = {
            "kl": term(objective.categorical_kl(own.slots, group.reference.slots), selected),
            "goal": (-gain, one),
            "goal_kl": (objective.categorical_kl(own.cells, group.reference.cells), one),
        }
        return chain_terms(own.slots, group.chain, group.advantage, group.counted, self.settings) | terms | group.logged
