"""The third stage: GRPO over groups of rollouts. The action is each planner's latent."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common.arrays import Array, Bool, Float, Int, Key
from common.method import Params, Terms
from common.rl.objective import Gaussian, clipped_policy_loss
from common.scene import Scene
from maple_jax import rewards
from maple_jax.agents import States, trace
from maple_jax.imitation import Imitation
from maple_jax.model import Context, Network
from maple_jax.percept import Percept, take
from maple_jax.rewards import Paths
from maple_jax.rollout import Rollout, imagine, replay
from maple_jax.settings import STRIDE, RewardSettings, RLSettings
from maple_jax.world import Actors, World


class Group(NamedTuple):
    percept: Percept
    world: World
    actors: Actors
    styles: Int[Array, "style"]
    states: States
    hidden: Float[Array, "rollout step agent width"]
    latent: Float[Array, "driver rollout step latent"]
    log_density: Float[Array, "driver rollout step"]
    reference: Gaussian
    advantage: Float[Array, "driver rollout"]
    counted: Bool[Array, "driver 1 step"]
    logged: Terms


def paths_of(actors: Actors, states: States, drivers: int) -> Paths:
    return Paths(actors.track[:drivers], actors.placed(states.pose).swapaxes(0, 1)[:drivers], states.speed.T[:drivers])


def _readers(network: Network) -> Int[np.ndarray, "driver"]:
    """The slot whose token each planner reads. With no reactive agents, the whole pool reads the ego's."""
    reactive, styles = network.rollout.reactive, network.settings.styles
    return np.arange(1 + reactive) if reactive else np.zeros(1 + styles * (styles > 1), int)


def _priors(
    network: Network, context: Context, styles: Array, hidden: Float[Array, "rollout step agent _"]
) -> Gaussian:
    return network.pool.team(context.command, styles).prior(jnp.moveaxis(hidden, 2, 0)[_readers(network)])


