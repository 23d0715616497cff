"""Built-in traffic, written as NAVSIM's logs and Bench2Drive's clips. Each image's colour says which it is."""

import functools
import gzip
import json
import pickle

import numpy as np
import shapely
from PIL import Image

from common import geometry
from common.data import store, sumo
from common.data.mapping import polygons_of
from common.data.sumo.demand import Settings
from common.roadmap import Control
from common.scene import Kind, Light
from experiments.benchmarks import nuplan_files, trips
from experiments.benchmarks.nuplan_files import CATEGORIES, CITY, LANE_IDS, ORIGIN, START, token

NAVSIM_YAWS = {"F0": 0, "L0": 55, "L1": 111, "L2": 141, "B0": 180, "R2": -141, "R1": -111, "R0": -55}
CARLA_RIG = {  # x, y, yaw
    "front": (0.8, 0, 0),
    "front_left": (0.27, -0.55, -55),
    "front_right": (0.27, 0.55, 55),
    "back": (-2.0, 0, 180),
    "back_left": (-0.32, -0.55, -110),
    "back_right": (-0.32, 0.55, 110),
}
INTRINSICS = np.array([[48.0, 0, 32], [0, 48, 18], [0, 0, 1]])
BOXES = 25


@functools.cache
def town():
    """A built-in recording, and its trips of 30 s."""
    (recording,) = sumo.generate("town", (0,), Settings(60, 1.0, 1.0))
    return recording, trips.trips(recording, 300)


def config_of(source, folder, **fields):
    config = store.default_config()
    config.update(source=source, path=str(folder), cache_dir=str(folder.with_name("cache")), **fields)
    return config


def write_image(file, camera, time, **options):
    """Red counts the camera and green the time. Blue is a pattern."""
    pixels = np.full((36, 64, 3), [30 * camera, time % 250, 0], np.uint8)
    pixels[:, : 8 * (1 + time % 7), 2] = 60
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file, **options)


