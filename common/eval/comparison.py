"""One table of many runs, with intervals over their seeds."""

import csv
import dataclasses
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flax import traverse_util

from common.errors import InputError
from common.eval.intervals import Interval, over_seeds
from common.eval.study import as_cell

Results = dict[tuple[str, ...], list[dict[str, Any]]]  # what `result.json` holds for each seed, by a row's labels


def figures(result: dict[str, Any]) -> dict[str, Interval]:
    """By dotted name. Stages go by their names, and the last also by "last"."""
    parts = {stage["name"]: stage for stage in result["stages"]} | {
        "last": result["stages"][-1],
        "data": result["data"],
    }
    parts |= {name: {"scores": scores} for name, scores in result["baselines"].items()}
    flat = traverse_util.flatten_dict(parts, sep=".", is_leaf=lambda _, node: "mean" in node)
    plain = {
        name: {"mean": float(value), "low": None, "high": None}
        for name, value in flat.items()
        if isinstance(value, int | float)
    }
    return plain | {name: value for name, value in flat.items() if isinstance(value, dict)}


@dataclasses.dataclass(frozen=True)
class Comparison:
    axes: Sequence[str]
    titles: Sequence[str]
    seeds: dict[tuple[str, ...], int]  # that have finished, by row
    cells: dict[tuple[str, ...], dict[str, Interval]]  # by row and title; a row may lack some

    @classmethod
    def of(cls, results: Results, axes: Sequence[str], columns: Mapping[str, str]) -> "Comparison":
        """A row with one seed keeps that run's own interval, which is over its scenes."""
        found = {row: list(map(figures, runs)) for row, runs in results.items()}
        known = {name for runs in found.values() for each in runs for name in each}
        if all(results.values()) and (unknown := [name for name in columns.values() if name not in known]):
            raise InputError(
                f"No run has the figure {unknown[0]}. The runs are kept. Accepted: {', '.join(sorted(known))}."
            )

        def cell(runs: list[dict[str, Interval]], name: str) -> Interval:
            return runs[0][name] if len(runs) == 1 else over_seeds(np.array([each[name]["mean"] for each in runs]))

        cells = {
            row: {title: cell(runs, name) for title, name in columns.items() if runs and name in runs[0]}
            for row, runs in found.items()
        }
        return cls(axes, list(columns), {row: len(runs) for row, runs in found.items()}, cells)

    def as_csv(self) -> str:
        text, parts = io.StringIO(), ("mean", "low", "high")
        table = csv.writer(text, lineterminator="\n")
        table.writerow(
            map(as_cell, [*self.axes, "seeds", *(f"{title} {part}" for title in self.titles for part in parts)])
        )
        for row, cells in self.cells.items():
            values = (cells.get(title, {}).get(part) for title in self.titles for part in parts)
            table.writerow(
                [*map(as_cell, row), self.seeds[row], *("" if each is None else f"{each:.7g}" for each in values)]
            )
        return text.getvalue()

    def as_markdown(self) -> str:
        lines = [[*map(_escaped, self.axes), "seeds", *map(_escaped, self.titles)]]
        lines.append(["---"] * len(lines[0]))
        for row, cells in self.cells.items():
            shown = (_shown(cells[title]) if title in cells else "" for title in self.titles)
            lines.append([*map(_escaped, row), str(self.seeds[row] or "not run"), *shown])
        note = "Intervals are 95%: over seeds by Student's t, or with one seed over its held-out logs."
        return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{note}\n"


def _shown(value: Interval) -> str:
    mean, low, high = value["mean"], value["low"], value["high"]
    assert mean is not None
    form = ",.0f" if abs(mean) >= 1000 or (mean > 1 and mean.is_integer()) else ".2g" if abs(mean) < 0.01 else ".3f"
    return f"{mean:{form}}" + (f" [{low:{form}}, {high:{form}}]" if low != high else "")


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&$])", r"\\\1", " ".join(text.split()))
