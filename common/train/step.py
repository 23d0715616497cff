"""The training step of every stage: one compiled program that prepares a batch, differentiates and updates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding

from common.arrays import Array, Int, Key
from common.mesh import AXIS, SPLIT, WHOLE
from common.method import Params, Stage, Terms
from common.scene import Scene
from common.train.optimiser import join_small

_Learning = tuple[Params, optax.OptState]


class TrainState(NamedTuple):
    step: Int[Array, ""]
    params: Params
    optimiser: optax.OptState


def trainable(stage: Stage, params: Params) -> Params:
    return {name: params[name] for name in stage.trainable}


def initial_state(stage: Stage, optimiser: optax.GradientTransformation, params: Params, mesh: Mesh) -> TrainState:
    """Holds copies, since the step consumes its input."""

    def make(params: Params) -> TrainState:
        return TrainState(jnp.zeros((), jnp.int32), params, optimiser.init(trainable(stage, params)))

    return jax.jit(make, out_shardings=NamedSharding(mesh, WHOLE))(jax.device_get(params))


def _scene_keys(key: Key[Array, ""], count: int) -> Key[Array, "scene 2"]:
    """Each scene's keys come from its place in the whole batch, so they do not depend on the number of devices."""
    places = jax.lax.axis_index(AXIS) * count + jnp.arange(count)
    return jax.vmap(lambda place: jax.random.split(jax.random.fold_in(key, place)))(places)


def preparation(stage: Stage, mesh: Mesh) -> Callable[[Params, Scene, Array], Any]:
    """From parameters, a batch and a key to what the stage prepares. Each scene stays on its device."""

    def local(params: Params, scenes: Scene, key: Key[Array, ""]) -> Any:
        keys = _scene_keys(key, len(scenes.complete))[:, 0]
        return jax.vmap(stage.prepare, in_axes=(None, 0, 0))(params, scenes, keys)

    return jax.shard_map(local, mesh=mesh, in_specs=(WHOLE, SPLIT, WHOLE), out_specs=SPLIT, check_vma=False)


def gradient_function(stage: Stage, mesh: Mesh) -> Callable[[Params, Any, Array], tuple[Params, Terms]]:
    """From parameters, a prepared batch and a key to gradients and terms.

    Sums and counts cross devices apart, because the mean of local means is wrong on padded batches.
    """

    def local(params: Params, prepared: Any, key: Key[Array, ""]) -> tuple[Params, Terms]:
        count = len(jax.tree.leaves(prepared)[0])
        keys = _scene_keys(key, count)[:, 1]

        def share_of_loss(learnt: Params) -> tuple[Array, Terms]:
            terms = jax.vmap(stage.loss, in_axes=(None, 0, 0))(params | learnt, prepared, keys)
            chex.assert_shape(jax.tree.leaves(terms), (count,), custom_message="A term is a scalar sum and count.")
            terms = jax.tree.map(lambda each: each.sum(dtype=jnp.float32), terms)
            totals = jax.lax.psum(jax.lax.stop_gradient(terms), AXIS)
            shares = (w * terms[name][0] / jnp.maximum(totals[name][1], 1) for name, w in stage.weights.items())
            return sum(shares, jnp.zeros(())), totals

        gradients, totals = jax.grad(share_of_loss, has_aux=True)(trainable(stage, params))
        parts, restore = join_small(gradients)  # fewer exchanges between devices
        return restore(jax.lax.psum(parts, AXIS)), totals

    return jax.shard_map(local, mesh=mesh, in_specs=(WHOLE, SPLIT, WHOLE), out_specs=WHOLE, check_vma=False)


def make_step(
    stage: Stage, optimiser: optax.GradientTransformation, mesh: Mesh
) -> Callable[[TrainState, Scene, Array], tuple[TrainState, Terms]]:
    """The key is the stage's own; the step number is folded into it."""
    prepare, gradient = preparation(stage, mesh), gradient_function(stage, mesh)

    def step(state: TrainState, scenes: Scene, key: Key[Array, ""]) -> tuple[TrainState, Terms]:
        key = jax.random.fold_in(key, state.step)
        params = state.params | {"progress": state.step / max(stage.steps, 1)}
        prepared = prepare(params, scenes, key)

        def update(carry: _Learning, _: None) -> tuple[_Learning, Terms]:
            gradients, terms = gradient(params | carry[0], prepared, key)
            updates, optimiser_state = optimiser.update(gradients, carry[1], carry[0])
            terms["gradient_norm"] = optax.tree.norm(join_small(gradients)[0]), jnp.ones(())
            return (optax.apply_updates(carry[0], updates), optimiser_state), terms

        start = trainable(stage, state.params), state.optimiser
        (learnt, optimiser_state), terms = jax.lax.scan(update, start, length=stage.updates)
        return TrainState(state.step + 1, state.params | learnt, optimiser_state), jax.tree.map(jnp.sum, terms)

    whole, split = NamedSharding(mesh, WHOLE), NamedSharding(mesh, SPLIT)
    return jax.jit(step, in_shardings=(whole, split, whole), out_shardings=whole, donate_argnums=0)
