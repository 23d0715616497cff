"""Bench2Drive (Jia et al. 2024): clips that an expert drove in CARLA, at 10 Hz, with six cameras and HD maps."""

import gzip
import json
import math
import pathlib
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import shapely

from common import geometry
from common.data import downloads, drive, images
from common.data.atlas import Atlas
from common.data.bench2drive import carla, towns
from common.data.mapping import Lane
from common.data.routes import LaneFinder
from common.data.situations import STRIDE
from common.data.source import DROPPED, NO_IMAGE, NOT_FINITE, Job, Omitted, Recording, cache_folder, printable, refusal
from common.errors import InputError
from common.roadmap import RoadMap
from common.scene import DT, Kind, Light

VERSION = 1
HAS_IMAGES = True
_ACCEPTED = "a folder with Bench2Drive's unpacked clips (CLIP/anno/00000.json.gz) and maps, at any depth"
_MAP = "_HD_map.npz"
_CAMERAS = "front", "front_left", "front_right", "back", "back_left", "back_right"
_LIGHTS = {0: Light.RED, 1: Light.YELLOW, 2: Light.GREEN}
_LARGEST = 64 << 20  # bytes of a frame's annotations, unpacked
_OTHER_LEVEL = 10.0  # metres of height; scenarios park their actors underground until they are due
_TRIGGER_REACH = 5.0  # metres from a light's trigger to the lanes that it governs

type Frame = dict[str, Any]


def jobs(config: Any) -> list[Job]:
    root, files = downloads.survey("data.path", config.path, _ACCEPTED)
    clips = [file.parent for file in files if file.name == "anno"]
    if not clips:
        raise InputError(f"data.path: {config.path} holds no Bench2Drive clip; accepted: {_ACCEPTED}.")
    nearby = downloads.survey("data.maps", config.maps, f"a folder of *{_MAP}")[1] if config.maps else files
    maps = {file.name.removesuffix(_MAP): file for file in nearby if file.name.endswith(_MAP)}
    accepted = f"{{name}}{_MAP} below data.path or data.maps"
    atlas = Atlas.of(towns.read_town, towns.VERSION, maps, cache_folder(config.cache_dir), accepted)
    held_out, found, seen = _held_out(config, files, clips), [], set()
    for clip in clips:
        label, split = printable(clip.relative_to(root)), "test" if clip.name in held_out else "train"
        inputs = clip / "anno", *sorted(clip.glob("camera/rgb_*"))
        job = Job(label, read, (root, clip, atlas), inputs, split if held_out else None)
        found.append(refusal(label, downloads.SECOND_COPY) if clip.name in seen else job)
        seen.add(clip.name)
    return found


def _held_out(config: Any, files: Sequence[pathlib.Path], clips: Sequence[pathlib.Path]) -> set[str]:
    """The clips that the split file calls `val`. One that lies among the data is used without being named."""
    name = config.split_file or next((str(file) for file in files if file.match("*train_val_split*.json")), "")
    if not name:
        return set()
    listed = downloads.ListFile.find("data.split_file", name, files)
    names = {each.rpartition("/")[2] for each in listed.names("val") or ()} & {clip.name for clip in clips}
    if not names:
        raise listed.refuse("lists none of the clips under val", "the split file of this release of the data")
    return names


def read(root: pathlib.Path, clip: pathlib.Path, atlas: Atlas) -> Iterator[Recording | Omitted]:
    town = re.search(r"Town\d+(HD)?", clip.name)
    if not town:
        raise InputError("Its name has no town; accepted: a folder named like Accident_Town03_Route101_Weather23.")
    try:
        yield from _read(root, clip, atlas[town[0]])
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"It cannot be read ({error!r}); accepted: annotations in Bench2Drive's form.") from error


def _read(root: pathlib.Path, clip: pathlib.Path, town: towns.Town) -> Iterator[Recording | Omitted]:
    numbered = {int(file.name[:5]): file for file in sorted((clip / "anno").glob("[0-9]" * 5 + ".json.gz"))}
    frames = {number: frame for number, file in numbered.items() if (frame := _frame(file))}
    if not frames:
        raise InputError("It has no readable frame; accepted: anno/00000.json.gz and so on.")
    driven, faulty = _drive(frames).finite()
    road_map, lanes = town.around(driven.ego[:, 1:3])
    log = drive.log_of(driven._replace(lights=_lights(frames, road_map, lanes)), carla.LINCOLN)
    finder, poses = LaneFinder(road_map), drive.rear_axle(log)
    route = finder.route(poses)
    commands = np.zeros(max(frames) + 1, np.int8)
    commands[list(frames)] = [carla.command_of(frame["command_near"]) for frame in frames.values()]

    folders = [clip.relative_to(root) / "camera" / f"rgb_{name}" for name in _CAMERAS]
    sensors = [next(iter(frames.values()))["sensors"][f"CAM_{name.upper()}"] for name in _CAMERAS]
    intrinsics, cam2ego = (np.array([each[key] for each in sensors], float) for key in ("intrinsic", "cam2ego"))
    shots = {number: [folder / f"{number:05}.jpg" for folder in folders] for number in frames}
    film = images.film_of(root, shots, intrinsics, carla.mounts(cam2ego))
    log = drive.with_route(log, route, finder.steps(route, poses[:, :2]))._replace(commands=commands, film=film)
    yield Omitted(DROPPED, max(numbered) + 1 - len(frames))
    yield Omitted(NOT_FINITE, faulty)
    yield Omitted(NO_IMAGE, sum(number % STRIDE == 0 for number in frames.keys() - set(film.frames.tolist())))
    yield Recording(clip.name, clip.name, road_map, log, log.valid, finder=finder)


