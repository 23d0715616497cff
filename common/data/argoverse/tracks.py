"""Argoverse 2's objects as tracks in the city's frame."""

import pathlib
from collections.abc import Iterator

import numpy as np
import pyarrow
import pyarrow.feather
import pyarrow.parquet
from scipy import ndimage
from scipy.spatial import transform

from common import geometry
from common.arrays import Float, Int
from common.data.drive import frames_at
from common.data.log import AXLE_TO_CENTRE_PER_LENGTH, Track
from common.errors import InputError
from common.scene import DT, Kind

type Columns = dict[str, np.ndarray]

_HISTORY = 50  # frames; scenarios of the benchmark's test split end here
_LONGEST = 36_000  # frames; a later one is a damaged timestamp
_RECORDING_CAR = np.array([4.877, 2.0, 1.473])  # as the sensor logs that annotate it give it
# Scenarios have no box sizes. Their "background" and "unknown" objects are mostly the tracker's noise, and are dropped.
_SCENARIO_CLASSES = {
    "vehicle": (Kind.VEHICLE, (4.5, 1.9, 1.7)),
    "bus": (Kind.VEHICLE, (11.5, 2.8, 3.2)),
    "pedestrian": (Kind.PEDESTRIAN, (0.6, 0.6, 1.75)),
    "cyclist": (Kind.BICYCLE, (1.8, 0.7, 1.7)),
    "motorcyclist": (Kind.BICYCLE, (2.0, 0.8, 1.6)),
    "riderless_bicycle": (Kind.GENERIC, (1.7, 0.5, 1.1)),
    "construction": (Kind.CONE, (0.4, 0.4, 0.8)),
    "static": (Kind.GENERIC, (0.5, 0.5, 1.0)),
}
_CATEGORIES = {
    Kind.VEHICLE: "REGULAR_VEHICLE LARGE_VEHICLE BUS SCHOOL_BUS ARTICULATED_BUS BOX_TRUCK TRUCK TRUCK_CAB "
    "VEHICULAR_TRAILER RAILED_VEHICLE",
    Kind.PEDESTRIAN: "PEDESTRIAN OFFICIAL_SIGNALER STROLLER WHEELCHAIR DOG ANIMAL",
    Kind.BICYCLE: "BICYCLE BICYCLIST MOTORCYCLE MOTORCYCLIST WHEELED_DEVICE WHEELED_RIDER",
    Kind.CONE: "CONSTRUCTION_CONE CONSTRUCTION_BARREL",
    Kind.BARRIER: "BOLLARD",
    Kind.SIGN: "SIGN STOP_SIGN MOBILE_PEDESTRIAN_CROSSING_SIGN MESSAGE_BOARD_TRAILER TRAFFIC_LIGHT_TRAILER",
}
_SENSOR_KINDS = {category: kind for kind, categories in _CATEGORIES.items() for category in categories.split()}
_MOTION = ("position_x", "position_y", "heading", "velocity_x", "velocity_y")
_ROTATION, _TRANSLATION, _SIZE = ("qx", "qy", "qz", "qw"), ("tx_m", "ty_m", "tz_m"), ("length_m", "width_m", "height_m")


def read_scenario(file: pathlib.Path) -> list[Track]:
    """Positions in a scenario are box centres, but for the recording car's, which moves like a rear axle."""
    table = _read(file, ("track_id", "object_type"), ("timestep", *_MOTION))
    frame, motion = table["timestep"].astype(int), _stack(table, _MOTION)
    if frame.min() < 0 or frame.max() > _LONGEST:
        raise InputError(f"{file.name} has timesteps from {frame.min()} to {frame.max()}; accepted: 0 to {_LONGEST}.")
    if frame.max() < _HISTORY:
        raise InputError(
            f"{file.name} has no future: it ends after {frame.max() + 1} timesteps, like the benchmark's test split; "
            f"accepted: more than {_HISTORY}, as in its train and val splits."
        )
    tracks = []
    for name, rows in _by_track(table["track_id"], frame):
        if table["object_type"][rows[0]] in _SCENARIO_CLASSES:
            kind, size = _SCENARIO_CLASSES[table["object_type"][rows[0]]]
            track = _track(frame[rows], kind, np.array(size), motion[rows, :3], motion[rows, 3:])
            tracks.append(_recording_car(frame[rows], motion[rows, :3]) if name == "AV" else track)
    if not tracks:
        raise InputError(f"{file.name} has no object of a known type; accepted: {', '.join(_SCENARIO_CLASSES)}.")
    return tracks


def read_sensor_log(annotations: pathlib.Path, poses: pathlib.Path) -> list[Track]:
    """Boxes are given in the frame of the recording car's rear axle, once for each sweep of the lidar."""
    boxes = _read(annotations, ("track_uuid", "category"), ("timestamp_ns", *_SIZE, *_ROTATION, *_TRANSLATION))
    sweeps, sweep = np.unique(boxes["timestamp_ns"], return_inverse=True)
    frames = frames_at(sweeps, round(DT * 1e9))
    if frames[-1] > _LONGEST:
        raise InputError(f"{annotations.name} spans {frames[-1] * DT:g} s; accepted: up to {_LONGEST * DT:g} s.")
    turn, shift = _car_poses(poses, sweeps)
    pose = _planar(turn[sweep] * _rotations(annotations, boxes), turn[sweep].apply(_stack(boxes, _TRANSLATION)))
    pose[:, :2] += shift[sweep, :2]
    tracks, size = [_recording_car(frames, _planar(turn, shift))], _stack(boxes, _SIZE)
    for _, rows in _by_track(boxes["track_uuid"], sweep):
        if (category := boxes["category"][rows[0]]) != "EGO_VEHICLE":
            kind = _SENSOR_KINDS.get(category, Kind.GENERIC)
            tracks.append(_track(frames[sweep[rows]], kind, np.median(size[rows], axis=0), pose[rows]))
    return tracks


