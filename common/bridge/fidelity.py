"""What half precision costs a run: its bundle drives a protocol's episodes, beside JAX in float32."""

import functools
import tempfile
import threading
import types
from pathlib import Path
from typing import Any

import jax
import numpy as np

from common.arrays import Array, Key
from common.bridge import runtime
from common.bridge.bundle import write_bundle
from common.bridge.interface import Interface, filled, in_precision, named
from common.data import store
from common.eval import protocols
from common.eval.intervals import Interval
from common.eval.study import Study
from common.method import Params, Plan, Planner, Sensing
from common.scene import Observation
from common.sim import replay
from common.train.run import Run


def _sense(planner: Planner, observation: Observation) -> Observation:
    return planner.sense(observation) if isinstance(planner, Sensing) else observation


class Bundled:
    """A planner that calls its bundle on the host. Where the runtime refuses, the plan is NaN."""

    def __init__(self, planner: Planner, driver: runtime.Runtime) -> None:
        self._planner, self._driver, self._turn = planner, driver, threading.Lock()
        self.controller = getattr(planner, "controller", "lqr")

    def init_state(self) -> Any:
        return self._planner.init_state()

    def plan(self, params: Params, state: Any, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, Any]:
        observation = _sense(self._planner, observation)
        plan, after = jax.eval_shape(self._planner.plan, params, state, observation, key)
        shapes = named(plan) | named(after, "state.")
        inputs = {name: each for name, each in named(observation).items() if name in self._driver.inputs}
        call = functools.partial(self._call, shapes)
        results = jax.pure_callback(call, shapes, inputs, named(state, "state."), vmap_method="sequential")
        return filled(plan, results), filled(after, results, "state.")

    def _call(self, shapes: dict[str, Any], inputs: dict[str, Array], state: dict[str, Array]) -> runtime.Arrays:
        with self._turn:  # the devices share one runtime
            self._driver.state = {name: np.array(each) for name, each in state.items()}
            try:
                return self._driver.plan(inputs) | self._driver.state
            except runtime.NotFiniteError:
                blank = {name: np.zeros(each.shape, each.dtype) for name, each in shapes.items()}
                return blank | {"poses": blank["poses"] * np.nan}


def _shown(study: Study, driver: protocols.Driver) -> Observation:
    """Zeros in the shapes that this protocol's simulator hands to the planner."""
    shown = []

    def plan(params: Params, state: Any, observation: Observation, key: Array) -> tuple[Plan, Any]:
        sensed = _sense(driver.planner, observation)
        shown.append(jax.tree.map(lambda x: np.zeros(np.shape(x), jax.dtypes.result_type(x)), sensed))
        return replay.ConstantVelocity().plan(params, state, observation, key)

    watcher: Any = types.SimpleNamespace(init_state=lambda: None, plan=plan)
    entry, (cases,) = (
        study.protocol.enter(driver._replace(planner=watcher)),
        study.windows.in_order(np.zeros(1, int), 1),
    )
    jax.eval_shape(jax.vmap(entry.drive, (None, 0)), entry.params, cases)
    return shown[0]


def half_precision_changes(run: Run, name: str, episodes: int) -> tuple[Interval, dict[str, Interval]]:
    """The last stage's score by this protocol in JAX and float32, and by how much each bundle's differs from it."""
    config, trained = run.config, run.drivers()[-1]
    protocol = protocols.official(name, episodes, config.eval.replan_hz).seen_by(trained.planner)
    study = Study(protocol, store.prepare(config.data), config.eval.split)
    exact, example, changes = in_precision(trained.planner, "float32"), _shown(study, trained), {}
    with tempfile.TemporaryDirectory() as scratch:
        for precision in "float16", "bfloat16":
            planner, folder = in_precision(exact, precision), Path(scratch) / precision
            write_bundle(folder, Interface(planner, example), trained.params, onnx=False)
            bundled = protocols.Driver(precision, Bundled(planner, runtime.Runtime(folder)), trained.params, precision)
            summary = study.compare([trained._replace(planner=exact), bundled], Path(scratch), Path(scratch), {})
            changes[precision] = summary.gains[precision][name]
    return summary.scores[trained.name][name], changes