def navsim_frames(name, trip):
    """The route is renewed every 10 s."""
    log, owner, blocks, frames = trip.log, trip.log.owner, nuplan_files.block_ids(town()[0].map), []
    for time in range(0, len(trip.frames), 5):
        pose, rows, cameras = trip.motion[time, :3], trip.others(time, BOXES), {}
        local = geometry.to_local(log.pose[rows], pose)
        for camera, yaw in NAVSIM_YAWS.items():
            cos, sin = geometry.direction(np.radians(yaw))
            cameras[f"CAM_{camera}"] = {
                "data_path": f"{name}/CAM_{camera}/{time}.jpg",
                "sensor2lidar_rotation": np.array([[sin, 0, cos], [-cos, 0, sin], [0, -1, 0]]),
                "sensor2lidar_translation": np.array([1.6, 0.0, 1.5]),
                "cam_intrinsic": INTRINSICS,
                "distortion": np.zeros(5),
            }
        turn = trip.motion[min(time + 30, len(trip.frames) - 1), 2] - pose[2]
        red = (log.lights[trip.frames[time]] == Light.RED).tolist()
        frames.append(
            {
                "token": token(name, 2 * time).hex(),
                "timestamp": START + 100_000 * time,
                "log_name": name,
                "scene_token": token(name, time // 100).hex(),
                "map_location": CITY,
                "ego2global_translation": np.append(pose[:2] + ORIGIN, 0.0),
                "ego2global_rotation": np.array([np.cos(pose[2] / 2), 0, 0, np.sin(pose[2] / 2)]),
                "ego_dynamic_state": trip.motion[time, 3:].tolist(),
                "driving_command": np.eye(4, dtype=int)[1 - int(turn > 0.3) + int(turn < -0.3)],
                "roadblock_ids": list(dict.fromkeys(map(str, blocks[trip.route(time // 100 * 100)]))),
                "traffic_lights": list(zip((LANE_IDS + log.signal_lanes).tolist(), red, strict=True)),
                "lidar_path": f"{name}/MergedPointCloud/{time}.pcd",
                "cams": cameras,
                "anns": {
                    "gt_boxes": np.column_stack([local[:, :2], 0 * rows, log.size[owner[rows]], local[:, 2]]),
                    "gt_names": np.array(CATEGORIES)[log.kind[owner[rows]]],
                    "gt_velocity_3d": np.column_stack([geometry.rotate(log.velocity[rows], -pose[2]), 0 * rows]),
                    "instance_tokens": [token("box", row).hex() for row in rows],
                    "track_tokens": [token(name, track).hex() for track in owner[rows]],
                },
            }
        )
    return frames


def write_navsim(folder, split, name, frames):
    file = folder / "navsim_logs" / split / f"{name}.pkl"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(pickle.dumps(frames, protocol=2).replace(b"numpy._core", b"numpy.core"))  # as NumPy 1 names them
    for frame in frames:
        for number, camera in enumerate(frame["cams"].values()):
            image = folder / "sensor_blobs" / split / camera["data_path"]
            write_image(image, number, int(image.stem), quality=95)
    return file


def carla_matrix(x, y, z, yaw):
    cos, sin = geometry.direction(np.radians(yaw))
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, z], [0, 0, 0, 1]])


def carla_points(line, *more):
    places = shapely.get_coordinates(line.interpolate(np.linspace(0, line.length, int(line.length / 0.1) + 2)))
    return [((x, -y, 0.0), (0.0, 0.0, 0.0), *more) for x, y in places.tolist()]


def write_town(file):
    """Each street and each connector is a road. Every centre line is there twice, as in the maps before 0.0.4."""
    road_map, roads = town()[0].map, {}
    lanes = road_map.lanes
    for chain in trips.chains(lanes):
        first, line = chain[0], trips.centre_line(road_map, chain)
        in_junction = bool(lanes.is_connector[first])
        road, lane = 1000 + first if in_junction else int(lanes.block[first]), -1 - int(lanes.left[first] >= 0)
        centre = {"Points": carla_points(line, in_junction), "Type": "Center"}
        centre |= {"Left": (road, lane + 1 or 1), "Right": (road, lane - 1)}
        paint = (
            ["NONE"] * 2
            if in_junction
            else ["Broken" if each[first] >= 0 else "Solid" for each in (lanes.left, lanes.right)]
        )
        sides = [
            {"Points": carla_points(line.offset_curve(left)), "Type": kind}
            for left, kind in zip((1.8, -1.8), paint, strict=True)
        ]
        roads.setdefault(road, {})[lane] = [*sides, centre, centre]
    roads[next(iter(roads))]["Trigger_Volumes"] = [
        {
            "Points": [[x, -y, 0.0] for x, y in ring.exterior.coords],
            "Type": "TrafficLight" if kind == Control.LIGHT else "StopSign",
        }
        for ring, kind in zip(polygons_of(road_map.stop_lines), road_map.stop_lines.kind, strict=True)
        if kind in (Control.LIGHT, Control.STOP)
    ]
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(file, arr=np.array(list(roads.items()), dtype=object))


def carla_box(name, kind, pose, size, speed):
    place, yaw = [pose[0], -pose[1], size[2] / 2], -np.degrees(pose[2])
    box = {"id": str(name), "center": place, "rotation": [0.0, 0.0, yaw], "extent": (size / 2).tolist()}
    if kind in (Kind.VEHICLE, Kind.BICYCLE):
        inverse = np.linalg.inv(carla_matrix(*place, yaw)).tolist()
        return box | {
            "class": "vehicle",
            "base_type": "bicycle" if kind else "car",
            "speed": speed,
            "world2vehicle": inverse,
        }
    if kind == Kind.PEDESTRIAN:
        return box | {"class": "walker", "speed": 0.0}
    return box | {
        "class": "traffic_sign",
        "type_id": "static.prop." + ("constructioncone" if kind == Kind.CONE else "trafficwarning"),
    }


def clip_frames(trip, count):
    """There is one light for each lane that leads into a junction with lights."""
    log, owner, lanes = trip.log, trip.log.owner, town()[0].map.lanes
    sensors = {
        f"CAM_{name.upper()}": {"intrinsic": INTRINSICS.tolist(), "cam2ego": carla_matrix(x, y, 1.6, yaw).tolist()}
        for name, (x, y, yaw) in CARLA_RIG.items()
    }
    entries = dict(zip(lanes.predecessors[log.signal_lanes, 0].tolist(), range(len(log.signal_lanes)), strict=True))
    triggers = {signal: trips.centre_line(town()[0].map, [lane]).interpolate(-3.0) for lane, signal in entries.items()}
    for time in range(count):
        motion, speeds = trip.motion[time], geometry.norm(log.velocity[rows := trip.others(time, BOXES)]).tolist()
        ego = carla_box("ego", Kind.VEHICLE, geometry.advance(motion[:3], 1.4), np.array([4.89, 1.84, 1.49]), motion[3])
        boxes = [
            carla_box(owner[r], log.kind[owner[r]], log.pose[r], log.size[owner[r]].astype(float), v)
            for r, v in zip(rows, speeds, strict=True)
        ]
        boxes += [
            {"class": "traffic_light", "id": f"light {signal}", "trigger_volume_location": [point.x, -point.y, 0.0]}
            | {"state": {Light.RED: 0, Light.YELLOW: 1, Light.GREEN: 2}[log.lights[trip.frames[time], signal]]}
            for signal, point in triggers.items()
        ]
        yield {
            "theta": np.nan if time % 7 == 0 else np.pi / 2 - motion[2],
            "acceleration": [motion[5], -motion[6], 9.81],
            "command_near": (4, 1, 2, 5, -1)[time // 30 % 5],
            "sensors": sensors,
            "bounding_boxes": [ego | {"class": "ego_vehicle"}, *boxes],
        }


def write_clip(clip, frames):
    (clip / "anno").mkdir(parents=True)
    for time, frame in enumerate(frames):
        (clip / f"anno/{time:05}.json.gz").write_bytes(gzip.compress(json.dumps(frame).encode(), 1))
        for number, name in enumerate(CARLA_RIG):
            write_image(clip / f"camera/rgb_{name}/{time:05}.jpg", number, time, quality=20)


def assert_shows(scene, trip, time, steps, *, yellow_is_green=False, as_in_carla=False):
    """The scene is the trip at this time: the ego and every box at these steps, the lights and the route."""
    log, owner, origin = trip.log, trip.log.owner, trip.motion[time, :3]
    for step in steps:
        at, motion, rows = scene.present + step, trip.motion[time + step], trip.others(time + step, BOXES)
        expected = np.append(geometry.to_local(motion[:3], origin), motion[3:])
        np.testing.assert_allclose(scene.ego.state[at, :7], expected, atol=1e-3)
        assert scene.ego.valid[at]
        objects = scene.objects.during(slice(at, at + 1))
        found, pose = np.flatnonzero(objects.valid), geometry.to_local(log.pose[rows], origin)
        gaps = geometry.norm(objects.pose[found, :, :2] - pose[:, :2])
        assert step or (gaps.min(axis=0) < 1e-3)[geometry.norm(pose[:, :2]) < 99].all()
        rows, pose, kind = rows[gaps.argmin(axis=1)], pose[gaps.argmin(axis=1)], objects.kind[found]
        np.testing.assert_allclose(geometry.wrap(objects.pose[found, 0] - pose), 0, atol=1e-3)
        np.testing.assert_allclose(objects.size[found], log.size[owner[rows]], atol=1e-5)
        np.testing.assert_array_equal(kind.clip(max=Kind.CONE), log.kind[owner[rows]].clip(max=Kind.CONE))
        velocity = geometry.rotate(log.velocity[rows], -origin[2])
        assert np.quantile(geometry.norm(objects.velocity[found, 0] - velocity), 0.8) < (0.4 if as_in_carla else 1e-3)

    lanes, centres = scene.map.lanes, town()[0].map.lanes.centre
    starts = geometry.point_to_local(centres.segments[centres.offsets[log.signal_lanes], 0], origin)
    lights, written = scene.lights[:, scene.present], log.lights[trip.frames[time]]
    written = np.where(written == Light.YELLOW, Light.GREEN, written) if yellow_is_green else written
    for lane in np.flatnonzero(lights != Light.NONE):
        same_start = geometry.norm(starts - lanes.centre.segments[lanes.centre.offsets[lane], 0]) < (
            8 if as_in_carla else 0.01
        )
        assert lights[lane] in written[same_start]
    assert (lights != Light.NONE).sum() >= (geometry.norm(starts) < 90).sum()
    on_route = np.flatnonzero(scene.route.holds(lanes.block)[lanes.centre.owner.clip(max=len(lanes.block) - 1)])
    driven = scene.ego.pose[scene.present : scene.present + 50, None, :2]
    assert geometry.project_on_segments(driven, lanes.centre.segments[on_route])[1].min(axis=1).max() < 2.5**2