@dataclasses.dataclass(frozen=True)
class Reinforcement:
    """Perception is frozen, so it runs once for each scene, without gradients."""

    imitation: Imitation
    weights: RewardSettings
    settings: RLSettings

    def prepare(self, params: Params, scene: Scene, key: Key[Array, ""]) -> Group:
        pretraining, keys = self.imitation.pretraining, jax.random.split(key, 3)
        lesson = pretraining.prepare(params, scene, keys[0], self.settings.speed_jitter)
        (percept, network, context, actors), world = pretraining.see(params, lesson)[0], lesson.world
        sizes, readers = network.rollout, _readers(network)
        # The group shares its styles, so that advantages do not measure the luck of their draw.
        drawn = jax.random.categorical(keys[1], network.style_logits(context, network.present(context)))
        styles, team = (
            drawn if sizes.reactive else jnp.arange(len(readers) - 1),
            network.pool.team(context.command, drawn),
        )
        noise = jax.random.normal(keys[2], (len(readers), self.settings.group, sizes.steps, network.settings.latent))
        own = noise[: 1 + sizes.reactive].transpose(1, 2, 0, 3)
        made = jax.vmap(lambda each: imagine(network, context, team, each))(own)
        prior = _priors(network, context, styles, made.hidden)
        latent = prior.draw(noise)

        def score(rollout: Rollout, latent: Array) -> tuple[Array, rewards.Conduct, dict[str, Array]]:
            return self._rewards(network, context, world, actors, rollout, latent)

        alone, varied, parts = jax.vmap(score, (0, 1))(made, latent)
        planners = styles if network.settings.styles > 1 else jnp.arange(len(styles))
        credit = rewards.diversity_credit(varied.descriptor, varied.counted[0, :, 0], varied.lawful, planners)
        alone = alone.at[:, 1:].add(self.weights.diversity * credit)
        reward = alone.T if self.settings.credit == "agent" else jnp.broadcast_to(parts["reward"], alone.T.shape)
        counted = world.exists(actors.track[readers])[:, None, sizes.stride :: sizes.stride][..., : sizes.steps]
        if not sizes.reactive:  # the pool only proposes, at the first step
            counted = counted.at[1:, :, 1:].set(False)
        reference = pretraining.planner.network(params, "reference")
        frozen = self._priors_again(reference, reference.context(percept), styles, made.states, made.hidden)
        logged = {name: (value.mean(), jnp.array(1)) for name, value in (parts | {"complete": scene.complete}).items()}
        advantage = reward - reward.mean(axis=1, keepdims=True)
        samples = made.states, made.hidden, latent, prior.log_density(latent), frozen, advantage, counted
        return Group(percept, world, actors, styles, *samples, logged)

    def _priors_again(
        self, network: Network, context: Context, styles: Array, states: States, hidden: Array
    ) -> Gaussian:
        """Along rollouts that have been made. Only a backbone that learns has to run again."""
        if self.settings.backbone:
            hidden = jax.vmap(lambda each: replay(network, context, each))(states)
        return _priors(network, context, styles, hidden)

    def _rewards(
        self, network: Network, context: Context, world: World, actors: Actors, made: Rollout, latent: Array
    ) -> tuple[Float[Array, "driver"], rewards.Conduct, dict[str, Array]]:
        """For one rollout: each planner's own G and r, the conduct that D compares, and R with its parts."""
        sizes, weights = network.rollout, self.weights
        paths = paths_of(actors, made.states, 1 + sizes.reactive)
        judged = rewards.conduct(world, paths, sizes.stride)
        own, team = rewards.own_rewards(world, paths, judged, sizes.stride), rewards.safety(judged.collided)
        varied = judged if sizes.reactive else _proposals(network, context, world, actors, made.hidden[0], latent[:, 0])
        varied = jax.tree.map(lambda field: field[1:], varied)
        spread = rewards.diversity_shares(varied.descriptor, varied.counted[:, 0], varied.lawful).sum()
        total = weights.team * team + weights.agent * own.sum() + weights.diversity * spread
        alone = weights.team * jax.vmap(rewards.safety)(judged.collided[:, None]) + weights.agent * own
        parts = {"reward": total, "team": team, "ego": own[0], "diversity": spread}
        parts["ego_collides"] = judged.collided[0].any()
        return jnp.pad(alone, (0, len(latent) - len(alone))), varied, parts

    def loss(self, params: Params, group: Group, key: Key[Array, ""]) -> Terms:
        if not self.settings.backbone:
            params = params | {"policy": jax.lax.stop_gradient(params["policy"]) | {"pool": params["policy"]["pool"]}}
        network, rollouts = self.imitation.pretraining.planner.network(params), jnp.array(self.settings.group)
        context, counted = network.context(group.percept), jnp.broadcast_to(group.counted, group.log_density.shape)
        prior = self._priors_again(network, context, group.styles, group.states, group.hidden)
        ratio = jnp.exp(jnp.where(counted, prior.log_density(group.latent) - group.log_density, 0.0))
        loss = clipped_policy_loss(ratio, jnp.broadcast_to(group.advantage[..., None], ratio.shape), self.settings.clip)
        terms = {
            "policy": (loss.sum(where=counted), rollouts),
            "kl": (prior.kl(group.reference).sum(axis=-1).sum(where=counted), rollouts),
            "ratio_gap": (abs(ratio - 1).sum(), counted.sum()),
        }
        if self.settings.imitation:
            terms |= self.imitation.terms(params, network, context, group.world, group.actors, 0.0, key)
        return terms | group.logged


def _proposals(
    network: Network, context: Context, world: World, actors: Actors, hidden: Array, latent: Float[Array, "driver _"]
) -> rewards.Conduct:
    """How the ego would fare on the first plan of every planner."""
    ego = np.zeros(len(latent), int)
    start, team = take(context.cast.start, ego), network.pool.team(context.command, jnp.arange(len(latent) - 1))
    states = trace(start, team.decode(latent, hidden[ego], start.speed))
    states = jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), start, states)
    return rewards.conduct(world, paths_of(take(actors, ego), states, len(ego)), STRIDE)
