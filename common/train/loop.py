"""The one training loop, which every stage of every method runs."""

import contextlib
import dataclasses
import itertools
import math
import time
import zlib
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from common.data.loader import Windows
from common.errors import InputError
from common.mesh import Layout, from_hosts, own_places, usable_devices
from common.method import Params, Stage
from common.scene import Scene
from common.train import preemption, screening
from common.train.checkpoints import Progress
from common.train.monitor import Monitor
from common.train.step import abstract_state, initial_state, make_step
from common.train.workdir import Workdir


def stage_length(stage: Stage, scenes: int) -> int:
    return min(stage.steps, math.ceil(stage.epochs * scenes / stage.batch_size))


def check_batches(stages: Sequence[Stage], devices: Sequence[int]) -> None:
    """A scene stays on one device with its whole group, so each device needs one or more in every microbatch."""
    found, flags = [], []
    for stage, count in zip(stages, devices, strict=True):
        if stage.batch_size % (least := count * stage.microbatches):
            parts = f" times {stage.microbatches} microbatches" * (stage.microbatches > 1)
            found.append(
                f"{stage.name}.batch_size is {stage.batch_size}, but must be a multiple of {count} devices{parts}."
            )
            flags.append(f"--config.{stage.name}.batch_size={math.ceil(stage.batch_size / least) * least}")
    if found:
        raise InputError(f"{' '.join(found)} Add {' '.join(flags)}. A larger batch may need another learning_rate.")


def meshes(stages: Sequence[Stage], layout: Layout) -> list[Mesh]:
    group = layout.slices * max(layout.fsdp, 1)
    devices = [usable_devices(stage.batch_size // stage.microbatches, group) for stage in stages]
    check_batches(stages, list(map(len, devices)))
    return list(map(layout.mesh, devices))


def train_stage(stage: Stage, params: Params, windows: Windows, workdir: Workdir, config: ConfigDict) -> None:
    """Trains to the end of the stage, from its last checkpoint if it has one."""
    began, steps = time.perf_counter(), stage_length(stage, len(windows))
    stage, (mesh,) = dataclasses.replace(stage, steps=steps), meshes([stage], Layout(**config.mesh))
    optimiser, checkpoints = stage.optimiser(max(steps, 1) * stage.updates), workdir.checkpoints(stage.name)
    if restored := checkpoints.restore(abstract_state(stage, optimiser, params, mesh)):
        state, progress = restored
        progress["resumed_at"].append(int(state.step))
    else:
        progress = _fresh_progress(stage, params, windows)
        state = initial_state(stage, optimiser, params, mesh)
    first, began = int(state.step), began - progress["seconds"]
    if first == steps:
        if not restored:
            checkpoints.save(0, state, progress)
        checkpoints.settle()
        return

    seed, events = zlib.crc32(f"{config.seed} {stage.name}".encode()), workdir.events(stage.name)
    shares = screening.focused_shares(stage.focus, progress["difficulty"], windows) if stage.focus else None
    own, key = (
        windows.batches(stage.batch_size, seed, shares, first, own_places(mesh, stage.batch_size)),
        jax.random.key(seed),
    )
    with contextlib.closing(own), contextlib.ExitStack() as stack:
        batches: Iterator[Scene] = (from_hosts(part, mesh) for part in own)
        traced = make_step(stage, optimiser, mesh, state).trace(state, batch := next(batches), key)
        update, batches = traced.lower().compile(), itertools.chain([batch], batches)
        stopping = stack.enter_context(preemption.notice(mesh, f"{stage.name} is saved. The same command resumes it."))
        stack.callback(checkpoints.settle)
        monitor = stack.enter_context(contextlib.closing(Monitor(stage, first, progress, traced, events, config)))
        save_every = math.ceil(steps / config.checkpoints)
        for step in range(first + 1, steps + 1):
            state, terms = update(state, monitor.fetch(batches), key)
            last = stopping() or step == steps
            due = last or step % save_every == 0
            monitor.follow(step, terms, log=due)
            checkpoints.check()
            if last or (due and not monitor.streak):
                checkpoints.save(step, state, progress | {"seconds": time.perf_counter() - began})
            if last:
                break
    _report(stage, progress)


def _fresh_progress(stage: Stage, params: Params, windows: Windows) -> Progress:
    """The difficulties are kept, since rounding on other devices could change them, and with them the batches."""
    difficulty = screening.difficulty(stage.focus, params, windows) if stage.focus and stage.steps else []
    counts = {"steps": stage.steps, "seconds": 0.0, "skipped_updates": 0}
    return counts | {"resumed_at": [], "curves": [], "difficulty": difficulty}


def _report(stage: Stage, progress: Progress) -> None:
    if skipped := progress["skipped_updates"]:
        print(f"{stage.name}: skipped {skipped} of its updates, whose gradients were not finite.")
    if (share := np.mean([point.get("complete", 1.0) for point in progress["curves"]] or [1.0])) < 0.999:
        print(f"{stage.name}: {1 - share:.1%} of the scenes did not fit the shapes of the crop or the network.")
