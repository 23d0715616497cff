"""The training step of every stage: one compiled program that prepares a batch, differentiates and updates."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding

from common.arrays import Array, Int, Key
from common.mesh import AXES, SPLIT, WHOLE
from common.method import Params, Stage, Terms
from common.scene import Scene
from common.train import sharding
from common.train.optimiser import join_small
from common.train.sharding import AnyMesh

_Learning = tuple[Params, optax.OptState]


class TrainState(NamedTuple):
    step: Int[Array, ""]
    params: Params
    optimiser: optax.OptState


def trainable(stage: Stage, params: Params) -> Params:
    return {name: params[name] for name in stage.trainable}


def _fresh_state(stage: Stage, optimiser: optax.GradientTransformation, params: Params) -> TrainState:
    return TrainState(jnp.zeros((), jnp.int32), params, optimiser.init(trainable(stage, params)))


def abstract_state(stage: Stage, optimiser: optax.GradientTransformation, params: Params, mesh: AnyMesh) -> TrainState:
    """The shape, type and sharding of each array."""
    shapes = jax.eval_shape(functools.partial(_fresh_state, stage, optimiser), params)
    return jax.tree.map(
        lambda leaf, at: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=at),
        shapes,
        sharding.at_rest(shapes, mesh),
    )


def initial_state(stage: Stage, optimiser: optax.GradientTransformation, params: Params, mesh: Mesh) -> TrainState:
    """Holds copies, since the step consumes its input."""
    layout = sharding.at_rest(abstract_state(stage, optimiser, params, mesh), mesh)
    return jax.jit(functools.partial(_fresh_state, stage, optimiser), out_shardings=layout)(
        sharding.placed(params, mesh)
    )


def _scene_keys(key: Key[Array, ""], count: int) -> Key[Array, "scene 2"]:
    """Each scene's keys come from its place in the whole batch, so they do not depend on the number of devices."""
    places = jax.lax.axis_index(AXES) * count + jnp.arange(count)
    return jax.vmap(lambda place: jax.random.split(jax.random.fold_in(key, place)))(places)


