"""Watching a stage: its learning curves, skipped updates and throughput, for the terminal and for TensorBoard."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter
from tqdm import tqdm

from common import hosts
from common.errors import InputError
from common.files import AnyPath, is_remote, writing
from common.method import Stage, Terms
from common.scene import Scene
from common.train import cost
from common.train.checkpoints import Progress
from common.train.chips import peak_teraflops

_POINTS = 100  # on a stage's learning curves
_LONGEST_INTERVAL = 500  # steps between two of them
_PROFILED = range(2, 5)  # steps after the start or a resumption


class Monitor:
    """Follows the `traced` step from number `first` on, and keeps the host at most one step ahead of the devices."""

    def __init__(
        self, stage: Stage, first: int, progress: Progress, traced: Any, folder: AnyPath, config: ConfigDict
    ) -> None:
        self.streak = 0  # of steps with a skipped update, up to the last that has ended
        self._stage, self._progress, self._flops = stage, progress, cost.model_flops(traced)
        self._first, self._folder, self._config = first, folder, config
        self._pending: list[Terms] = []
        self._running: Terms | None = None
        self._since, self._waited, self._totals = time.perf_counter(), 0.0, np.zeros(3)
        self._events, self._tracing = _Events(folder, first), contextlib.ExitStack()
        self._bar = tqdm(
            desc=stage.name, initial=first, total=stage.steps, unit="step", mininterval=1.0, disable=not hosts.leads()
        )

    def close(self) -> None:
        self._tracing.close()
        self._bar.close()

    def fetch(self, batches: Iterator[Scene]) -> Scene:
        """The time that this takes counts as waiting, unless the devices are still busy when the batch arrives."""
        began, batch = time.perf_counter(), next(batches)
        if self._running is None or self._running["skipped"][0].is_ready():
            self._waited += time.perf_counter() - began
        return batch

    def follow(self, step: int, terms: Terms, *, log: bool) -> None:
        """Takes the terms of a step that has been started. A run that has diverged ends here, before it is saved."""
        stage = self._stage
        self._wait()
        self._running = terms
        if log or step % min(math.ceil(stage.steps / _POINTS), _LONGEST_INTERVAL) == 0:
            self._wait()
            self._log(step)
        if self.streak >= min(self._config.patience, stage.steps):
            raise InputError(
                f"{stage.name} diverged by step {step}: {self.streak} gradients in a row were not finite. "
                f"Its last checkpoint is intact; try a lower {stage.name}.learning_rate."
            )
        if step - self._first == _PROFILED.start and self._config.profile and hosts.leads():
            self._tracing.enter_context(jax.profiler.trace(self._folder))
        if step - self._first == _PROFILED.stop:
            self._tracing.close()

    def _wait(self) -> None:
        if self._running is not None:
            skipped = int(self._running["skipped"][0])
            self.streak = self.streak + 1 if skipped else 0
            self._progress["skipped_updates"] += skipped
            self._pending.append(self._running)
            self._running = None
            self._bar.update()

    def _log(self, step: int) -> None:
        """Adds a point to the curves: each term's mean since the last one."""
        totals = jax.tree.map(lambda *values: np.sum(values, dtype=float), *jax.device_get(self._pending))
        means = {name: float(total / max(count, 1)) for name, (total, count) in totals.items()}
        if means["skipped"] == 1:  # nothing was measured
            means = {"skipped": 1.0}
        else:
            self._progress["curves"].append({"step": step} | {k: v for k, v in means.items() if k != "skipped"})
        now = time.perf_counter()
        interval = np.array([len(self._pending), now - self._since, self._waited])
        self._pending, self._since, self._waited, self._totals = [], now, 0.0, self._totals + interval
        self._progress["throughput"], speed = self._throughput(*self._totals), self._throughput(*interval)
        self._bar.set_postfix(speed | means, refresh=False)
        if hosts.leads():
            self._events.add(step, means | {f"throughput/{name}": value for name, value in speed.items()})

    def _throughput(self, steps: float, seconds: float, waited: float) -> dict[str, float]:
        teraflops, peak = steps * self._flops / seconds / 1e12, peak_teraflops(jax.local_devices()[0].device_kind)
        figures = {"scenes_per_second": steps * self._stage.batch_size / seconds, "data_wait": waited / seconds}
        return figures | {"device_tflops": teraflops} | ({"mfu": teraflops / peak} if peak else {})


class _Events:
    """Written in the caller's thread, so that a full disk is reported."""

    def __init__(self, folder: AnyPath, first: int) -> None:
        self._folder, self._name = folder, f"events.out.tfevents.{time.time():.6f}"
        resumed = event_pb2.SessionLog(status=event_pb2.SessionLog.START)  # hides what a killed run logged after it
        self._unwritten = [
            event_pb2.Event(file_version="brain.Event:2"),
            event_pb2.Event(step=first + 1, session_log=resumed),
        ]

    def add(self, step: int, values: Mapping[str, float]) -> None:
        summary = summary_pb2.Summary(value=[{"tag": name, "simple_value": value} for name, value in values.items()])
        events, self._unwritten = (
            [*self._unwritten, event_pb2.Event(step=step, wall_time=time.time(), summary=summary)],
            [],
        )
        remote = is_remote(self._folder)  # where nothing can be appended
        file = self._folder / (f"{self._name}.{step:010}" if remote else self._name)
        with writing(file), file.open("wb" if remote else "ab") as stream:
            for event in events:
                RecordWriter(stream).write(event.SerializeToString())
