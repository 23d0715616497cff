"""NAVSIM (Dauner et al. 2024): OpenScene's logs at 2 Hz, their camera files, and nuPlan's maps."""

import itertools
import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from common import geometry
from common.arrays import Float, Int
from common.data import downloads, drive, images
from common.data.atlas import Atlas
from common.data.downloads import ListFile
from common.data.log import Film
from common.data.nuplan import maps
from common.data.nuplan.city import AFTER, BEFORE, KINDS, heading_of
from common.data.source import DROPPED, NO_IMAGE, NO_ROUTE, NOT_FINITE, Job, Omitted, Recording
from common.errors import InputError
from common.scene import Kind, Light

VERSION = 1
HAS_IMAGES = True
PERIOD = 5  # frames of 0.1 s between two of a log's
_LOG_FOLDER = re.compile(r"(navsim_logs|meta_datas)$")
_ACCEPTED = "a folder with navsim_logs/SPLIT/*.pkl, sensor_blobs and nuPlan's maps"
_OPTIONS = "log_names", "tokens", "num_history_frames", "num_future_frames", "frame_interval", "has_route"
_LARGEST = 2 << 30  # bytes of a log
_CLIP = 40  # scenes, at most

type Frame = dict[str, Any]


def jobs(config: Any) -> list[Job]:
    root, files = downloads.survey("data.path", config.path, _ACCEPTED)
    logs = [
        each for each in files if each.suffix == ".pkl" and any(map(_LOG_FOLDER.search, each.relative_to(root).parts))
    ]
    if not logs:
        raise InputError(f"data.path: {config.path} holds no NAVSIM log; accepted: {_ACCEPTED}.")
    atlas, filters = maps.atlas(config, files), downloads.filters_of(config, files, _OPTIONS)
    placed, reports = downloads.place(root, logs, None, filters)
    found = []
    for label, file, split in placed:
        cameras = sorted((root / _blobs(file.relative_to(root)) / file.stem).glob("CAM_*"))
        found.append(Job(label, read, (root, file, atlas, filters.get(split or "")), (file, *cameras), split))
    return found + reports


def _blobs(log: pathlib.Path) -> pathlib.Path:
    """The folder that a log's image paths start from."""
    return pathlib.Path(*(_LOG_FOLDER.sub("sensor_blobs", name) for name in log.parent.parts))


