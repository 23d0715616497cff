"""A grid of runs. Runs share the stages that they have in common, and finished ones are skipped."""

import dataclasses
import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from common.errors import require
from common.eval.claims import Claim, Finished
from common.eval.comparison import Results
from common.files import AnyPath
from common.train import run
from common.train.config import build_method, load_config
from common.train.workdir import digest

__all__ = ["Claim", "Job", "Overrides", "Sweep", "jobs", "results", "scores", "with_labels", "work"]

# By dotted field. "config" names another config file, and "last" the stage or baseline that the row is about.
Overrides = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """What a table's file returns. It has a row for each way to take one label from every axis."""

    config: str  # FILE.py[:PRESET]
    axes: Mapping[str, Mapping[str, Overrides]]  # by the axis's name, and then by label
    columns: Mapping[str, str]  # by title: a figure of `result.json`, such as "last.scores.reward"
    seeds: Sequence[int] = (0, 1, 2)
    base: Overrides = dataclasses.field(default_factory=dict)  # for every row
    power_law: Sequence[str] = ()  # titles of columns: a loss, and the sizes that it is fitted to
    claims: Sequence[Claim] = ()

    def check(self) -> None:
        require(bool(self.axes and all(self.axes.values())), "The table's axes", self.axes, "one or more, with labels")
        require(0 < len(set(self.seeds)) == len(self.seeds), "The seeds", self.seeds, "one or more, all different")
        fitted = len(self.power_law) != 1 and set(self.power_law) <= set(self.columns)
        require(fitted, "The table's power_law", self.power_law, "empty, or two or more titles of its columns")
        rows = [", ".join(map(str, labels)) for labels in itertools.product(*self.axes.values())]
        for claim in self.claims:
            for row in {claim.higher, claim.lower} - {None} or {None}:
                require(row in rows, "A claim's row", row, f"one of {'; '.join(rows)}")
            shown = f"last.scores.{claim.score}" in self.columns.values()
            require(shown, "A claim's score", claim.score, "one that a column shows as last.scores.NAME")


def scores(*names: str) -> dict[str, str]:
    """Columns for these scores of each row's last stage."""
    return {name: f"last.scores.{name}" for name in names}


class Job(NamedTuple):
    labels: tuple[str, ...]
    config: ConfigDict
    folder: AnyPath
    last: str


def jobs(sweep: Sweep, overrides: Mapping[str, str], packaged: Path, folder: AnyPath) -> list[Job]:
    """Every config is checked now, so that a mistake in the last row does not wait for the others to train."""
    sweep.check()
    found = []
    for seed, row in itertools.product(sweep.seeds, itertools.product(*(axis.items() for axis in sweep.axes.values()))):
        varied = {field: value for _, fields in row for field, value in fields.items()} | {"seed": seed}
        for field, text in overrides.items():
            require(field not in varied, f"--config.{field}", text, "left to the table, which varies it")
        texts = {field: str(value) for field, value in {**sweep.base, **overrides, **varied}.items()}
        file, last = texts.pop("config", sweep.config), texts.pop("last", "")
        config = load_config(file, texts, packaged)
        method = build_method(config)
        stages = [stage.name for stage in method.stages]
        stages += [f"{stages[-1]}*"] * config.eval.refine
        known = [*method.baselines, *config.eval.baselines, *stages]
        require(last in ("", *known), "A row's last", last, f"one of {', '.join(dict.fromkeys(known))}")
        name = digest(config, also=("eval", "serving"))
        found.append(Job(tuple(str(label) for label, _ in row), config, folder / "runs" / name, last or stages[-1]))
    return found


def with_labels(every: Sequence[Job], labels: Sequence[str]) -> list[Job]:
    """Those whose row has any of these labels. A row's name, as a claim gives it, counts as one."""
    names = [(*job.labels, ", ".join(job.labels)) for job in every]
    known = dict.fromkeys(itertools.chain(*names))
    for label in labels:
        require(label in known, "--row", label, f"one of {'; '.join(known)}")
    return [job for job, own in zip(every, names, strict=True) if set(own) & set(labels)]


def _is_done(job: Job) -> bool:
    return (job.folder / "report.html").exists()  # which is written last


def work(every: Sequence[Job], folder: AnyPath, worker: int = 0, workers: int = 1) -> None:
    """Does this worker's share. It waits for a shared stage that another worker is training."""
    own = list({job.folder: job for job in every}.values())[worker::workers]
    for number, job in enumerate(own, 1):
        done = _is_done(job)
        print(
            f"Run {number} of {len(own)}: {', '.join(job.labels)}, seed {job.config.seed}, in {job.folder}"
            + " is finished" * done
        )
        if not done:
            jax.config.update("jax_disable_most_optimizations", job.config.quick_compile)
            run.train(job.config, job.folder, folder / "shared")
            jax.clear_caches()


def results(every: Sequence[Job]) -> Results:
    """Of the finished runs, by row."""
    rows: Results = {job.labels: [] for job in every}
    for job in filter(_is_done, every):
        rows[job.labels].append(Finished(json.loads((job.folder / "result.json").read_text()), job.folder, job.last))
    return rows
