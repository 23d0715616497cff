"""The one training loop, which every stage of every method runs."""

import contextlib
import dataclasses
import math
import time
import zlib
from collections.abc import Sequence
from typing import Any

import grain
import jax
import numpy as np
import orbax.checkpoint as ocp
from tensorboardX import SummaryWriter
from tqdm import tqdm

from common.data.loader import Windows
from common.errors import InputError
from common.mesh import data_mesh
from common.method import Params, Stage, Terms
from common.train.focus import focused_shares
from common.train.step import TrainState, initial_state, make_step
from common.train.workdir import Workdir

_POINTS = 100  # on a stage's learning curves
_LONGEST_INTERVAL = 500  # steps between two of them


def stage_length(stage: Stage, scenes: int) -> int:
    return min(stage.steps, math.ceil(stage.epochs * scenes / stage.batch_size))


def train_stage(
    stage: Stage, params: Params, windows: Windows, workdir: Workdir, seed: int, checkpoints: int
) -> Params:
    """Trains to the end of the stage, from its last checkpoint if it has one."""
    began, steps = time.perf_counter(), stage_length(stage, len(windows))
    mesh, optimiser = (
        data_mesh(stage.batch_size, f"{stage.name}.batch_size"),
        stage.optimiser(max(steps, 1) * stage.updates),
    )
    stage_seed = zlib.crc32(f"{seed} {stage.name}".encode())
    shares = focused_shares(stage.focus, params, windows) if stage.focus and steps else None
    batches = windows.batches(stage.batch_size, stage_seed, shares)
    state = initial_state(stage, optimiser, params, mesh)
    progress: dict[str, Any] = {"steps": steps, "seconds": 0.0, "resumed_at": [], "curves": []}
    with contextlib.closing(batches), workdir.checkpoints(stage.name) as manager:
        if manager.latest_step() is not None:
            state, progress = _restore(manager, state, batches)
            progress["resumed_at"].append(int(state.step))
        first, began = int(state.step), began - progress["seconds"]

        def save(step: int) -> None:
            progress["seconds"] = time.perf_counter() - began
            manager.save(step, args=_items(state, batches, progress), force=True)

        update = make_step(dataclasses.replace(stage, steps=steps), optimiser, mesh)
        key, pending = jax.random.key(stage_seed), []
        log_every, save_every = min(math.ceil(steps / _POINTS), _LONGEST_INTERVAL), math.ceil(steps / checkpoints)
        events = SummaryWriter(str(workdir.path / "events" / stage.name), purge_step=first + 1)
        with events, tqdm(desc=stage.name, initial=first, total=steps, unit="step", mininterval=1.0) as bar:
            for step in range(first + 1, steps + 1):
                batch = next(batches)
                state, terms = update(state, batch, key)
                pending.append(terms)
                bar.update()
                due = step % save_every == 0 or step == steps
                if due or step % log_every == 0:
                    means, pending = _means(pending, stage, step), []
                    progress["curves"].append({"step": step, **means})
                    bar.set_postfix(means, refresh=False)
                    for name, value in means.items():
                        events.add_scalar(name, value, step)
                if due:
                    save(step)
        if steps == 0:
            save(0)
    if (share := np.mean([point.get("complete", 1.0) for point in progress["curves"]] or [1.0])) < 0.999:
        print(f"{stage.name}: {1 - share:.1%} of the scenes did not fit the shapes of the crop or the network.")
    return state.params


def _means(pending: Sequence[Terms], stage: Stage, step: int) -> dict[str, float]:
    """Each term's mean over these steps. A run that has diverged ends here, before it can be saved."""
    totals = jax.tree.map(lambda *values: np.sum(values, dtype=float), *jax.device_get(list(pending)))
    means = {name: float(total / max(count, 1)) for name, (total, count) in totals.items()}
    if broken := [name for name, value in means.items() if not math.isfinite(value)]:
        raise InputError(
            f"{stage.name} diverged by step {step}: {', '.join(broken)} must be finite. "
            f"Its last checkpoint is intact; try a lower {stage.name}.learning_rate."
        )
    return means


def _items(state: TrainState, batches: grain.DatasetIterator, progress: dict[str, Any]) -> ocp.args.Composite:
    return ocp.args.Composite(
        params=ocp.args.StandardSave(state.params),
        optimiser=ocp.args.StandardSave({"step": state.step, "state": state.optimiser}),
        data=ocp.args.JsonSave(batches.get_state()),
        progress=ocp.args.JsonSave(jax.tree.map(lambda value: value, progress)),  # a copy: saving is asynchronous
    )


def _restore(
    manager: ocp.CheckpointManager, like: TrainState, batches: grain.DatasetIterator
) -> tuple[TrainState, dict[str, Any]]:
    wanted = ocp.args.Composite(
        params=ocp.args.StandardRestore(like.params),
        optimiser=ocp.args.StandardRestore({"step": like.step, "state": like.optimiser}),
        data=ocp.args.JsonRestore(),
        progress=ocp.args.JsonRestore(),
    )
    saved = manager.restore(manager.latest_step(), args=wanted)
    batches.set_state(saved.data)
    return TrainState(saved.optimiser["step"], saved.params, saved.optimiser["state"]), saved.progress
