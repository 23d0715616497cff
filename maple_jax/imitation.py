"""The second stage: every step of a rollout is taught the logged future."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int, Key
from common.method import Params, Terms, term
from common.rl.objective import log_probability
from common.scene import Kind, Scene
from common.score.road import clearance
from maple_jax import styles
from maple_jax.agents import States
from maple_jax.model import Context, Network
from maple_jax.pool import Team
from maple_jax.pretraining import Lesson, Pretraining
from maple_jax.rollout import imagine
from maple_jax.settings import STRIDE, WAYPOINTS
from maple_jax.world import Actors, World

_NEAR, _LATERAL_GAP, _LONGITUDINAL_GAP, _EDGE_GAP, _SURROUNDINGS = 3.0, 1.5, 3.0, 1.0, 5.0  # metres
_MOTION_WEIGHT = 0.25


@dataclasses.dataclass(frozen=True)
class Imitation:
    pretraining: Pretraining

    def prepare(self, params: Params, scene: Scene, key: Key[Array, ""]) -> Lesson:
        return self.pretraining.prepare(params, scene, key)

    def loss(self, params: Params, lesson: Lesson, key: Key[Array, ""]) -> Terms:
        (_, network, context, actors), terms = self.pretraining.see(params, lesson)
        forcing = 1 - params["progress"] / max(self.pretraining.settings.forcing, 1e-9)
        return terms | self.terms(params, network, context, lesson.world, actors, forcing, key)

    def terms(
        self,
        params: Params,
        network: Network,
        context: Context,
        world: World,
        actors: Actors,
        forcing: Float[Array, ""] | float,
        key: Key[Array, ""],
    ) -> Terms:
        """With probability `forcing` an agent executes its target, and otherwise a sample of its prior."""
        settings, sizes = self.pretraining.settings, network.rollout
        drivers, keys = 1 + sizes.reactive, jax.random.split(key, 3)
        # With no reactive agents, the pool learns from the ego's token.
        pupils = np.arange(1, drivers) if sizes.reactive else np.zeros(1, int)
        style = styles.of_tracks(params["styles"], world, actors.track[pupils], sizes)
        forced = jax.random.uniform(keys[0], (sizes.steps, len(actors.track))) < forcing

        def teacher(step: Array, states: States, plans: Array) -> Array:
            target, known = (
                each[:, : plans.shape[1]] for each in world.targets(actors, states, step * sizes.stride, settings)
            )
            return jnp.where((forced[step] & known[:, -1])[:, None, None], target, plans)

        noise = jax.random.normal(keys[1], (sizes.steps, drivers, network.settings.latent))
        made = imagine(network, context, network.pool.team(context.command, style[: sizes.reactive]), noise, teacher)
        states, times = jax.tree.map(lambda field: field[:-1], made.states), jnp.arange(sizes.steps) * sizes.stride
        target, known = jax.vmap(lambda now, time: world.targets(actors, now, time, settings))(states, times)

        taught, pose = np.append(0, pupils), actors.placed(states.pose)
        hidden, *given = (each.swapaxes(0, 1)[taught] for each in (made.hidden, states.speed, target, known, pose))
        team, one = network.pool.team(context.command, style), jnp.array(1)
        terms, plans = self._plan_terms(team, hidden, given[0], given[1], given[2], keys[2])
        terms |= _safety_terms(world, actors.track[taught], given[3], plans, given[2], times)
        moved = network.background(made.hidden[:, drivers:], states.speed[:, drivers:]) - target[:, drivers:]
        motion = _MOTION_WEIGHT * abs(jnp.diff(moved, axis=-2, prepend=0.0)).sum(axis=-1)
        path, on_path = world.path(actors.true[0])
        guessed = log_probability(network.style_logits(context, made.hidden[0]), style[: sizes.reactive])
        return (
            terms
            | self.pretraining.transition(network, context, made.hidden[0], world, actors)
            | {
                "background": term(motion, known[:, drivers:]),
                "style": term(-guessed, known[0, 1:drivers, 0]),
                "path": term(abs(network.path(made.hidden[0, 0]) - path).sum(axis=-1), on_path),
                "reactive_agents": ((actors.track[1:drivers] >= 0).sum(), one),
            }
        )

    def _plan_terms(
        self,
        team: Team,
        hidden: Float[Array, "agent step width"],
        speed: Float[Array, "agent step"],
        target: Float[Array, "agent step waypoint 2"],
        known: Bool[Array, "agent step waypoint"],
        key: Key[Array, ""],
    ) -> tuple[Terms, Float[Array, "agent step waypoint 2"]]:
        """The VAE's losses, and the plans of the priors' means. Only the regression meets the posterior."""
        settings, whole = self.pretraining.settings, known.all(axis=-1)
        prior, posterior = team.prior(hidden), team.posterior(hidden, speed, target)
        noise = jax.random.normal(key, prior.mean.shape)
        latent = jnp.stack([jnp.where(whole[..., None], posterior.draw(noise), prior.mean), prior.mean], axis=1)
        plans = team.decode(latent, jnp.stack([hidden] * 2, axis=1), jnp.stack([speed] * 2, axis=1))
        gap = plans - target[:, None]
        error = (gap**2 if settings.squared else abs(gap)).mean(axis=-1)
        # The ego's is the only planner that is ever deployed, so it weighs as much as all the others together.
        others = known[1:].any(axis=(1, 2)).sum()
        weight = jnp.append(1.0, jnp.full(len(known) - 1, 1 / jnp.maximum(others, 1)))[:, None]
        weight *= jnp.ones(whole.shape).at[0, 0].set(settings.first_step)
        counted, kl = weight[..., None] * known, jnp.maximum(posterior.kl(prior), settings.free_bits).sum(axis=-1)
        missed = geometry.norm(jax.lax.stop_gradient(gap[0, :, 0]))
        return {
            "vae": ((kl * weight * whole).sum(), (weight * whole).sum()),
            "regression": ((error[:, 0] * counted).sum(), counted.sum()),
            "mean_regression": ((error[:, 1] * counted).sum(), counted.sum()),
            "ego_error": term(missed[1], known[0, 0]),
            # RL can only choose among plans that the latent tells apart.
            "latent_spread": term(geometry.norm(jax.lax.stop_gradient(plans[0, 0] - plans[0, 1]))[:, -1], whole[0]),
        }, plans[:, 1]


def _safety_terms(
    world: World,
    track: Int[Array, "agent"],
    pose: Float[Array, "agent step 3"],
    plans: Float[Array, "agent step waypoint 2"],
    known: Bool[Array, "agent step waypoint"],
    times: Int[Array, "step"],
) -> Terms:
    """VAD's collision loss, in the planning agent's own frame, and the boundary loss on the signed distance."""
    tracks, everybody = world.tracks, np.arange(len(world.tracks.kind))
    frame, ticks = world.centres(track, pose)[:, :, None], times[:, None] + STRIDE * np.arange(1, WAYPOINTS + 1)
    others = jnp.moveaxis(world.centres(everybody, tracks.pose)[:, ticks, :2], 0, 2)
    there = jnp.moveaxis(tracks.valid[:, ticks], 0, 2) & (track[:, None] != everybody)[:, None, None]
    along, aside = jnp.moveaxis(abs(geometry.point_to_local(others, frame[..., None, :]) - plans[..., None, :]), -1, 0)
    near = there & (along**2 + aside**2 < _NEAR**2)
    collision = jax.nn.relu(_LATERAL_GAP - jnp.where(near, aside, _NEAR).min(axis=-1))
    collision += jax.nn.relu(_LONGITUDINAL_GAP - jnp.where(near, along, _NEAR).min(axis=-1))

    points = geometry.rotate(plans, pose[:, :, None, 2]) + pose[:, :, None, :2]
    on_wheels = (
        known & (tracks.kind[track] != Kind.PEDESTRIAN)[:, None, None] & world.scene.covers(points, _SURROUNDINGS)
    )
    boundary = jax.nn.relu(_EDGE_GAP - clearance(points, world.scene.map.road_edges))
    return {"collision": term(collision, known), "boundary": term(boundary, on_wheels)}
