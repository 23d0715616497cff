"""Argoverse 2 (Wilson et al. 2021): motion-forecasting scenarios and sensor logs, in their native files."""

import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from common import geometry
from common.data import faults
from common.data.argoverse import maps, tracks
from common.data.log import AXLE_TO_CENTRE_PER_LENGTH, Track, assemble
from common.data.routes import LaneFinder
from common.data.source import Job, Recording, printable, refusal, walk
from common.errors import InputError
from common.roadmap import RoadMap
from common.scene import DT, Kind

VERSION = 2
_SCENARIO, _MAP, _POSES = "scenario_*.parquet", "log_map_archive_*.json", "city_SE3_egovehicle.feather"
_ANNOTATIONS = ("annotations.feather", "annotations_with_ego.feather")
_ACCEPTED = f"a folder with Argoverse 2 scenarios ({_SCENARIO}) or sensor logs ({_ANNOTATIONS[0]}) at any depth"
_OBSERVED_FRAMES = 30  # the least for which an ego is seen in a lane
_IN_LANE, _CENTRED = 2.5, 0.7  # mismatches with a lane: of one that is driven, and of one that is waited in
_MOVES = 3.0  # metres; a vehicle that goes no further may be parked
_FASTEST, _FASTEST_TURN = 45.0, 2.0  # m/s and rad/s beyond which a step is a fault of the tracker


def jobs(config: Any) -> list[Job]:
    root = pathlib.Path(config.path).expanduser()
    if not config.path or not root.is_dir():
        raise InputError(f"data.path is {config.path!r}, which is not a folder; accepted: {_ACCEPTED}.")
    root = root.resolve()
    found: list[Job] = []
    first_copy: dict[str, str] = {}
    for folder, _, names in walk(root):
        for name, file, companions in _logs_in(folder, names):
            label = printable(file.relative_to(root))
            if first_copy.setdefault(name, label) == label:
                files = tuple(each for each in (file, *companions) if each.is_file())
                found.append(Job(label, read, (name, file), files))
            else:
                accepted = "one copy of each log, so that none is in two splits"
                found.append(refusal(label, f"It repeats {first_copy[name]}; accepted: {accepted}."))
    if not found:
        raise InputError(f"data.path: {config.path} holds no Argoverse 2 log; accepted: {_ACCEPTED}.")
    return found


def read(name: str, file: pathlib.Path) -> list[Recording]:
    """The log of a scenario's Parquet file, or of a sensor log's annotations."""
    is_scenario = file.match(_SCENARIO)
    objects = tracks.read_scenario(file) if is_scenario else tracks.read_sensor_log(file, file.with_name(_POSES))
    map_files = _map_files(file)
    if len(map_files) != 1:
        place = "beside it, with the scenario's id" if is_scenario else "in the folder 'map' beside it"
        raise InputError(f"{file.name} has {len(map_files)} maps; accepted: one {_MAP} {place}.")
    recording = _record(name, maps.read_map(map_files[0]), objects)
    if not recording.clean.any():
        raise InputError(
            f"{file.name} has no vehicle in a lane; accepted: one seen there for {_OBSERVED_FRAMES} frames."
        )
    return [recording]


def _logs_in(folder: pathlib.Path, names: Sequence[str]) -> Iterator[tuple[str, pathlib.Path, list[pathlib.Path]]]:
    """Each log's id, its main file, and the other files that it is read from."""
    for file in (folder / name for name in names):
        if file.match(_SCENARIO):
            yield file.stem.removeprefix("scenario_"), file, _map_files(file)
    if _POSES in names or any(name in names for name in _ANNOTATIONS):
        file = folder / next((name for name in _ANNOTATIONS if name in names), _ANNOTATIONS[0])
        map_files = _map_files(file)
        name = map_files[0].stem.removeprefix("log_map_archive_").split("____")[0] if map_files else str(folder)
        yield name, file, [folder / _POSES, *map_files]


def _map_files(file: pathlib.Path) -> list[pathlib.Path]:
    if file.match(_SCENARIO):
        beside = file.with_name(_MAP.replace("*", file.stem.removeprefix("scenario_")))
        return [beside] if beside.is_file() else []
    return sorted((file.parent / "map").glob(_MAP))


def _record(name: str, road_map: RoadMap, objects: Sequence[Track]) -> Recording:
    finder = LaneFinder(road_map)
    placed = [_place(track, finder) for track in objects]
    frames = max(track.first + len(track.valid) for track in objects)
    log = assemble([track for track, _ in placed], np.zeros(0, int), np.zeros((frames, 0), int))
    clean = np.concatenate([fit for _, fit in placed])
    rows = np.flatnonzero(clean)
    clean[rows] = ~faults.touching(log, rows) & ~faults.off_road(log, rows, road_map)
    return Recording(name, name, road_map, log, clean)


def _place(track: Track, finder: LaneFinder) -> tuple[Track, np.ndarray]:
    """The track, with a route if it can be the ego; and the frames at which it is well observed, in a lane."""
    never = np.zeros(len(track.valid), bool)
    if track.kind != Kind.VEHICLE:
        return track, never
    mismatch, seen = finder.nearest(track.pose)[1], track.pose[track.valid]
    step = np.diff(track.pose, axis=0, append=track.pose[-1:])
    steady = (geometry.norm(step[:, :2]) < _FASTEST * DT) & (np.abs(geometry.wrap(step[:, 2])) < _FASTEST_TURN * DT)
    moves = geometry.norm(seen[:, :2] - seen[0, :2]).max() > _MOVES
    fit = track.valid & steady & (mismatch < _IN_LANE)
    if fit.sum() < _OBSERVED_FRAMES or not (moves or np.median(mismatch[fit]) < _CENTRED):
        return track, never
    axle = geometry.advance(track.pose, -track.size[0] * AXLE_TO_CENTRE_PER_LENGTH)
    route = finder.route(axle[fit])
    return track._replace(route=route, route_step=finder.steps(route, axle[:, :2])), fit
