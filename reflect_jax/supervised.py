"""The supervised stage. One prefix serves three blocks: the goal's, the masked and the perturbed."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from common.arrays import Array, Bool, Float, Int, Key
from common.method import Params, Terms
from common.scene import Observation, Scene
from reflect_jax import field, perturb
from reflect_jax.planner import ReflectDrive
from reflect_jax.settings import MASK, SLOTS, STRIDE, WAYPOINTS, LossSettings


class Lesson(NamedTuple):
    sensed: Observation
    target: Int[Array, "slot"]
    blocks: Int[Array, "block slot"]
    clean: Bool[Array, ""]  # whether the perturbed block is the target itself
    cost: Float[Array, "x y"] | None
    logged: Terms


def expert(scene: Scene) -> Float[Array, "waypoint 2"]:
    return scene.ego.pose[scene.present + STRIDE :: STRIDE][:WAYPOINTS, :2]


@dataclasses.dataclass(frozen=True)
class Supervision:
    planner: ReflectDrive
    settings: LossSettings

    def prepare(self, params: Params, scene: Scene, key: Key[Array, ""]) -> Lesson:
        grid, settings, (mask_key, perturb_key) = self.planner.grid, self.settings, jax.random.split(key)
        points = expert(scene)
        target, (moved, clean) = grid.encode(points), perturb.perturbed(points, settings, perturb_key)
        blocks = [jnp.full(SLOTS, MASK), perturb.masked(target, settings.goal_visible, mask_key)]
        blocks += [grid.encode(moved)] if settings.sap else []
        cost = field.cost_map(scene, grid, settings) if settings.field else None
        logged = {"off_grid": (~grid.holds(points).all(), jnp.array(1)), "complete": (scene.complete, jnp.array(1))}
        return Lesson(self.planner.sense(scene.observe()), target, jnp.stack(blocks), clean, cost, logged)

    def loss(self, params: Params, lesson: Lesson, key: Key[Array, ""]) -> Terms:
        network, grid, one = self.planner.network(params["policy"]), self.planner.grid, jnp.array(1)
        context = network.context(self.planner.perceive(params, lesson.sensed))
        hidden = network.read(context, lesson.blocks)
        log_prob = network.predict(context, hidden[1:], lesson.blocks[1:])
        surprise = -(jax.nn.one_hot(lesson.target, log_prob.shape[-1]) * log_prob).sum(axis=-1).mean(axis=-1)
        (cell, offset), cells = grid.split(lesson.target[-2:]), network.goal_cells(context, hidden[0])
        terms = {
            "dlm": (surprise[0], one),
            "goal": (-cells[cell] - network.goal_offsets(context, hidden[0], cell)[offset], one),
        }
        if self.settings.sap:
            terms["sap"] = surprise[1], one
            terms["clean_changed"] = lesson.clean * (log_prob[1].argmax(axis=-1) != lesson.target).mean(), lesson.clean
        if lesson.cost is not None:
            penalty = field.waypoint_penalty(log_prob[0], lesson.cost, grid) + field.goal_penalty(
                cells, lesson.cost, grid
            )
            terms["field"] = penalty, one
        return terms | lesson.logged