def _recording_car(frames: Int[np.ndarray, "seen"], rear_axle: Float[np.ndarray, "seen 3"]) -> Track:
    centre = geometry.advance(rear_axle, _RECORDING_CAR[0] * AXLE_TO_CENTRE_PER_LENGTH)
    return _track(frames, Kind.VEHICLE, _RECORDING_CAR, centre)


def _read(file: pathlib.Path, texts: tuple[str, ...], numbers: tuple[str, ...]) -> Columns:
    is_parquet = file.suffix == ".parquet"
    accepted = f"a whole {'Parquet' if is_parquet else 'Feather'} file with the columns {', '.join(texts + numbers)}"
    try:
        data = pyarrow.BufferReader(file.read_bytes())
        table = pyarrow.parquet.ParquetFile(data).read() if is_parquet else pyarrow.feather.read_table(data)
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{file.name} cannot be read ({str(error).rstrip('. ')}); accepted: {accepted}.") from error
    if missing := [name for name in texts + numbers if name not in table.column_names]:
        raise InputError(f"{file.name} lacks {', '.join(missing)}; accepted: {accepted}.")
    if not len(table):
        raise InputError(f"{file.name} has no rows; accepted: {accepted}.")
    columns = {name: table[name].to_numpy() for name in numbers}
    for name, column in columns.items():
        if column.dtype.kind not in "iuf" or not np.isfinite(column).all():
            raise InputError(f"{file.name} has a missing or non-numeric value in {name}; accepted: finite numbers.")
    return columns | {name: np.array(table[name].to_pylist(), str) for name in texts}


def _stack(table: Columns, names: tuple[str, ...]) -> Float[np.ndarray, "row column"]:
    return np.column_stack([table[name] for name in names]).astype(float)


def _rotations(file: pathlib.Path, table: Columns) -> transform.Rotation:
    quaternions = _stack(table, _ROTATION)
    if not quaternions.any(axis=1).all():
        raise InputError(f"{file.name} has a rotation of all zeros; accepted: unit quaternions.")
    return transform.Rotation.from_quat(quaternions)


def _car_poses(file: pathlib.Path, sweeps: Int[np.ndarray, "sweep"]) -> tuple[transform.Rotation, np.ndarray]:
    table = _read(file, (), ("timestamp_ns", *_ROTATION, *_TRANSLATION))
    _, sweep, rows = np.intersect1d(sweeps, table["timestamp_ns"], return_indices=True)
    if len(sweep) < len(sweeps):
        raise InputError(f"{file.name} has poses for {len(sweep)} of {len(sweeps)} sweeps; accepted: one for each.")
    return _rotations(file, table)[rows], _stack(table, _TRANSLATION)[rows]


def _planar(rotation: transform.Rotation, position: Float[np.ndarray, "row 3"]) -> Float[np.ndarray, "row 3"]:
    forward = rotation.apply([1.0, 0.0, 0.0])
    return np.column_stack([position[:, :2], np.arctan2(forward[:, 1], forward[:, 0])])


def _by_track(names: np.ndarray, frame: Int[np.ndarray, "row"]) -> Iterator[tuple[str, Int[np.ndarray, "_"]]]:
    """Each track's rows, one per frame, in time order."""
    unique, owner = np.unique(names, return_inverse=True)
    for number, name in enumerate(unique):
        rows = np.flatnonzero(owner == number)
        yield str(name), rows[np.unique(frame[rows], return_index=True)[1]]


def _track(
    frames: Int[np.ndarray, "seen"],
    kind: Kind,
    size: Float[np.ndarray, "3"],
    pose: Float[np.ndarray, "seen 3"],
    velocity: Float[np.ndarray, "seen 2"] | None = None,
) -> Track:
    """Gaps repeat the last row before them, and are not valid."""
    if velocity is None:
        velocity = _velocity(frames, pose[:, :2])
    span = np.arange(frames[0], frames[-1] + 1)
    rows = np.searchsorted(frames, span, side="right") - 1
    return Track(int(frames[0]), kind, size, pose[rows], velocity[rows], frames[rows] == span)


def _velocity(frames: Int[np.ndarray, "seen"], points: Float[np.ndarray, "seen 2"]) -> Float[np.ndarray, "seen 2"]:
    """The mean over the last three steps, which steadies the annotations without looking ahead."""
    if len(frames) < 2:
        return np.zeros((1, 2))
    steps = np.diff(points, axis=0) / (np.diff(frames) * DT)[:, None]
    return ndimage.uniform_filter1d(np.concatenate([steps[:1], steps]), 3, axis=0, mode="nearest", origin=1)
