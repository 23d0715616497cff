"""Lowering a run's steps for devices that are not at hand, and sizing them. It needs no data and no downloads."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import AbstractDevice, AbstractMesh, AxisType
from ml_collections import ConfigDict

from common.data import store
from common.errors import InputError
from common.mesh import AXES, FSDP, Layout
from common.method import Params, Stage
from common.scene import Cameras, Scene, View
from common.train import chips, cost
from common.train.config import build_method
from common.train.loop import check_batches
from common.train.optimiser import is_large
from common.train.run import with_parts
from common.train.step import abstract_state, make_step, trainable

_SCENES = 5  # made up, to fit the assets to


class Sizes(NamedTuple):
    """Of one stage. All but the counts of parameters are for one device."""

    stage: str
    parameters: int
    trainable: int
    state_bytes: int  # weights, frozen references and the optimiser's state
    flops: float
    traffic_bytes: float
    fits: bool


def measure(
    config: ConfigDict, topology: str, make_scene: Callable[[int, View], Scene]
) -> tuple[AbstractMesh, list[Sizes]]:
    """`topology` names one slice. `make_scene` gives a scene for a seed."""
    (chip, devices), config = chips.topology(topology), copy.deepcopy(config)
    if "pretrained" in config:  # their sizes are in the config
        config.pretrained.update(dict.fromkeys(config.pretrained, ""))
    method, layout = build_method(config), Layout(**config.mesh)
    device = AbstractDevice(chip.kind.split("|")[0], None, chip.platform)
    mesh = AbstractMesh(
        layout.shape(devices * layout.slices), AXES, (AxisType.Auto,) * len(AXES), abstract_device=device
    )
    check_batches(method.stages, [mesh.size] * len(method.stages))
    params, sizes = jax.eval_shape(method.init, jax.random.key(0)), []
    for stage in method.stages:
        scenes = [make_scene(seed, stage.view) for seed in range(_SCENES)]
        params = with_parts(stage, method, params, scenes)
        scene = scenes[0]._replace(cameras=_images(stage.view) if store.has_images(config.data) else None)
        sizes += [_lower(stage, params, scene, mesh, chip)] if stage.steps else []
    return mesh, sizes


def _images(view: View) -> Cameras | None:
    if (sight := view.sight) is None:
        return None
    count = len(sight.yaws)
    images = np.zeros((sight.frames, count, sight.height, sight.width, 3), np.uint8)
    return Cameras(images, np.zeros((count, 3, 3), np.float32), np.zeros((count, 4, 4), np.float32))


def _lower(stage: Stage, params: Params, scene: Scene, mesh: AbstractMesh, chip: chips.Chip) -> Sizes:
    optimiser = stage.optimiser(stage.steps * stage.updates)
    state = abstract_state(stage, optimiser, params, mesh)
    batch = jax.eval_shape(jax.vmap(lambda: scene, axis_size=stage.batch_size))
    traced = make_step(stage, optimiser, mesh, state).trace(state, batch, jax.eval_shape(jax.random.key, 0))
    if callbacks := cost.host_callbacks(traced):
        raise InputError(f"The step of {stage.name} calls the host ({callbacks[0]}), but must not: a pod would stall.")
    traced.lower(lowering_platforms=(chip.platform,))
    state_bytes = sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(state))
    groups = jax.tree.leaves(state.params), jax.tree.leaves(trainable(stage, state.params))
    # The compiler gathers the small weights before a step, and their updates after it.
    small = sum(leaf.size * leaf.dtype.itemsize for group in groups for leaf in group if not is_large(leaf))
    traffic = cost.traffic(traced, mesh.shape) + small * (1 - 1 / math.prod(mesh.shape[axis] for axis in FSDP))
    counts = (sum(leaf.size for leaf in group) for group in groups)
    fits = state_bytes < chip.gibibytes * 2**30
    return Sizes(stage.name, next(counts), next(counts), state_bytes, cost.model_flops(traced), traffic, fits)


def as_text(measured: tuple[AbstractMesh, list[Sizes]]) -> str:
    mesh, stages = measured
    slices, data, *fsdp = mesh.axis_sizes
    lines = [
        f"{mesh.size} devices: {slices} slice x {data} data x {math.prod(fsdp)} FSDP. Lowered, with no host callback."
    ]
    for each in stages:
        lines += [
            f"{each.stage}: {each.parameters / 1e6:,.1f} M parameters, {each.trainable / 1e6:,.1f} M of them trained",
            f"  state on each device: {each.state_bytes / 1e6:,.2f} MB, {'fits' if each.fits else 'DOES NOT FIT'}",
            f"  a step on each device: {each.flops / 1e9:,.1f} GFLOP, {each.traffic_bytes / 1e6:,.1f} MB sent",
        ]
    return "\n".join(
        [*lines, "Gradients and activations need memory too, which only a compiler for the device can size."]
    )
