"""A whole run: data, assets, each stage, evaluation and the report. Finished work is kept."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from common.data import store
from common.data.loader import Windows
from common.errors import InputError, require
from common.eval import protocols
from common.eval.protocols import Driver, Protocol
from common.eval.results import write_results
from common.eval.study import Study
from common.mesh import data_mesh
from common.method import Method, Params, Planner, Stage
from common.sim.cameras import with_images
from common.sim.pdm_refine import Refined
from common.train.config import build_method
from common.train.loop import train_stage
from common.train.workdir import Workdir, params_sha256


@dataclasses.dataclass(frozen=True)
class Run:
    """A trained run. `params` and `progress` are by stage, in order."""

    config: ConfigDict
    method: Method
    params: dict[str, Params]
    progress: dict[str, dict[str, Any]]

    def drivers(self, stages: Sequence[str] | None = None, *, refine: bool = False) -> list[Driver]:
        """With `refine`, the planner gets rule-based post-processing and, as in the papers, a star on its name."""
        able = [stage.name for stage in self.method.stages if stage.plans and stage.name in self.params]
        if not able:
            raise InputError("No finished stage of this run trains its planner, but one must. Run `train` to resume.")
        for name in stages or ():
            require(name in able, "--stage", name, f"a finished stage with a planner: {', '.join(able)}")
        planner = Refined(self.method.planner) if refine else self.method.planner
        chosen = {name: self.params[name] for name in able if not stages or name in stages}
        return [Driver(name + "*" * refine, planner, params, params_sha256(params)) for name, params in chosen.items()]


def _method(config: ConfigDict) -> Method:
    """The config's method, whose views load real images if its planner has cameras."""
    method = build_method(config)
    stages = tuple(dataclasses.replace(each, view=with_images(each.view, method.planner)) for each in method.stages)
    return dataclasses.replace(method, stages=stages, view=with_images(method.view, method.planner))


def seen_by(planner: Planner, protocol: Protocol) -> Protocol:
    """A protocol that plans once shows real images. They cannot follow a simulated ego, so the others draw theirs."""
    return (
        protocol if protocol.replan_every else dataclasses.replace(protocol, view=with_images(protocol.view, planner))
    )


def load_run(folder: Path | str) -> Run:
    """The stages of a run that have finished."""
    workdir = Workdir(folder)
    config = workdir.config()
    method = _method(config)
    done = {stage.name: ended for stage in method.stages if (ended := workdir.finished(stage.name))}
    if not done:
        raise InputError(
            f"--workdir {workdir.path} has no finished stage, but must have one. Run `train` to resume it."
        )
    return Run(config, method, *({name: ended[i] for name, ended in done.items()} for i in range(2)))


def train(config: ConfigDict, folder: Path | str) -> dict[str, Any]:
    """Runs whatever is missing, and returns what `result.json` holds."""
    method, workdir = _method(config), Workdir(folder)
    for stage in method.stages:
        data_mesh(stage.batch_size, f"{stage.name}.batch_size")
    chosen = protocols.of_run(config.eval, method)
    workdir.check(config)
    store.find_jobs(config.data)
    params = method.init(jax.random.key(config.seed))
    data = store.prepare(config.data)
    studies = [Study(seen_by(method.planner, protocol), data, config.eval.split) for protocol in chosen]
    windows = {view: Windows(data, "train", view) for view in {stage.view for stage in method.stages}}
    workdir.claim(config, data.fingerprint)

    for stage in method.stages:
        if ended := workdir.finished(stage.name):
            params = ended[0]
        else:
            params = _begin(stage, method, params, windows[stage.view], config.seed)
            params = train_stage(stage, params, windows[stage.view], workdir, config.seed, config.checkpoints)
    run = load_run(workdir.path)
    train_scenes = max(map(len, windows.values()))
    records = {name: run.progress[name] | {"params_sha256": params_sha256(each)} for name, each in run.params.items()}
    return write_results(studies, run.drivers(), workdir.path, config, records, train_scenes=train_scenes)


def _begin(stage: Stage, method: Method, params: Params, windows: Windows, seed: int) -> Params:
    """Adds the stage's assets and frozen references, unless loaded weights brought their own."""
    if stage.steps:  # training outdates the references of other stages
        outdated = {name for other in method.stages for name in other.references} - set(stage.references)
        params = {name: part for name, part in params.items() if name not in outdated}
    fitted = {name: fit(iter(windows.scenes(seed))) for name, fit in stage.assets.items() if name not in params}
    return {name: params[source] for name, source in stage.references.items()} | fitted | params