def _frame(file: pathlib.Path) -> Frame | None:
    try:
        with gzip.open(file) as stream:
            return json.loads(stream.read(_LARGEST))
    except OSError, EOFError, ValueError, zlib.error:
        return None


def _kind(box: Frame) -> Kind | None:
    """None for what is no obstacle: the ego, lights, signs on posts, and dirt."""
    if box["class"] == "vehicle":
        return Kind.BICYCLE if box.get("base_type") in ("bicycle", "motorcycle") else Kind.VEHICLE
    if box["class"] == "traffic_sign":
        return Kind.CONE if "cone" in box["type_id"] else Kind.SIGN if "warning" in box["type_id"] else None
    return Kind.PEDESTRIAN if box["class"] == "walker" else None


def _pose(box: Frame) -> list[float]:
    """Parked cars have a wrong `rotation`, so a vehicle's heading is taken from its matrix."""
    inverse = box.get("world2vehicle")
    yaw = math.atan2(inverse[0][1], inverse[0][0]) if inverse else math.radians(box["rotation"][2])
    return [box["center"][0], -box["center"][1], -yaw]


def _drive(frames: dict[int, Frame]) -> drive.Drive:
    """The ego's pose is its box's: `x`, `y` and `theta` come from noisy sensors, and can be NaN."""
    egos, boxes, tracks = [], [], dict[str, int]()
    for number, frame in frames.items():
        ego, *others = frame["bounding_boxes"]
        egos.append([number, *_pose(ego), ego["speed"], *frame["acceleration"][:2]])
        for box in others:
            if (kind := _kind(box)) is not None and abs(box["center"][2] - ego["center"][2]) < _OTHER_LEVEL:
                track = tracks.setdefault(box["id"], len(tracks))
                boxes.append([number, track, kind, *_pose(box), box.get("speed", 0.0), 0.0, *box["extent"]])
    own, table = np.array(egos, float), np.array(boxes, float).reshape(-1, drive.BOX_COLUMNS)
    table = table[np.argsort(table[:, drive.TRACK], kind="stable")]
    table[:, drive.SIZE] *= 2
    table[:, drive.VELOCITY] = geometry.rotate(table[:, drive.VELOCITY], table[:, drive.POSE][:, 2])
    # A pedestrian's speed is recorded as zero.
    change = np.diff(table, axis=0, prepend=np.nan)
    walks = (table[:, drive.KIND] == Kind.PEDESTRIAN) & (change[:, drive.TRACK] == 0) & (change[:, drive.FRAME] == 1)
    table[walks, drive.VELOCITY] = change[walks, drive.POSE][:, :2] / DT
    axle = geometry.advance(own[:, 1:4], -carla.LINCOLN.axle_to_centre)
    ego = np.column_stack([own[:, 0], axle, carla.dynamics_of(own[:, 4], own[:, 5:])])
    return drive.Drive(ego, table, np.zeros((0, 3), int))


def _lights(frames: dict[int, Frame], road_map: RoadMap, lanes: Sequence[Lane]) -> np.ndarray:
    """A light governs the connectors that leave the roadblock under its trigger."""
    block, turns = road_map.lanes.block, [[at for at in lane.successors if lanes[at].is_connector] for lane in lanes]
    entries = [at for at, lane in enumerate(lanes) if turns[at] and not lane.is_connector]
    tree, governed, rows = shapely.STRtree([shapely.LineString(lanes[at].centre) for at in entries]), {}, []
    for number, frame in frames.items():
        for light in (box for box in frame["bounding_boxes"] if box["class"] == "traffic_light"):
            if light["id"] not in governed:
                trigger = shapely.Point(light["trigger_volume_location"][:2] * carla.MIRROR)
                under = [block[entries[at]] for at in tree.query_nearest(trigger, _TRIGGER_REACH)]
                governed[light["id"]] = [turn for at in entries if block[at] in under for turn in turns[at]]
            rows += [(number, turn, _LIGHTS.get(light["state"], Light.UNKNOWN)) for turn in governed[light["id"]]]
    return np.array(rows, int).reshape(-1, 3)
