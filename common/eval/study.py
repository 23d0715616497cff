"""Running planners over the held-out scenes of one protocol."""

import collections
import csv
import functools
import hashlib
import io
import itertools
import json
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from common import hosts
from common.arrays import Float, Int
from common.data.courses import Courses
from common.data.loader import Windows
from common.data.store import Store
from common.eval.intervals import Interval, interval
from common.eval.protocols import Driver, Entry, Protocol
from common.files import AnyPath, write_atomically
from common.mesh import SPLIT, WHOLE, inference_mesh, over_scenes
from common.method import Outcome, Params, Replay
from common.scene import DT, View

_AT_ONCE = 2

Scores = dict[str, Float[np.ndarray, "scene"]]
Programs = dict[Hashable, Any]


class Summary(NamedTuple):
    scores: dict[str, dict[str, Interval]]  # by planner and score
    gains: dict[str, dict[str, Interval]]  # of each driver over the one before, paired by scene


@functools.lru_cache(1)  # the two closed-loop protocols share their scenes
def _windows(cases: Callable, store: Store, split: str, view: View, scenes: int) -> Windows | Courses:
    return cases(store, split, view, scenes)


@functools.cache
def _compiled_judge(judge: Callable, mesh: jax.sharding.Mesh) -> Any:
    return over_scenes(judge, mesh, shared=False)


