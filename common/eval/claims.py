"""Whether a table bears out a claim, by the paired difference between two of its rows."""

import csv
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from common.arrays import Float, Int
from common.errors import require
from common.eval.intervals import Interval, interval, over_seeds
from common.eval.table import protocol_of
from common.files import AnyPath

Label = tuple[str, ...]  # of a scene, beginning with its group


class Claim(NamedTuple):
    """The last stage's `score` is higher in one row than in another. A row is named by its labels, joined by ", "."""

    text: str
    score: str
    higher: str | None  # None stands for a score of 0, here and below
    lower: str | None = None
    margin: float = 0.0  # by which it may fall short, for a claim that little is lost


class Finished(NamedTuple):
    """One seed of a row."""

    result: dict[str, Any]  # what `result.json` holds
    folder: AnyPath
    last: str  # the stage or baseline that the row is about

    def by_scene(self, score: str) -> dict[Label, float]:
        with (self.folder / f"{protocol_of(score)}.csv").open("r") as file:
            rows = csv.reader(file)
            titles = next(rows)
            planner, group, value = (titles.index(title) for title in ("planner", "group", score))
            own = (row for row in rows if row[planner] == self.last)
            return {tuple(row[group:planner:-1]): float(row[value]) for row in own}


class Verdict(NamedTuple):
    claim: Claim
    seeds: int  # that both rows have finished
    difference: Interval | None

    @property
    def word(self) -> str:
        if self.difference is None:
            return "not run"
        low, high = self.difference["low"], self.difference["high"]
        if low is not None and low > -self.claim.margin:
            return "reproduced"
        return "not reproduced" if high is not None and high < -self.claim.margin else "too small to tell"


def judged(claim: Claim, rows: Mapping[str, Sequence[Finished]]) -> Verdict:
    """The interval is over the seeds that both rows have. With one seed it is over held-out logs, scene by scene."""
    sides = {
        sign: {run.result["config"]["seed"]: run for run in rows[name]}
        for sign, name in ((1, claim.higher), (-1, claim.lower))
        if name is not None
    }
    seeds = sorted(set.intersection(*map(set, sides.values())))
    gaps = [_gaps({sign: runs[seed].by_scene(claim.score) for sign, runs in sides.items()}) for seed in seeds]
    if len(gaps) > 1:
        return Verdict(claim, len(gaps), over_seeds(np.array([values.mean() for values, _ in gaps])))
    return Verdict(claim, len(gaps), interval(*gaps[0]) if gaps else None)


def _gaps(sides: Mapping[int, Mapping[Label, float]]) -> tuple[Float[np.ndarray, "scene"], Int[np.ndarray, "scene"]]:
    """The signed sum on each scene that all sides have, and its group."""
    scenes = sorted(set.intersection(*map(set, sides.values())))
    require(bool(scenes), "The number of held-out scenes that a claim's two rows share", 0, "1 or more")
    sums = [sum(sign * scores[scene] for sign, scores in sides.items()) for scene in scenes]
    return np.array(sums), np.array([int(scene[0]) for scene in scenes])
