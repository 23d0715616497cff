"""The scenarios that one of nuPlan's filter files selects, by the devkit's rules."""

import collections
import math
import pathlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from common.data.downloads import ListFile
from common.data.nuplan import database

OPTIONS = (
    "scenario_types",
    "scenario_tokens",
    "log_names",
    "map_names",
    "num_scenarios_per_type",
    "limit_total_scenarios",
    "timestamp_threshold_s",
    "expand_scenarios",
    "remove_invalid_goals",
    "shuffle",
)
_UNTAGGED = "unknown"
_LEAD = 3_000_000  # microseconds by which a tagged scenario starts before its token
# A log's first two and last two scenes hold no scenario. A sweep with several permitted tags takes the last.
_QUERY = """WITH ranked AS (
        SELECT token, goal_ego_pose_token AS goal, row_number() OVER (ORDER BY name) AS place FROM scene
    )
    SELECT lower(hex(p.token)), p.timestamp, max(g.type)
    FROM lidar_pc p JOIN ranked s ON s.token = p.scene_token LEFT JOIN scenario_tag g ON g.lidar_pc_token = p.token
    WHERE p.timestamp NOT NULL AND s.place BETWEEN 3 AND (SELECT count(*) - 2 FROM scene) {}
    GROUP BY p.token ORDER BY p.timestamp"""


class Scenario(NamedTuple):
    token: str
    type: str
    time: int  # of its token
    start: int
    log: int  # its place among the files that were searched


class Filter:
    def __init__(self, file: ListFile) -> None:
        self.file, self.tokens = file, file.names("scenario_tokens")
        if odd := sorted(token for token in self.tokens or () if not re.fullmatch(r"[0-9a-fA-F]{16}", token)):
            raise file.refuse(f"has the token {odd[0]!r}", "16 hexadecimal digits")
        self._per_type, self._total = file.number("num_scenarios_per_type"), file.number("limit_total_scenarios")
        self._apart = 1e6 * (file.number("timestamp_threshold_s") or 0)
        self._lead = 0 if file.flag("expand_scenarios") else _LEAD
        lists = {
            "p.token": self.tokens and [bytes.fromhex(token) for token in self.tokens],
            "g.type": file.names("scenario_types"),
            "(SELECT map_version FROM log)": file.names("map_names"),
        }
        clauses = [
            f"AND {column} IN ({','.join('?' * len(each))})" for column, each in lists.items() if each is not None
        ]
        clauses += ["AND s.goal IN (SELECT token FROM ego_pose)"] * file.flag("remove_invalid_goals")
        self._query, self._values = _QUERY.format(" ".join(clauses)), [v for each in lists.values() for v in each or ()]

    def candidates(self, log: pathlib.Path, number: int) -> list[Scenario]:
        with database.opened(log) as connection:
            rows = connection.execute(self._query, self._values).fetchall()
        return [
            Scenario(token, tag or _UNTAGGED, time, time - self._lead * bool(tag), number) for token, time, tag in rows
        ]

    def thinned(self, candidates: Sequence[Scenario]) -> list[Scenario]:
        """So many of each type, then so many in all, then those of a type that are far enough apart in time."""
        kept = [each for group in _by_type(candidates) for each in _evenly(group, int(self._per_type or len(group)))]
        if self._total:
            total = math.ceil(self._total * len(kept) if self._total < 1 else self._total)
            tagged = sorted(each for each in kept if each.type != _UNTAGGED)
            untagged = [each for each in kept if each.type == _UNTAGGED]
            kept = _evenly(tagged, total) + _evenly(untagged, total - len(tagged))
        spaced = []
        for group in _by_type(kept):
            earliest = -math.inf
            for each in sorted(group, key=lambda each: each.time):
                if each.time >= earliest:
                    spaced.append(each)
                    earliest = each.time + self._apart
        return spaced


def _by_type(scenarios: Sequence[Scenario]) -> list[list[Scenario]]:
    groups = collections.defaultdict(list)
    for each in scenarios:
        groups[each.type].append(each)
    return list(groups.values())


def _evenly(scenarios: list[Scenario], count: int) -> list[Scenario]:
    return scenarios[:: max(len(scenarios) // count, 1)][:count] if count > 0 else []