class Study:
    """The baselines of a protocol and some drivers, on the same scenes.

    `scores` holds each one's results, scene by scene, in the order of `windows.rows`. Each host drives its own share
    of the scenes.
    """

    def __init__(self, protocol: Protocol, store: Store, split: str) -> None:
        self.protocol, self.split = protocol, split
        self.windows = _windows(protocol.cases, store, split, protocol.view, protocol.scenes)
        self.index = jax.tree.map(lambda column: column[self.windows.rows], self.windows.index)
        self.scores: dict[str, Scores] = {}
        self.drivers: list[str] = []
        self._drives: dict[str, tuple[Any, Params]] = {}
        self._own = hosts.share(self.windows.rows)
        self._mesh, self._batch = inference_mesh(len(self._own))
        self._judge = _compiled_judge(protocol.judge, self._mesh)

    def describe(self) -> dict[str, Any]:
        """An evaluation is official only if every episode has the official length and replanning rate."""
        protocol, every = self.protocol, self.protocol.replan_every
        steps = np.minimum(self.index.future, protocol.steps or protocol.view.future)
        return {
            "version": protocol.version,
            "episodes": len(steps),
            "seconds": round(float(steps.mean()) * DT, 3),
            "replan_hz": every and 1 / (every * DT),
            "official": bool((steps == protocol.steps).all() and every == protocol.official_every),
        }

    def compare(self, drivers: Sequence[Driver], folder: AnyPath, kept: AnyPath, programs: Programs) -> Summary:
        """Scores the baselines and the `drivers` that the protocol admits, unless their scores are `kept`, and writes a
        CSV row for each scene. Studies that are given the same `programs` trace and compile each only once."""
        drivers = [driver for driver in drivers if self.protocol.admits(driver.planner)]
        entries = (*self.protocol.baselines, *map(self.protocol.enter, drivers))
        self.drivers = [driver.name for driver in drivers]
        turns = collections.defaultdict[Hashable, threading.Lock](threading.Lock)
        # Compiling keeps one core busy, so different programs compile side by side. The heavy ones are the last.
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            pending = {}
            for entry in entries[::-1]:
                drive = programs.setdefault((entry.program, self._mesh), over_scenes(entry.drive, self._mesh))
                self._drives[entry.name] = drive, jax.device_put(entry.params, jax.NamedSharding(self._mesh, WHOLE))
                turn = turns[entry.program, jax.tree.structure(entry.params)]
                pending[entry.name] = pool.submit(self._kept_or_measured, entry, kept, turn)
            own = hosts.together(lambda: [pending[entry.name].result() for entry in entries])
        self.scores = {entry.name: self._joined(part) for entry, part in zip(entries, own, strict=True)}
        hosts.on_leader(lambda: write_atomically(folder / f"{self.protocol.name}.csv", self._csv()))
        gains = {
            after.name: {name: self.scores[after.name][name] - old for name, old in self.scores[before.name].items()}
            for before, after in itertools.pairwise(drivers)
        }
        return Summary(*({name: self._means(part) for name, part in each.items()} for each in (self.scores, gains)))

    def _joined(self, own: Scores) -> Scores:
        table = hosts.gather(np.column_stack(list(own.values())))[: len(self.windows.rows)]
        return dict(zip(own, table.T.astype(float), strict=True))

    def _means(self, scores: Scores) -> dict[str, Interval]:
        """Courses also get the success rate of each ability."""
        means, group = {name: interval(values, self.index.group) for name, values in scores.items()}, self.index.group
        if isinstance(self.windows, Courses):
            success, abilities = f"{self.protocol.name}.success", self.windows.abilities
            for ability in dict.fromkeys(abilities.tolist()):
                means[f"{success}_{ability}"] = interval(
                    scores[success][abilities == ability], group[abilities == ability]
                )
        return means

    def replays(self, name: str, places: Int[np.ndarray, "scene"]) -> list[Replay]:
        """Drives these scenes again. Replays are large, so scoring keeps none."""
        batches = [jax.device_get(outcome.replay) for outcome in self._drive(name, self.windows.rows[places])]
        return [jax.tree.map(lambda x, i=i: x[i % self._batch], batches[i // self._batch]) for i in range(len(places))]

    def label(self, place: int) -> dict[str, int | str]:
        return self.windows.label(self.windows.rows[place])

    def _batches(self, rows: Int[np.ndarray, "scene"]) -> Iterator[Any]:
        for batch in self.windows.in_order(rows, self._batch):
            yield jax.device_put(batch, jax.NamedSharding(self._mesh, SPLIT))

    def _drive(self, name: str, rows: Int[np.ndarray, "scene"]) -> Iterator[Outcome]:
        drive, params = self._drives[name]
        return (self._judge(scenes, drive(params, scenes)) for scenes in self._batches(rows))

    def _fingerprint(self, entry: Entry) -> str:
        """Covers the programs themselves, so that an edit to a planner or a scorer is never met by old scores."""
        (drive, params), (scenes,) = self._drives[entry.name], self._batches(self.windows.rows[:1])
        driving = drive.lower(params, scenes)
        programs = driving.as_text(), self._judge.lower(scenes, driving.out_info).as_text()
        inputs = (
            entry.digest,
            self.protocol.version,
            self.windows.store.fingerprint,
            self.split,
            self._own.tolist(),
        )
        return hashlib.sha256(repr((programs, inputs)).encode()).hexdigest()[:16]

    def _kept_or_measured(self, entry: Entry, folder: AnyPath, turn: threading.Lock) -> Scores:
        with turn:
            file = folder / f"{self.protocol.name}-{self._fingerprint(entry)}.json"
            if not file.exists():
                write_atomically(file, json.dumps(self._measured(entry.name)))
        return {self._full_name(name): np.array(values) for name, values in json.loads(file.read_text()).items()}

    def _measured(self, name: str) -> dict[str, list[float]]:
        batches, count, title = [], len(self._own), f"{self.protocol.name}, {name}"
        with tqdm(desc=title, total=count, unit="scene", leave=False, disable=not hosts.leads()) as bar:
            for outcome in self._drive(name, self._own):
                batches.append(outcome.scores)
                batches[-2:-1] = jax.device_get(batches[-2:-1])  # stay one batch ahead of the device
                bar.update(min(self._batch, count - bar.n))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count].astype(float).tolist(), *batches)

    def _full_name(self, score: str) -> str:
        if not self.protocol.steps:
            return score
        return self.protocol.name if score == "score" else f"{self.protocol.name}.{score}"

    def _csv(self) -> str:
        text, protocol = io.StringIO(), self.protocol
        names = list(dict.fromkeys(itertools.chain(*self.scores.values())))
        labels = [self.label(place) | {"group": int(group)} for place, group in enumerate(self.index.group)]
        table = csv.writer(text, lineterminator="\n")
        table.writerow(["protocol", "version", "planner", *labels[0], *names])
        for planner, scores in self.scores.items():
            for place, label in enumerate(labels):
                values = (f"{scores[name][place]:.6g}" if name in scores else "" for name in names)
                table.writerow([*map(as_cell, (protocol.name, protocol.version, planner, *label.values())), *values])
        return text.getvalue()


def as_cell(cell: object) -> object:
    """A spreadsheet must not run a log's name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