def mounts(rotation: Float[np.ndarray, "camera 3 3"], translation: Float[np.ndarray, "camera 3"]) -> np.ndarray:
    """Camera-to-ego transforms from NAVSIM's `sensor2lidar_*`: its lidar's frame is the rear axle's."""
    matrices = np.tile(np.eye(4), (len(rotation), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = rotation, translation
    return matrices


def read(
    root: pathlib.Path, file: pathlib.Path, atlas: Atlas, chosen: ListFile | None
) -> Iterator[Recording | Omitted]:
    try:
        if file.stat().st_size > _LARGEST:
            raise ValueError(f"it has over {_LARGEST >> 30} GB")
        with file.open("rb") as stream:
            frames = downloads.unpickle(stream)
        yield from _clips(frames, root, file, atlas, chosen)
    except (OSError, ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"It cannot be read ({error!r}); accepted: a whole, annotated OpenScene log.") from error


def _clips(
    frames: Sequence[Frame], root: pathlib.Path, file: pathlib.Path, atlas: Atlas, chosen: ListFile | None
) -> Iterator[Recording | Omitted]:
    map_name = frames[0]["map_location"].replace("las_vegas", "us-nv-las-vegas-strip")
    city, steps = atlas[map_name], PERIOD * drive.frames_at(np.array([each["timestamp"] for each in frames]), 500_000)
    driven, faulty = _drive(frames, steps).finite()
    driven = driven._replace(lights=city.lights(driven.lights))
    film = _film(frames, steps, root, _blobs(file.relative_to(root)))
    commands = np.array([np.argmax(each["driving_command"]) for each in frames], np.int8)
    yield Omitted(DROPPED, int(steps[-1]) // PERIOD + 1 - len(steps))
    yield Omitted(NOT_FINITE, faulty)
    for (_, ids), run in itertools.groupby(
        _scenes(frames, chosen), lambda at: (int(steps[at]) // (PERIOD * _CLIP), tuple(frames[at]["roadblock_ids"]))
    ):
        scenes = list(run)
        first, last = int(steps[scenes[0]]) - BEFORE, int(steps[scenes[-1]]) + AFTER
        clip = city.routed(drive.log_of(driven.during(first, last), drive.PACIFICA, PERIOD), map(int, ids), BEFORE)
        if not len(clip.route_blocks):
            yield Omitted(NO_ROUTE, len(scenes))
            continue
        latest = np.searchsorted(steps, np.arange(first, last + 1), side="right").clip(1) - 1
        clip = clip._replace(commands=commands[latest], film=film.during(first, last - AFTER))
        yield Omitted(NO_IMAGE, int(np.isin(steps[scenes], film.frames, invert=True).sum()))
        yield city.recording(
            f"{file.stem}/{frames[scenes[0]]['token']}", file.stem, map_name, clip, steps[scenes] - first
        )


def _scenes(frames: Sequence[Frame], chosen: ListFile | None) -> list[int]:
    """The present frames of NAVSIM's windows. Without a filter, it is every frame."""
    if chosen is None:
        return list(range(len(frames)))
    history, future = int(chosen.number("num_history_frames") or 4), int(chosen.number("num_future_frames") or 10)
    windows = range(history - 1, len(frames) - future, int(chosen.number("frame_interval") or history + future))
    tokens = chosen.names("tokens")
    return [at for at in windows if tokens is None or frames[at]["token"] in tokens]


def _drive(frames: Sequence[Frame], steps: Int[np.ndarray, "frame"]) -> drive.Drive:
    """Boxes are given in the ego's frame. Lights name their connectors by id."""
    place, turn, dynamics = (
        np.array([each[key] for each in frames], float)
        for key in ("ego2global_translation", "ego2global_rotation", "ego_dynamic_state")
    )
    pose, labels = np.column_stack([place[:, :2], heading_of(turn)]), [each["anns"] for each in frames]
    owner = np.repeat(np.arange(len(frames)), [len(each["gt_names"]) for each in labels])
    local, velocity = (
        np.concatenate([np.reshape(each[key], (-1, width)) for each in labels], dtype=float)
        for key, width in (("gt_boxes", 7), ("gt_velocity_3d", 3))
    )
    tracks = np.unique([token for each in labels for token in each["track_tokens"]], return_inverse=True)[1]
    kinds = [KINDS.get(name, Kind.GENERIC) for each in labels for name in each["gt_names"]]
    motion = geometry.to_world(local[:, [0, 1, 6]], pose[owner]), geometry.rotate(velocity[:, :2], pose[owner, 2])
    lights = [
        (step, int(connector), Light.RED if is_red else Light.GREEN)
        for step, each in zip(steps, frames, strict=True)
        for connector, is_red in each["traffic_lights"]
    ]
    boxes = np.column_stack([steps[owner], tracks, kinds, *motion, local[:, 3:6]])
    return drive.Drive(np.column_stack([steps, pose, dynamics]), boxes, np.array(lights, int).reshape(-1, 3))


def _film(frames: Sequence[Frame], steps: Int[np.ndarray, "frame"], root: pathlib.Path, blobs: pathlib.Path) -> Film:
    """navtrain's download has images only around its scenes."""
    cameras = frames[0]["cams"]
    files = ([blobs / each["cams"][name]["data_path"] for name in cameras] for each in frames)
    intrinsics, rotation, translation = (
        np.array([each[key] for each in cameras.values()], float)
        for key in ("cam_intrinsic", "sensor2lidar_rotation", "sensor2lidar_translation")
    )
    return images.film_of(
        root, dict(zip(steps.tolist(), files, strict=True)), intrinsics, mounts(rotation, translation)
    )
