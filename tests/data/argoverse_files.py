"""Tiny Argoverse 2 logs, written in the native formats.

The map, before it is turned and moved into the city: two eastbound lanes on y = 0 and y = 3.5 and a westbound one on
y = 7, from x = 0 to 80. There the right lane forks: straight on to x = 200, or right along a quarter circle and south.
"""

import json

import numpy as np
import pyarrow
import pyarrow.feather
import pyarrow.parquet

ANGLE, ORIGIN = 0.7, 4000.0 - 2500.0j
SPEED, RADIUS, FORK = 10.0, 20.0, 80.0


def in_city(points):
    """Complex points of the plain map, in the city's frame."""
    return ORIGIN + np.asarray(points) * np.exp(1j * ANGLE)


def turning(distance):
    """The point and heading at each distance along the right lane, its turn and the road south."""
    angle = np.clip((distance - FORK) / RADIUS, 0, np.pi / 2)
    beyond = np.maximum(distance - FORK - RADIUS * np.pi / 2, 0)
    return np.minimum(distance, FORK) + RADIUS * (np.sin(angle) + 1j * (np.cos(angle) - 1)) - 1j * beyond, -angle


def _points(line):
    return [{"x": point.real, "y": point.imag, "z": 0.0} for point in in_city(line)]


def _lane(number, centre, successors=(), left=None, right=None, junction=False, kind="VEHICLE"):
    centre = np.asarray(centre, complex)
    normal = 1.75j * np.exp(1j * np.angle(np.gradient(centre)))
    return {
        "id": number,
        "is_intersection": junction,
        "lane_type": kind,
        "left_lane_boundary": _points(centre + normal),
        "right_lane_boundary": _points(centre - normal),
        "left_lane_mark_type": "DASHED_WHITE" if number == 1 else "NONE",
        "right_lane_mark_type": "NONE",
        "left_neighbor_id": left,
        "right_neighbor_id": right,
        "successors": list(successors),
        "predecessors": [],
    }


def write_map(file):
    lanes = [
        _lane(1, [0, 80], [4, 5], left=2),
        _lane(2, [3.5j, 80 + 3.5j], left=3, right=1),
        _lane(3, [80 + 7j, 7j], left=2),
        _lane(4, [80, 100], [6], junction=True),
        _lane(5, turning(np.linspace(FORK, FORK + RADIUS * np.pi / 2, 20))[0], [7], junction=True),
        _lane(6, [100, 200], [999]),
        _lane(7, [100 - 20j, 100 - 100j]),
        _lane(8, [-2.5j, 80 - 2.5j], kind="BIKE"),
    ]
    surface = [-5j, 75 - 5j, 95 - 25j, 95 - 100j, 105 - 100j, 105 - 5j, 200 - 5j, 200 + 9j, 9j]
    archive = {
        "lane_segments": {str(lane["id"]): lane for lane in lanes},
        "drivable_areas": {"1": {"id": 1, "area_boundary": _points(surface)}},
        "pedestrian_crossings": {
            "1": {"id": 1, "edge1": _points([76 - 5j, 76 + 9j]), "edge2": _points([79 - 5j, 79 + 9j])}
        },
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(archive))


def write_scenario(root, name, frames=110):
    """Tracks in name order: a car that turns, one that ends before the fork, a parked one, a walker with a gap."""
    time = np.arange(frames) / 10
    movers = {
        "1": ("vehicle", *turning(30 + SPEED * time), SPEED),
        "2": ("vehicle", 5 + 4 * time + 0j, 0 * time, 4.0),
        "3": ("vehicle", 40 - 3.6j + 0 * time, 0 * time, 0.0),
        "4": ("pedestrian", 20 + time + 11j, 0 * time, 1.0),
        "5": ("background", 50 + 0j * time, 0 * time, 0.0),
    }
    rows = [
        {
            "track_id": track,
            "object_type": kind,
            "timestep": step,
            "position_x": in_city(points[step]).real,
            "position_y": in_city(points[step]).imag,
            "heading": heading[step] + ANGLE,
            "velocity_x": speed * np.cos(heading[step] + ANGLE),
            "velocity_y": speed * np.sin(heading[step] + ANGLE),
        }
        for track, (kind, points, heading, speed) in movers.items()
        for step in range(frames)
        if not (kind == "pedestrian" and 10 <= step < 15)
    ]
    write_map(root / name / f"log_map_archive_{name}.json")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / name / f"scenario_{name}.parquet")
    return root / name / f"scenario_{name}.parquet"


def _pose(stamp, point, yaw):
    rotation = {"qw": np.cos(yaw / 2), "qx": 0.0, "qy": 0.0, "qz": np.sin(yaw / 2)}
    return {"timestamp_ns": stamp, **rotation, "tx_m": point.real, "ty_m": point.imag, "tz_m": 0.0}


def write_sensor_log(root, name, annotations="annotations.feather"):
    """The recording car's rear axle drives east from x = 10, past a cone at (50, -4) that faces north."""
    poses, boxes = [], []
    for step in range(150):
        stamp, x = 315_000_000_000_000_000 + step * 100_196_000, 10 + SPEED * step / 10
        poses += [_pose(stamp, in_city(x), ANGLE), _pose(stamp + 50_000_000, in_city(x + 0.5), ANGLE)]
        for category, point, yaw in (("CONSTRUCTION_CONE", 50 - 4j - x, np.pi / 2), ("EGO_VEHICLE", 0j, 0.0)):
            size = {"length_m": 0.3, "width_m": 0.4, "height_m": 0.8}
            boxes.append({"track_uuid": category, "category": category, **size, **_pose(stamp, point, yaw)})
    write_map(root / name / "map" / f"log_map_archive_{name}____PIT_city_1.json")
    pyarrow.feather.write_feather(pyarrow.Table.from_pylist(poses), root / name / "city_SE3_egovehicle.feather")
    pyarrow.feather.write_feather(pyarrow.Table.from_pylist(boxes), root / name / annotations)
    return root / name / annotations
