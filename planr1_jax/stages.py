"""What the two training stages prepare and minimise."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from common.arrays import Array, Bool, Float, Key
from common.method import Params, Terms, term
from common.rl import objective
from common.rl.advantages import ESTIMATORS
from common.scene import Scene
from planr1_jax.inputs import keyframes
from planr1_jax.planner import PlanR1
from planr1_jax.reward import Drive, Reward, reward
from planr1_jax.rollout import Rollout, Start, score_ego
from planr1_jax.settings import HISTORY, RewardSettings, RLSettings
from planr1_jax.tokens import Nodes, first_minimum, tokenise


def logged_nodes(scene: Scene, start: Start) -> Nodes:
    return tokenise(start.vocabulary, start.agents.kind, *keyframes(scene, start.agents))


def drive_of(start: Start, future: Nodes) -> Drive:
    past = start.history.during(slice(-2, None))
    return Drive(jnp.concatenate([past.pose, future.pose], axis=1), jnp.concatenate([past.valid, future.valid], axis=1))


@dataclasses.dataclass(frozen=True)
class Pretraining:
    """Next-token prediction for every agent, history included."""

    planner: PlanR1
    label_smoothing: float

    def prepare(self, params: Params, scene: Scene, key: Key[Array, ""]) -> tuple[Start, Nodes]:
        start = self.planner.start(params["vocabulary"], scene.observe(), self.planner.inputs.agents)
        return start, logged_nodes(scene, start)

    def loss(self, params: Params, prepared: tuple[Start, Nodes], key: Key[Array, ""]) -> Terms:
        start, nodes = prepared
        network, (map_key, decoder_key) = self.planner.network(params["policy"]), jax.random.split(key)
        given, target = nodes.during(slice(-1)), nodes.during(slice(1, None))
        context = network.encode(start.vocabulary, start.agents, start.elements, map_key)
        x, cache = network.decode(context, given, network.empty_cache(context), key=decoder_key)
        logits, counted = network.logits(context, x, given), given.valid & target.valid
        wanted = (1 - self.label_smoothing) * jax.nn.one_hot(target.token, logits.shape[-1])
        wanted += self.label_smoothing / logits.shape[-1]
        cross_entropy = jax.nn.logsumexp(logits, axis=-1) - (wanted * logits).sum(axis=-1)
        correct = first_minimum(-logits) == target.token
        return {
            "cross_entropy": term(cross_entropy, counted),
            "accuracy": term(correct, counted),
            "complete": (cache.complete, jnp.array(1)),
        }


class Group(NamedTuple):
    """The rollouts of one scene."""

    start: Start
    rollouts: Rollout
    advantage: Float[Array, "group step"]
    counted: Bool[Array, "group step"]
    logged: Terms


@dataclasses.dataclass(frozen=True)
class FineTuning:
    """GRPO on the ego's tokens. Dropout is off, so the tokens are scored by the distribution that drew them."""

    planner: PlanR1
    rl: RLSettings
    reward: RewardSettings

    def prepare(self, params: Params, scene: Scene, key: Key[Array, ""]) -> Group:
        start = self.planner.start(params["vocabulary"], scene.observe(), self.planner.inputs.agents)
        replay = logged_nodes(scene, start).during(slice(HISTORY, None)) if self.rl.traffic == "log" else None

        def sample(key: Array) -> tuple[Rollout, Reward]:
            rollout = self.planner.imagine(params, start, key=key, top_k=self.rl.top_k, replay=replay)
            return rollout, reward(scene, start.agents, drive_of(start, rollout.nodes), self.reward)

        rollouts, earned = jax.vmap(sample)(jax.random.split(key, self.rl.group))
        scale = self.rl.scale if self.rl.normalise == "constant" else None
        logged = {
            "reward": (earned.total.sum(where=earned.alive), jnp.array(earned.total.size)),
            "unsafe": (earned.unsafe.sum(), jnp.array(self.rl.group)),
            "complete": (scene.complete & rollouts.complete.all(), jnp.array(1)),
        }
        advantage = ESTIMATORS[self.rl.estimator](earned.total, earned.alive, scale)
        # A reward that missed part of the scene teaches nothing.
        return Group(start, rollouts, advantage, earned.alive & scene.complete, logged)

    def loss(self, params: Params, group: Group, key: Key[Array, ""]) -> Terms:
        log_prob = score_ego(self.planner.network(params["policy"]), group.start, group.rollouts)
        terms = {
            "policy": objective.policy_loss(log_prob, group.advantage),
            "kl": objective.sampled_kl(log_prob, group.rollouts.reference_log_prob),
            "entropy": -log_prob,
        }
        return {name: term(values, group.counted) for name, values in terms.items()} | group.logged