def preparation(stage: Stage, mesh: AnyMesh) -> Callable[[Params, Scene, Array], Any]:
    """From parameters, a batch and a key to what the stage prepares. Each scene stays on its device."""

    def local(specs: sharding.Specs, params: Params, scenes: Scene, key: Key[Array, ""]) -> Any:
        count, prepare = len(scenes.complete), functools.partial(stage.prepare, sharding.gathered(params, specs))
        given = scenes, _scene_keys(key, count)[:, 0]
        if stage.microbatches == 1:
            return jax.vmap(prepare)(*given)
        return jax.lax.map(lambda each: prepare(*each), given, batch_size=count // stage.microbatches)

    def prepare(params: Params, scenes: Scene, key: Key[Array, ""]) -> Any:
        specs = sharding.at_work(params, mesh)
        return _on_devices(local, mesh, specs, SPLIT)(params, scenes, key)

    return prepare


def gradient_function(stage: Stage, mesh: AnyMesh) -> Callable[[Params, Any, Array], tuple[Params, Terms]]:
    """From parameters, a prepared batch and a key to gradients and terms.

    Sums and counts cross devices apart, because the mean of local means is wrong on padded batches.
    """

    def local(specs: sharding.Specs, params: Params, prepared: Any, key: Key[Array, ""]) -> tuple[Params, Terms]:
        def terms_of(learnt: Params, part: tuple[Any, Array]) -> Terms:
            terms = jax.vmap(stage.loss, in_axes=(None, 0, 0))(sharding.gathered(params | learnt, specs), *part)
            message = "A term is a scalar sum and count."
            chex.assert_shape(jax.tree.leaves(terms), part[1].shape, custom_message=message)
            return jax.tree.map(lambda each: each.sum(dtype=jnp.float32), terms)

        given = prepared, _scene_keys(key, len(jax.tree.leaves(prepared)[0]))[:, 1]
        gradients, totals = _differentiate(stage, terms_of, trainable(stage, params), given)
        return sharding.summed(gradients, trainable(stage, specs)), totals

    def gradient(params: Params, prepared: Any, key: Key[Array, ""]) -> tuple[Params, Terms]:
        specs = sharding.at_work(params, mesh)
        return _on_devices(local, mesh, specs, (trainable(stage, specs), WHOLE))(params, prepared, key)

    return gradient


def _on_devices(local: Callable, mesh: AnyMesh, specs: sharding.Specs, out_specs: Any) -> Callable:
    return jax.shard_map(
        functools.partial(local, specs), mesh=mesh, in_specs=(specs, SPLIT, WHOLE), out_specs=out_specs, check_vma=False
    )


def _differentiate(
    stage: Stage, terms_of: Callable[[Params, Any], Terms], learnt: Params, given: Any
) -> tuple[Params, Terms]:
    """One device's share of the gradient, and the terms of all devices."""

    def total(terms: Any) -> Any:
        return jax.lax.psum(jax.tree.map(jnp.sum, jax.lax.stop_gradient(terms)), AXES)

    def counts_of(terms: Terms) -> dict[str, Array]:
        return total({name: terms[name][1] for name in stage.weights})

    @functools.partial(jax.grad, has_aux=True)
    def gradient(learnt: Params, part: Any, counts: dict[str, Array] | None) -> tuple[Array, Terms]:
        terms = terms_of(learnt, part)
        counts = counts or counts_of(terms)
        shares = (w * terms[name][0] / jnp.maximum(counts[name], 1) for name, w in stage.weights.items())
        return sum(shares, jnp.zeros(())), terms

    if stage.microbatches == 1:
        gradients, terms = gradient(learnt, given, None)
        return gradients, total(terms)

    parts = jax.tree.map(lambda each: jnp.stack(jnp.split(each, stage.microbatches)), given)
    # A first pass finds the counts of the whole batch. The compiler drops all of it that they do not depend on.
    counts = counts_of(jax.lax.map(functools.partial(terms_of, learnt), parts))

    def add(so_far: Params, part: Any) -> tuple[Params, Terms]:
        gradients, terms = gradient(learnt, part, counts)
        return optax.tree.add(so_far, gradients), terms

    gradients, terms = jax.lax.scan(add, optax.tree.zeros_like(learnt), parts)
    return gradients, total(terms)


def make_step(stage: Stage, optimiser: optax.GradientTransformation, mesh: AnyMesh, like: TrainState) -> Any:
    """A jitted function from a state, a batch and the stage's key to the next state and the terms.

    An update whose gradient or terms are not finite changes nothing, and counts only towards the term "skipped".
    """
    prepare, gradient = preparation(stage, mesh), gradient_function(stage, mesh)

    def step(state: TrainState, scenes: Scene, key: Key[Array, ""]) -> tuple[TrainState, Terms]:
        key = jax.random.fold_in(key, state.step)
        params = state.params | {"progress": state.step / max(stage.steps, 1)}
        prepared = prepare(params, scenes, key)

        def update(carry: _Learning, _: None) -> tuple[_Learning, Terms]:
            gradients, terms = gradient(params | carry[0], prepared, key)
            updates, optimiser_state = optimiser.update(gradients, carry[1], carry[0])
            terms["gradient_norm"] = optax.tree.norm(join_small(gradients)[0]), jnp.ones(())
            finite = jnp.isfinite(jnp.array(jax.tree.leaves(terms))).all()
            after = optax.tree.where(finite, (optax.apply_updates(carry[0], updates), optimiser_state), carry)
            terms = jax.tree.map(lambda each: jnp.where(finite, each, 0.0), terms)
            return after, terms | {"skipped": (1.0 - finite, jnp.ones(()))}

        start = trainable(stage, state.params), state.optimiser
        (learnt, optimiser_state), terms = jax.lax.scan(update, start, length=stage.updates)
        return TrainState(state.step + 1, state.params | learnt, optimiser_state), jax.tree.map(jnp.sum, terms)

    whole, split, kept = NamedSharding(mesh, WHOLE), NamedSharding(mesh, SPLIT), sharding.at_rest(like, mesh)
    return jax.jit(step, in_shardings=(kept, split, whole), out_shardings=(kept, whole), donate_argnums=0)
