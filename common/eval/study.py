"""Running planners over the held-out scenes of one protocol."""

import csv
import hashlib
import io
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from common.arrays import Float, Int
from common.data.loader import Windows
from common.data.store import Store
from common.data.tags import Tag
from common.eval.intervals import Interval, interval
from common.eval.protocols import Driver, Judge, Protocol
from common.files import write_atomically
from common.mesh import data_mesh, over_scenes
from common.method import Outcome, Replay
from common.scene import DT

_PER_DEVICE = {"cpu": 4}  # scenes in a batch; accelerators take `_MOST_PER_DEVICE`
_MOST_PER_DEVICE = 128

Scores = dict[str, Float[np.ndarray, "scene"]]


class Summary(NamedTuple):
    scores: dict[str, dict[str, Interval]]  # by planner and score
    gains: dict[str, dict[str, Interval]]  # of each driver over the one before, paired by scene


class Study:
    """`scores` holds each judged planner's results, scene by scene, in the order of `windows.rows`."""

    def __init__(self, protocol: Protocol, store: Store, split: str) -> None:
        self.protocol, self.split = protocol, split
        self.windows = Windows(store, split, protocol.view, protocol.scenes)
        self.index = jax.tree.map(lambda column: column[self.windows.rows], self.windows.index)
        self.scores: dict[str, Scores] = {}
        self._judges: dict[str, tuple[Judge, Callable]] = {}
        devices = jax.device_count()
        wanted = _PER_DEVICE.get(jax.default_backend(), _MOST_PER_DEVICE)
        self._batch = devices * min(wanted, -(-len(self.windows.rows) // devices))

    def describe(self) -> dict[str, Any]:
        """An evaluation is official only if every episode has the official length and replanning rate."""
        protocol, every = self.protocol, self.protocol.replan_every
        steps = np.minimum(self.index.future, protocol.steps or protocol.view.future)
        return {
            "version": protocol.version,
            "episodes": len(steps),
            "seconds": round(float(steps.mean()) * DT, 3),
            "replan_hz": every and 1 / (every * DT),
            "official": bool((steps == protocol.steps).all() and every in (None, 1)),
        }

    def compare(self, drivers: Sequence[Driver], folder: Path) -> Summary:
        """Scores the baselines and `drivers`, unless `folder` has their scores, and writes a CSV row for each scene."""
        for judge in (*self.protocol.baselines, *map(self.protocol.judge, drivers)):
            self._judges[judge.name] = judge, over_scenes(judge.outcome, data_mesh(self._batch))
            self.scores[judge.name] = self._kept_or_measured(judge, folder / "scores")
        write_atomically(folder / f"{self.protocol.name}.csv", self._csv())
        gains = {
            after.name: {name: self.scores[after.name][name] - old for name, old in self.scores[before.name].items()}
            for before, after in itertools.pairwise(drivers)
        }
        return Summary(*(jax.tree.map(lambda x: interval(x, self.index.group), each) for each in (self.scores, gains)))

    def replays(self, name: str, places: Int[np.ndarray, "scene"]) -> list[Replay]:
        """Drives these scenes again. Replays are large, so scoring keeps none."""
        batches = [jax.device_get(outcome.replay) for outcome in self._drive(name, self.windows.rows[places])]
        return [jax.tree.map(lambda x, i=i: x[i % self._batch], batches[i // self._batch]) for i in range(len(places))]

    def label(self, place: int) -> dict[str, Any]:
        index = self.index
        return {
            "log": self.windows.store.log_name(index.log[place]),
            "ego": int(index.ego[place]),
            "frame": int(index.frame[place]),
            "tags": " ".join(str(tag.name).lower() for tag in Tag(int(index.tags[place]))),
        }

    def _drive(self, name: str, rows: Int[np.ndarray, "scene"]) -> Iterator[Outcome]:
        judge, run = self._judges[name]
        params = jax.device_put(judge.params, jax.NamedSharding(data_mesh(self._batch), jax.P()))
        return (run(params, scenes) for scenes in self.windows.in_order(rows, self._batch))

    def _kept_or_measured(self, judge: Judge, folder: Path) -> Scores:
        rows, protocol = self.windows.rows, self.protocol
        inputs = protocol.version, protocol.replan_every, self.windows.store.fingerprint, self.split, len(rows)
        key = hashlib.sha256(repr((inputs, protocol.view, judge.name, judge.digest)).encode()).hexdigest()[:16]
        file = folder / f"{protocol.name}-{key}.json"
        if not file.exists():
            batches = []
            with tqdm(desc=f"{protocol.name}, {judge.name}", total=len(rows), unit="scene", mininterval=1.0) as bar:
                for outcome in self._drive(judge.name, rows):
                    batches.append(outcome.scores)
                    batches[-2:-1] = jax.device_get(batches[-2:-1])  # stay one batch ahead of the device
                    bar.update(min(self._batch, len(rows) - bar.n))
            joined = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)].astype(float).tolist(), *batches)
            write_atomically(file, json.dumps(joined))
        return {name: np.array(values) for name, values in json.loads(file.read_text()).items()}

    def _csv(self) -> str:
        text, protocol = io.StringIO(), self.protocol
        names = list(next(iter(self.scores.values())))
        table = csv.writer(text, lineterminator="\n")
        table.writerow(["protocol", "version", "planner", *self.label(0), *names])
        for planner, scores in self.scores.items():
            for place in range(len(self.windows.rows)):
                labels = protocol.name, protocol.version, planner, *self.label(place).values()
                table.writerow([*map(_as_text, labels), *(f"{scores[name][place]:.6g}" for name in names)])
        return text.getvalue()


def _as_text(cell: object) -> object:
    """A spreadsheet must not run a log's name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
