"""nuPlan (Caesar et al. 2021): log databases and GeoPackage maps, in the folders in which they are downloaded."""

import collections
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tqdm

from common.arrays import Int
from common.data import downloads, drive
from common.data.atlas import Atlas
from common.data.nuplan import database, maps, scenarios
from common.data.nuplan.city import AFTER, BEFORE
from common.data.nuplan.scenarios import Filter, Scenario
from common.data.situations import STRIDE
from common.data.source import DROPPED, NO_ROUTE, NOT_FINITE, Job, Omitted, Recording, refusal
from common.errors import InputError

VERSION = 1
_ACCEPTED = "a folder with nuPlan's log databases (*.db) and maps, at any depth"


class _Clip(NamedTuple):
    name: str
    route: list[int]
    ticks: Int[np.ndarray, "scene"]  # of the presents of its scenes


def jobs(config: Any) -> list[Job]:
    root, files = downloads.survey("data.path", config.path, _ACCEPTED)
    logs = [file for file in files if file.suffix == ".db"]
    if not logs:
        raise InputError(f"data.path: {config.path} holds no nuPlan log; accepted: {_ACCEPTED}.")
    atlas, filters = maps.atlas(config, files), downloads.filters_of(config, files, scenarios.OPTIONS)
    split_file = downloads.ListFile.find("data.split_file", config.split_file, files) if config.split_file else None
    placed, reports = downloads.place(root, logs, split_file, filters)
    return [Job(label, read, (file, atlas), (file,), split, filters) for label, file, split in placed] + reports


def narrow(found: list[Job]) -> list[Job]:
    """Gives the logs of each filtered split their scenarios, and drops those with none.

    If a held-out split has no logs, its filter's tokens are looked for in the training logs. Those that hold one are
    then held out.
    """
    for split, file in reversed((found[0].context or {}).items()):
        chosen = Filter(file)
        borrowed = split != "train" and bool(chosen.tokens) and all(job.split != split for job in found)
        searched = [n for n, job in enumerate(found) if job.split == ("train" if borrowed else split)]
        candidates, changed = [], {}
        for number in tqdm.tqdm(searched, f"Searching for {file.file.stem}", unit="log"):
            try:
                candidates += chosen.candidates(found[number].files[0], number)
            except InputError as error:
                changed[number] = refusal(found[number].name, str(error))
        by_log = collections.defaultdict(list)
        for scenario in sorted(chosen.thinned(candidates), key=lambda each: each.time):
            by_log[scenario.log].append(scenario)
        if not by_log:
            raise file.refuse(
                f"selects no scenario in the {len(searched)} logs searched", f"a filter of the {split} logs"
            )
        listed = f" of the {len(chosen.tokens)} that it lists" if chosen.tokens else ""
        print(f"{file.file.name} selects {sum(map(len, by_log.values()))} scenarios{listed}.")
        for number, own in by_log.items():
            changed[number] = found[number]._replace(arguments=(*found[number].arguments, own), split=split)
        dropped = ({each.log for each in candidates} if borrowed else set(searched)) - changed.keys()
        found = [changed.get(number, job) for number, job in enumerate(found) if number not in dropped]
    return found


def read(file: pathlib.Path, atlas: Atlas, chosen: Sequence[Scenario] | None = None) -> Iterator[Recording | Omitted]:
    """A clip for each chosen scenario; or else for each of the log's own scenes, with a window every half second."""
    with database.opened(file) as connection:
        log = database.Database(connection)
        if not any(log.routes.values()):
            raise InputError("It has no route; accepted: a log with roadblock_ids in its table of scenes.")
        city = atlas[log.map_name]
        yield Omitted(DROPPED, int(log.tick[-1]) + 1 - len(log.tick))
        for name, route, ticks in _whole(log) if chosen is None else (_scenario(log, each) for each in chosen):
            presents = BEFORE + (ticks - ticks[0]) // 2
            driven, faulty = log.drive(int(ticks[0]) - 2 * BEFORE, int(presents[-1]) + AFTER + 1).finite()
            yield Omitted(NOT_FINITE, faulty)
            if not len(driven.ego):
                continue
            clip = city.routed(
                drive.log_of(driven._replace(lights=city.lights(driven.lights)), drive.PACIFICA), route, BEFORE
            )
            if len(clip.route_blocks):
                yield city.recording(f"{file.stem}/{name}", file.stem, log.map_name, clip, presents)
            else:
                yield Omitted(NO_ROUTE, len(presents))


def _whole(log: database.Database) -> Iterator[_Clip]:
    present = log.tick % (2 * STRIDE) == 0
    for number, scene in enumerate(dict.fromkeys(log.scene[present].tolist())):
        yield _Clip(str(number), log.routes.get(scene, []), log.tick[present & (log.scene == scene)])


def _scenario(log: database.Database, scenario: Scenario) -> _Clip:
    anchor, start = np.searchsorted(log.time, [scenario.time, scenario.start]).tolist()
    scene = int(log.scene[anchor])
    return _Clip(f"{scenario.token} {scenario.type}", log.routes[scene], log.tick[start : start + 1])
