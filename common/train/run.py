"""A whole run: data, assets, each stage, evaluation and the report. Finished work is kept."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from common import hosts
from common.data import store
from common.data.loader import Windows
from common.errors import InputError, require
from common.eval import protocols
from common.eval.protocols import Driver
from common.eval.results import write_results
from common.eval.study import Study
from common.files import AnyPath
from common.mesh import Layout
from common.method import Method, Params, Stage
from common.scene import Scene
from common.sim.pdm_refine import Refined
from common.train import loop, screening
from common.train.checkpoints import Ended, Progress
from common.train.config import build_method
from common.train.workdir import Workdir, digest, params_sha256

_RECORDED = ("steps", "seconds", "resumed_at", "skipped_updates", "throughput", "curves")


@dataclasses.dataclass(frozen=True)
class Run:
    """A trained run. `params` and `progress` are by stage, in order."""

    config: ConfigDict
    method: Method
    params: dict[str, Params]
    progress: dict[str, Progress]

    @classmethod
    def of(cls, config: ConfigDict, method: Method, ended: Mapping[str, Ended]) -> "Run":
        return cls(config, method, *({name: each[part] for name, each in ended.items()} for part in range(2)))

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        return {stage: params_sha256(params) for stage, params in self.params.items()}

    def drivers(self, stages: Sequence[str] | None = None, *, refine: bool = False) -> list[Driver]:
        """With `refine`, the planner gets rule-based post-processing and, as in the papers, a star on its name."""
        able = [stage.name for stage in self.method.stages if stage.plans and stage.name in self.params]
        if not able:
            raise InputError("No finished stage of this run trains its planner, but one must. Run `train` to resume.")
        for name in stages or ():
            require(name in able, "--stage", name, f"a finished stage with a planner: {', '.join(able)}")
        planner = Refined(self.method.planner) if refine else self.method.planner

        def driver(stage: str) -> Driver:
            used = {name: part for name, part in self.params[stage].items() if name not in self.method.training_only}
            return Driver(stage + "*" * refine, planner, used, self.digests[stage])

        return [driver(name) for name in able if not stages or name in stages]


def load_run(folder: AnyPath | str) -> Run:
    """The stages of a run that have finished."""
    workdir = Workdir(folder)
    config = workdir.config()
    method = build_method(config)
    try:
        done = {stage.name: ended for stage in method.stages if (ended := workdir.checkpoints(stage.name).finished())}
    except InputError as error:
        raise InputError(f"{error} Run `train` to go on from the checkpoint before it.") from error
    if not done:
        raise InputError(
            f"--workdir {workdir.path} has no finished stage, but must have one. Run `train` to resume it."
        )
    return Run.of(config, method, done)


def train(config: ConfigDict, folder: AnyPath | str, shared: AnyPath | None = None) -> dict[str, Any]:
    """Runs whatever is missing, and returns what `result.json` holds.

    Runs that are given the same `shared` folder train each stage that they have in common once, and score it once.
    """
    method, workdir = build_method(config), Workdir(folder)
    loop.meshes(method.stages, Layout(**config.mesh))
    chosen = protocols.of_run(config.eval, method)
    workdir.check(config)
    preparation = store.Preparation(config.data)
    initial = functools.cache(lambda: method.init(jax.random.key(config.seed)))
    if not shared and not workdir.checkpoints(method.stages[0].name).begun():
        initial()  # while other processes prepare the data
    data = hosts.together(preparation.finish)
    studies = [Study(protocol, data, config.eval.split) for protocol in chosen]
    windows = {view: Windows(data, "train", view) for view in {stage.view for stage in method.stages}}
    ended: dict[str, Ended] = {}

    def latest() -> Params:
        return list(ended.values())[-1][0] if ended else initial()

    with workdir.locked():
        workdir.claim(config, data.fingerprint)
        for place, stage in enumerate(method.stages):
            later = [name for each in method.stages[place + 1 :] for name in (each.name, *each.sections)]
            home = shared and Workdir(shared / f"{stage.name}-{digest(config, without=later)}-{data.fingerprint[:8]}")
            finish = functools.partial(_finish, stage, method, latest, windows[stage.view], config)
            if home and _ended(workdir, stage) is None:
                with home.locked(wait=True):
                    finish(home)
                hosts.on_leader(functools.partial(workdir.checkpoints(stage.name).adopt, home.checkpoints(stage.name)))
            ended[stage.name] = finish(workdir)
        run = Run.of(config, method, ended)
        records = {stage.name: _record(run, stage, data) for stage in method.stages}
        drivers = run.drivers() + (run.drivers(refine=True)[-1:] if config.eval.refine else [])
        scenes, kept = max(map(len, windows.values())), (shared or workdir.path) / "scores"
        return write_results(studies, drivers, workdir.path, config, records, kept, train_scenes=scenes)


def _ended(workdir: Workdir, stage: Stage) -> Ended | None:
    """A stage whose last checkpoint is damaged has not."""
    with contextlib.suppress(InputError):
        return hosts.together(workdir.checkpoints(stage.name).finished)
    return None


def _finish(
    stage: Stage, method: Method, before: Callable[[], Params], windows: Windows, config: ConfigDict, workdir: Workdir
) -> Ended:
    checkpoints = workdir.checkpoints(stage.name)
    if ended := _ended(workdir, stage):
        checkpoints.settle()  # a kill may have come before the old ones were removed
        return ended
    loop.train_stage(stage, with_parts(stage, method, before(), windows.scenes(config.seed)), windows, workdir, config)
    ended = hosts.together(checkpoints.finished)
    assert ended
    return ended


def _record(run: Run, stage: Stage, data: store.Store) -> dict[str, Any]:
    params, settings = run.params[stage.name], run.config.eval
    record = {name: value for name, value in run.progress[stage.name].items() if name in _RECORDED}
    record["parameters"] = sum(leaf.size for name in stage.trainable for leaf in jax.tree.leaves(params[name]))
    if settings.loss and record["steps"]:
        record["held_out"] = screening.held_out_terms(
            stage, params, Windows(data, settings.split, stage.view, settings.scenes)
        )
    return record | {"params_sha256": run.digests[stage.name]}


def with_parts(stage: Stage, method: Method, params: Params, scenes: Iterable[Scene]) -> Params:
    """Adds the stage's assets and frozen references, unless loaded weights brought their own."""
    params = {name: fit(iter(scenes)) for name, fit in stage.assets.items() if name not in params} | params
    if not stage.steps:
        return params
    outdated = {name for other in method.stages for name in other.references} - set(stage.references)
    kept = {name: part for name, part in params.items() if name not in outdated}
    return {name: params[source] for name, source in stage.references.items()} | kept
