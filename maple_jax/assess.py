"""Held-out scores of an imagined rollout, of the styles, and of perception."""

import dataclasses

import jax
import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Float, Int, StaticInt
from common.method import Outcome, Params, Replay
from common.scene import Scene, State
from maple_jax import matching, rewards
from maple_jax.pretraining import Pretraining, Seen
from maple_jax.reinforce import paths_of
from maple_jax.rewards import Conduct, Paths
from maple_jax.rollout import imagine
from maple_jax.world import World

_BEHIND = 0.4  # of the reward r: about 70% of the logged way


def _likeliest(seen: Seen) -> Int[Array, "reactive"]:
    return seen.network.style_logits(seen.context, seen.network.present(seen.context)).argmax(axis=-1)


def _play(seen: Seen, world: World, styles: Int[Array, "reactive"]) -> tuple[Paths, Conduct]:
    """Planners act on their priors' means."""
    _, network, context, actors = seen
    sizes, team = network.rollout, network.pool.team(context.command, styles)
    made = imagine(network, context, team, jnp.zeros((sizes.steps, 1 + sizes.reactive, network.settings.latent)))
    paths = paths_of(actors, made.states, 1 + sizes.reactive)
    return paths, rewards.conduct(world, paths, sizes.stride)


@dataclasses.dataclass(frozen=True)
class Assessor:
    pretraining: Pretraining

    def difficulty(self, speed_jitter: float, params: Params, scene: Scene) -> Float[Array, ""]:
        """1 if the ego collides or falls far behind its log. One that crawls starts at rest, and any other faster."""
        faster = jnp.where(scene.ego.state[scene.present, State.VX] < 2 * speed_jitter, -2, 1) * speed_jitter
        lesson = self.pretraining.lesson(scene, jnp.array([0.0, 0.0, faster]))
        seen, world = self.pretraining.see(params, lesson)[0], lesson.world
        (paths, judged), sizes = _play(seen, world, _likeliest(seen)), seen.network.rollout
        moves = geometry.norm(world.tracks.pose[0, sizes.steps * sizes.stride, :2]) > rewards.LEAST_LENGTH
        behind = moves & (rewards.own_rewards(world, paths, judged, sizes.stride)[0] < _BEHIND)
        return (judged.collided[0].any() | behind).astype(jnp.float32)

    def drive(self, params: Params, scene: Scene) -> Outcome:
        """The agents play once in their likeliest styles, then all in each style in turn."""
        lesson = self.pretraining.lesson(scene, jnp.zeros(3))
        seen, world = self.pretraining.see(params, lesson)[0], lesson.world
        sizes, styles = seen.network.rollout, seen.network.settings.styles
        uniform = jnp.arange(styles * bool(sizes.reactive))[:, None].repeat(sizes.reactive, axis=1)
        played = jax.vmap(lambda each: _play(seen, world, each))(jnp.vstack([_likeliest(seen), uniform]))
        paths, judged = jax.tree.map(lambda field: field[0], played)
        own = rewards.own_rewards(world, paths, judged, sizes.stride)[0] + rewards.safety(judged.collided[:1])
        spread = rewards.diversity_shares(judged.descriptor[1:], judged.counted[1:, 0], judged.lawful[1:])
        scores = {
            "reward": (own / 2).clip(0, 1),
            "unsafe": (judged.collided[0] | judged.off_road[0]).any(),
            "any_collision": judged.collided.any(),
            "diversity": spread.sum(),
            "complete": scene.complete,
        }
        scores |= _style_scores(jax.tree.map(lambda field: field[1:, 1:], played[1])) if sizes.reactive else {}
        images = None if lesson.sensed.cameras is None else lesson.sensed.cameras.images
        if seen.percept.features is not None:
            scores |= matching.accuracy(seen.percept, lesson.labels)
        return Outcome(scores, _replay(world, paths, judged, sizes.stride)._replace(images=images))


def _style_scores(judged: Conduct) -> dict[str, Array]:
    """The same agents under each style. A scene without reactive agents gives zeros."""
    valid = judged.counted[0, :, 0]
    share, every = valid / jnp.maximum(valid.sum(), 1), jnp.ones(len(judged.counted), bool)
    distance = jax.vmap(rewards.diversity_shares, (1, None, None))(judged.descriptor, every, every).sum(axis=1)
    means = (judged.descriptor * share[:, None]).sum(axis=1)
    named = {
        f"style {style}/{name}": value
        for style, descriptor in enumerate(means)
        for name, value in zip(rewards.DESCRIPTOR, descriptor, strict=True)
    }
    return {"has_reactive": valid.any(), "style_distance": (distance * share).sum(), **named}


def _replay(world: World, paths: Paths, judged: Conduct, stride: int) -> Replay:
    """The imagined agents among the logged rest."""
    tracks, steps = world.tracks, judged.counted.shape[1]
    everybody, rows = jnp.arange(len(tracks.kind)), jnp.where(paths.track >= 0, paths.track, len(tracks.kind))
    logged = rewards.logged_paths(world, everybody, steps, stride).pose
    centre = world.centres(everybody, logged.at[rows].set(paths.pose, mode="drop"))
    rules = {"collision": judged.collided[0], "off_road": judged.off_road[0], "red_light": judged.ran_light[0]}
    failures = {name: jnp.where(broken.any(), broken.argmax() + 1, -1) for name, broken in rules.items()}
    shown = world.exists(paths.track)[1:, : steps * stride + 1 : stride, None]
    notes = {"imagined agents": paths.pose[1:, :, :2], "their logs": logged[paths.track[1:], :, :2]}
    notes = {name: jnp.where(shown, lines, jnp.nan) for name, lines in notes.items()}
    valid = tracks.valid[:, : steps * stride + 1 : stride]
    return Replay(centre, tracks.size[:, :2], tracks.kind, valid, StaticInt(stride), failures, notes=notes)
