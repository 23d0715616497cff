"""The first stage: perception, and one step of the state tokens."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Float, Key
from common.method import Params, Terms, term
from common.scene import DT, Observation, Scene, State
from maple_jax import labels, matching
from maple_jax.agents import execute
from maple_jax.matching import Labels
from maple_jax.model import Context, Network
from maple_jax.percept import Percept
from maple_jax.planner import Maple
from maple_jax.settings import STRIDE, WAYPOINTS, TeachingSettings
from maple_jax.world import Actors, World


class Lesson(NamedTuple):
    sensed: Observation
    viewpoint: Float[Array, "3"]  # the pose in the scene from which it was sensed
    labels: Labels
    world: World


class Seen(NamedTuple):
    percept: Percept
    network: Network
    context: Context
    actors: Actors


@dataclasses.dataclass(frozen=True)
class Pretraining:
    planner: Maple
    settings: TeachingSettings

    def prepare(self, params: Params, scene: Scene, key: Key[Array, ""], speed_jitter: float = 0.0) -> Lesson:
        spread = np.float32([*self.settings.jitter, speed_jitter])
        return self.lesson(scene, spread * jax.random.truncated_normal(key, -2.0, 2.0, (3,)))

    def lesson(self, scene: Scene, offset: Float[Array, "3"]) -> Lesson:
        """The ego is `offset` from its log: in metres sideways, radians and m/s. Real images cannot be taken again from
        elsewhere, so with those it stays as logged."""
        observation, sizes = scene.observe(), self.planner.perception
        aside, turned, faster = offset * (scene.cameras is None or sizes.vector)
        state, viewpoint = jnp.asarray(observation.ego.state), jnp.stack([0.0, aside, turned])
        faster = jnp.maximum(faster, -jax.nn.relu(state[-1, State.VX]))
        past = geometry.advance(state[:, :3], faster * DT * np.arange(1 - len(state), 1))
        state = state.at[:, :3].set(geometry.to_world(past, viewpoint)).at[:, State.VX].add(faster)
        observation = observation._replace(ego=observation.ego._replace(state=state)).recentred()
        objects, track = labels.true_objects(observation, sizes.objects)
        world, times = World.of(scene), slice(0, WAYPOINTS * STRIDE + 1, STRIDE)
        motion = geometry.rotate(jnp.diff(world.tracks.pose[track + 1, times, :2], axis=1), -viewpoint[2])
        known = world.exists(track + 1)[:, times][:, 1:] & objects.valid[:, None]
        wanted = Labels(objects, track, motion, known, labels.true_lines(observation, sizes.lines))
        return Lesson(self.planner.sense(observation), viewpoint, wanted, world)

    def see(self, params: Params, lesson: Lesson) -> tuple[Seen, Terms]:
        """Agents are chosen among the confident detections, as at test time. Matching only tells who they are."""
        percept, detections = self.planner.perceive(params, lesson.sensed)
        terms, found = ({}, lesson.labels.track) if detections is None else matching.losses(detections, lesson.labels)
        network = self.planner.network(params)
        context = network.context(percept)
        seen = Seen(percept, network, context, lesson.world.actors(context.cast, found, lesson.viewpoint))
        return seen, terms | {"complete": (lesson.world.scene.complete, jnp.array(1))}

    def transition(
        self, network: Network, context: Context, hidden: Float[Array, "agent width"], world: World, actors: Actors
    ) -> Terms:
        cast, executed = context.cast, network.rollout.executed
        target, known = world.targets(actors, cast.start, jnp.int32(0), self.settings)
        loss = network.tokens.transition_loss(hidden, cast, execute(cast.start, target, executed), context.atlas)
        return {"state": term(loss, known[:, executed])}

    def loss(self, params: Params, lesson: Lesson, key: Key[Array, ""]) -> Terms:
        (_, network, context, actors), terms = self.see(params, lesson)
        return terms | self.transition(network, context, network.present(context), lesson.world, actors)
