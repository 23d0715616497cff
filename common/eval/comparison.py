"""One table of many runs, with intervals over their seeds."""

import csv
import dataclasses
import io
import re
from collections.abc import Mapping, Sequence

import numpy as np
from flax import traverse_util

from common.errors import InputError
from common.eval.claims import Claim, Finished, Verdict, judged
from common.eval.intervals import Interval, over_seeds
from common.eval.study import as_cell

Results = dict[tuple[str, ...], list[Finished]]  # by a row's labels


def figures(run: Finished) -> dict[str, Interval]:
    """By dotted name. Stages and baselines go by their names, and the one that the row is about also by "last"."""
    parts = {name: {"scores": scores} for name, scores in run.result["baselines"].items()}
    parts |= {stage["name"]: stage for stage in run.result["stages"]}
    parts |= {"last": parts.get(run.last, {}), "data": run.result["data"]}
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
    verdicts: Sequence[Verdict] = ()
    versions: dict[tuple[str, ...], str] = dataclasses.field(default_factory=dict)  # of drivejax, by row
    command: str = ""

    @classmethod
    def of(
        cls,
        results: Results,
        axes: Sequence[str],
        columns: Mapping[str, str],
        claims: Sequence[Claim] = (),
        command: str = "",
    ) -> "Comparison":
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
        named = {", ".join(row): runs for row, runs in results.items()}
        verdicts = [judged(claim, named) for claim in claims]
        versions = {row: " ".join(sorted({run.result["version"] for run in runs})) for row, runs in results.items()}
        seeds = {row: len(runs) for row, runs in results.items()}
        return cls(axes, list(columns), seeds, cells, verdicts, versions, command)

    def as_csv(self) -> str:
        text, parts = io.StringIO(), ("mean", "low", "high")
        table, titles = (
            csv.writer(text, lineterminator="\n"),
            (f"{each} {part}" for each in self.titles for part in parts),
        )
        table.writerow(map(as_cell, [*self.axes, "seeds", *titles, "version", "command"]))
        for row, cells in self.cells.items():
            values = (cells.get(title, {}).get(part) for title in self.titles for part in parts)
            numbers = ("" if each is None else f"{each:.7g}" for each in values)
            table.writerow(
                [*map(as_cell, row), self.seeds[row], *numbers, self.versions.get(row), as_cell(self.command)]
            )
        return text.getvalue()

    def as_markdown(self) -> str:
        rows = [
            [*map(_escaped, row), str(self.seeds[row] or "not run"), *(_shown(cells.get(each)) for each in self.titles)]
            for row, cells in self.cells.items()
        ]
        claims = [
            [_escaped(each.claim.text), str(each.seeds), _escaped(each.claim.score), _shown(each.difference), each.word]
            for each in self.verdicts
        ]
        blocks = [_table([*self.axes, "seeds", *self.titles], rows)]
        blocks += [_table(["claim", "seeds", "score", "paired difference", "verdict"], claims)] if claims else []
        return "\n".join(
            [*blocks, "Intervals are 95%: over seeds by Student's t, or with one seed over its held-out logs.\n"]
        )


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in (map(_escaped, titles), ["---"] * len(titles), *rows))


def _shown(value: Interval | None) -> str:
    if value is None:
        return ""
    mean, low, high = value["mean"], value["low"], value["high"]
    assert mean is not None
    form = ",.0f" if abs(mean) >= 1000 or (mean > 1 and mean.is_integer()) else ".4f" if abs(mean) < 0.01 else ".3f"
    return f"{mean:{form}}" + (f" [{low:{form}}, {high:{form}}]" if low != high else "")


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&$])", r"\\\1", " ".join(text.split()))
