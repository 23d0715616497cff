"""The score tables of a result, for the terminal and the report."""

from typing import Any, NamedTuple

from common.eval.intervals import Interval
from common.eval.protocols import OFFICIAL


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    warnings: list[str]


def _cell(value: Interval, sign: str = "") -> str:
    bounds = "" if value["low"] is None else f" [{value['low']:{sign}.3f}, {value['high']:{sign}.3f}]"
    return f"{value['mean']:{sign}.3f}{bounds}"


def protocol_of(score: str) -> str:
    head = score.partition(".")[0]
    return head if head in OFFICIAL else "reward"


def tables(result: dict[str, Any]) -> list[Table]:
    """For each protocol, a row for each score, and a column for each baseline, stage and gain."""
    columns = [(name, scores, "") for name, scores in result["baselines"].items()]
    for stage in result["stages"]:
        columns += [(stage["name"], stage["scores"], "")] if "scores" in stage else []
        columns += [(f"gain of {stage['name']}", stage["gains"], "+")] if "gains" in stage else []
    main = [_table(name, about, columns, result["data"]) for name, about in result["protocols"].items()]
    return main + [table for name, scores, sign in columns if not sign and (table := _side_by_side(name, scores)).rows]


def _side_by_side(planner: str, scores: dict[str, Interval]) -> Table:
    """Scores that are named `COLUMN/ROW` get a table of their own."""
    cells = {tuple(name.split("/", 1)): _cell(value) for name, value in scores.items() if "/" in name}
    columns, rows = (list(dict.fromkeys(place[axis] for place in cells)) for axis in range(2))
    body = [[row, *(cells.get((column, row), "") for column in columns)] for row in rows]
    return Table(f"{planner}, side by side", ["", *columns], body, [])


def _table(protocol: str, about: dict[str, Any], columns: list[tuple[str, dict, str]], data: dict[str, Any]) -> Table:
    columns = [column for column in columns if protocol in column[1]]
    every = dict.fromkeys(name for _, scores, _ in columns for name in scores)
    own = (name for name in every if protocol_of(name) == protocol and "/" not in name)
    names = sorted(own, key=lambda name: name != protocol)
    rows, warnings = [], []
    for name in names:
        short = name.rpartition(".")[2]
        if short not in ("invalid", "complete"):
            rows.append([short, *(_cell(each[name], sign) if name in each else "" for _, each, sign in columns)])
            continue
        for planner, scores, sign in columns:
            share = scores[name]["mean"] if short == "invalid" else 1 - scores[name]["mean"]
            if not sign and (count := round(share * about["episodes"])):
                what = (
                    "had a plan that was not finite, and score 0"
                    if short == "invalid"
                    else "did not fit the shapes of the crop, the planner or the scorer"
                )
                warnings.append(f"{planner}: {count} of {about['episodes']} scenes {what}.")
    source = "built-in SUMO" if data["source"] == "sumo" else data["source"]
    rate = f", replanning at {about['replan_hz']:g} Hz" if about["replan_hz"] else ""
    status = f" ({about['version']}, {'official' if about['official'] else 'not the official'} settings)"
    title = f"{protocol}: {about['episodes']} {data['split']} scenes of {source} data, {about['seconds']:.3g} s{rate}"
    return Table(title + status * (protocol in OFFICIAL), ["", *(name for name, _, _ in columns)], rows, warnings)


def as_text(result: dict[str, Any]) -> str:
    blocks = []
    for table in tables(result):
        lines = [table.columns, *table.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        body = ["  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines]
        blocks.append("\n".join(["", table.title, *body, *table.warnings]))
    return "\n".join(blocks)
