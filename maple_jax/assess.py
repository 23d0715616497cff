"""Held-out scores of an imagined rollout, of the styles, and of perception."""

import dataclasses

import jax
import jax.numpy as jnp

from common.arrays import Array, StaticInt
from common.method import Outcome, Params, Replay
from common.scene import Scene
from maple_jax import matching, rewards
from maple_jax.pretraining import Pretraining
from maple_jax.reinforce import paths_of
from maple_jax.rewards import Conduct, Paths
from maple_jax.rollout import imagine
from maple_jax.world import World


@dataclasses.dataclass(frozen=True)
class Assessor:
    pretraining: Pretraining

    def drive(self, params: Params, scene: Scene) -> Outcome:
        """Planners act on their priors' means: once in their likeliest styles, then all in each style in turn."""
        lesson, network = self.pretraining.lesson(scene, jnp.zeros(3)), self.pretraining.planner.network(params)
        seen, sizes, world = self.pretraining.see(params, lesson)[0], network.rollout, lesson.world
        context, drivers = network.context(seen.percept), 1 + sizes.reactive
        actors = world.actors(context.cast, seen.found, lesson.viewpoint)

        def play(styles: Array) -> tuple[Paths, Conduct]:
            team = network.pool.team(context.command, styles)
            made = imagine(network, context, team, jnp.zeros((sizes.steps, drivers, network.settings.latent)))
            paths = paths_of(actors, made.states, drivers)
            return paths, rewards.conduct(world, paths, sizes.stride)

        likeliest = network.style_logits(context, network.present(context)).argmax(axis=-1)
        uniform = jnp.arange(network.settings.styles * bool(sizes.reactive))[:, None].repeat(sizes.reactive, axis=1)
        played = jax.vmap(play)(jnp.vstack([likeliest, uniform]))
        paths, judged = jax.tree.map(lambda field: field[0], played)
        own = rewards.own_rewards(world, paths, judged, sizes.stride)[0] + rewards.safety(judged.collided[:1])
        scores = {
            "reward": (own / 2).clip(0, 1),
            "unsafe": (judged.collided[0] | judged.off_road[0]).any(),
            "any_collision": judged.collided.any(),
            "diversity": rewards.diversity(judged.descriptor[1:], judged.counted[1:, 0], judged.lawful[1:]),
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
    distance = jax.vmap(rewards.diversity, (1, None, None))(judged.descriptor, every, every)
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
