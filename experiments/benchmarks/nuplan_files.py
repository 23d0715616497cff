"""Built-in maps and traffic, written in nuPlan's formats."""

import contextlib
import json
import pathlib
import sqlite3
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyogrio
import pyproj
import shapely

from common.arrays import Int
from common.data.mapping import polygons_of
from common.roadmap import Area, Control, RoadMap, Shapes
from common.scene import Light
from experiments.benchmarks.trips import Trip, centre_line, chains

CITY, ORIGIN, START = "us-pa-pittsburgh-hazelwood", np.array([588_000.0, 4_475_000.0]), 1_630_000_000_000_000
CATEGORIES = "vehicle", "pedestrian", "bicycle", "traffic_cone", "barrier", "czone_sign", "generic_object"
LANE_IDS, _BLOCK_IDS, _COPY_IDS = 1_000, 5_000, 10_000  # what is added to an index to make an id
_PROJECTION, _COPY_METRES, _SPACING = "EPSG:32617", 2_000.0, 0.25


def block_ids(road_map: RoadMap) -> Int[np.ndarray, "block"]:
    """nuPlan's roadblocks are whole streets, so several of ours share an id."""
    ids, block = np.zeros(len(road_map.blocks.kind), int), road_map.lanes.block
    for chain in chains(road_map.lanes):
        ids[block[chain]] = _BLOCK_IDS + block[chain[0]]
    return ids


def write_maps(folder: pathlib.Path, road_map: RoadMap, copies: int = 1) -> None:
    """`copies` of the town lie side by side."""
    file = folder / CITY / "9.17.1937" / "map.gpkg"
    file.parent.mkdir(parents=True)
    (folder / "nuplan-maps-v1.0.json").write_text(json.dumps({CITY: {"version": file.parent.name}}))
    meta = [np.array([text], object) for text in ("projectedCoordSystem", _PROJECTION)]
    pyogrio.raw.write(file, None, meta, ["key", "value"], layer="meta")
    unproject = pyproj.Transformer.from_crs(_PROJECTION, "EPSG:4326", always_xy=True).transform
    for name, rows in _layers(road_map).items():
        columns = (
            {key: np.array([row[key] for row in rows]) for key in rows[0]} if rows else {"shape": np.zeros(0, object)}
        )
        shapes = columns.pop("shape")
        moved = [shapely.transform(shapes, (ORIGIN + copy * _COPY_METRES).__add__) for copy in range(copies)]
        shifts = np.repeat(np.arange(copies) * _COPY_IDS, len(shapes))
        values = [np.tile(each, copies) for each in columns.values()]
        values = [
            v + shifts if key.endswith("fid") and "type" not in key else v
            for key, v in zip(columns, values, strict=True)
        ]
        wkb = shapely.to_wkb(shapely.transform(np.concatenate(moved), unproject, interleaved=False))
        pyogrio.raw.write(file, wkb, values, list(columns), layer=name, geometry_type="Unknown", crs="EPSG:4326")


def _layers(road_map: RoadMap) -> dict[str, list[dict[str, Any]]]:
    lanes, blocks, runs = road_map.lanes, block_ids(road_map), chains(road_map.lanes)
    lane_id = {lane: LANE_IDS + chain[0] for chain in runs for lane in chain}
    outlines, surfaces = polygons_of(lanes.outline), polygons_of(road_map.blocks)
    names = (
        "lanes_polygons",
        "lane_connectors",
        "gen_lane_connectors_scaled_width_polygons",
        "baseline_paths",
        "boundaries",
    )
    roads, turns, turn_outlines, paths, boundaries = layers = [list[dict[str, Any]]() for _ in names]
    groups, joints = {}, {}
    for chain in runs:
        first, line = chain[0], centre_line(road_map, chain).segmentize(_SPACING)
        fid, group = lane_id[first], blocks[lanes.block[first]]
        outline = shapely.union_all(shapely.buffer(outlines[chain], 1e-3, join_style="mitre"))
        sides = {"left_boundary_fid": 2 * fid, "right_boundary_fid": 2 * fid + 1}
        boundaries += [{"fid": 2 * fid + i, "shape": line.offset_curve(left)} for i, left in enumerate((1.7, -1.7))]
        own = {"fid": fid, "speed_limit_mps": float(lanes.speed_limit[first])}
        surface = {"fid": group, "shape": shapely.union_all(surfaces[blocks == group])}
        if lanes.is_connector[first]:
            before, after, stop = lanes.predecessors[first, 0], lanes.successors[first, 0], lanes.stop_line[first]
            lit = stop >= 0 and road_map.stop_lines.kind[stop] == Control.LIGHT
            own |= {"exit_lane_fid": lane_id[before], "entry_lane_fid": lane_id[after], "shape": line}
            turns.append(
                own | {"lane_group_connector_fid": group, "traffic_light_stop_line_fids": str(stop + 1) * int(lit)}
            )
            turn_outlines.append({"lane_connector_fid": fid, "shape": outline, **sides})
            paths.append({"lane_fid": np.nan, "lane_connector_fid": fid, "shape": line})
            ends = blocks[lanes.block[[before, after]]]
            joints[group] = surface | {"from_lane_group_fid": ends[0], "to_lane_group_fid": ends[1]}
        else:
            place = {"lane_fid": fid, "lane_group_fid": group, "lane_index": int(lanes.left[first] >= 0)}
            roads.append(own | place | sides | {"shape": outline})
            paths.append({"lane_fid": fid, "lane_connector_fid": np.nan, "shape": line})
            groups[group] = surface

    def plain(shapes: Shapes, kind: int | None = None) -> list[dict[str, Any]]:
        return [
            {"shape": shape} for shape, own in zip(polygons_of(shapes), shapes.kind, strict=True) if kind in (None, own)
        ]

    stops = zip(plain(road_map.stop_lines), road_map.stop_lines.kind, strict=True)
    return dict(zip(names, layers, strict=True)) | {
        "lane_groups_polygons": list(groups.values()),
        "lane_group_connectors": list(joints.values()),
        "road_segments": list(groups.values()),
        "intersections": plain(road_map.areas, Area.INTERSECTION),
        "carpark_areas": plain(road_map.areas, Area.CAR_PARK),
        "generic_drivable_areas": [],
        "walkways": [],
        "crosswalks": plain(road_map.crossings),
        "stop_polygons": [row | {"stop_polygon_type_fid": kind} for row, kind in stops],
    }


def token(name: str, number: int) -> bytes:
    return zlib.crc32(name.encode()).to_bytes(4) + int(number).to_bytes(4)


def write_log(
    file: pathlib.Path, trip: Trip, blocks: np.ndarray, scenes: int, tags: Mapping[int, Sequence[str]], boxes: int = 60
) -> None:
    """Sweep 2n is the trip's time n, and its token is `token(file.stem, 2n)`. `tags` has scenario types by sweep."""
    log, owner, name, sweeps = trip.log, trip.log.owner, file.stem, 2 * len(trip.frames) - 1
    one, starts = token(name, 0), np.linspace(0, sweeps, scenes, endpoint=False).astype(int)
    tables: dict[str, list[dict[str, Any]]] = {
        "log": [{"vehicle_name": "veh-1", "logfile": name, "location": CITY, "map_version": CITY}],
        "lidar": [{"log_token": one, "channel": "MergedPointCloud"}],
        "category": [{"name": each} for each in CATEGORIES],
        "track": [{"category_token": token(name, kind)} for kind in log.kind],
        "scenario_tag": [{"lidar_pc_token": token(name, at), "type": each} for at in tags for each in tags[at]],
        "scene": [
            {
                "name": f"scene-{number + 1:04}",
                "goal_ego_pose_token": token(name, sweeps - 1),
                "roadblock_ids": " ".join(route),
            }
            for number, start in enumerate(starts)
            for route in [dict.fromkeys(map(str, blocks[trip.route(start // 2)]))]
        ],
    }
    for sweep in range(sweeps):
        (time, odd), own, clock = divmod(sweep, 2), token(name, sweep), {"timestamp": START + 50_000 * sweep}
        x, y, heading, *rates = trip.motion[time : time + odd + 1].mean(axis=0) + np.pad(ORIGIN, (0, 5))
        values = x, y, np.cos(heading / 2), 0.0, 0.0, np.sin(heading / 2), *rates
        pose = dict(zip("x y qw qx qy qz vx vy acceleration_x acceleration_y".split(), values, strict=True))  # noqa: SIM905
        links = {"ego_pose_token": own, "lidar_token": one, "scene_token": token(name, np.sum(starts <= sweep) - 1)}
        links |= {"prev_token": token(name, max(sweep - 1, 0)), "next_token": token(name, sweep + 1)}
        tables.setdefault("ego_pose", []).append(clock | pose)
        tables.setdefault("lidar_pc", []).append(clock | links | {"filename": f"{own.hex()}.pcd"})
        rows = trip.others(time, boxes)
        centres = log.pose[rows, :2] + ORIGIN + 0.05 * odd * log.velocity[rows]
        table = np.column_stack([centres, 0 * rows, log.pose[rows, 2], log.velocity[rows], log.size[owner[rows]]])
        tables.setdefault("lidar_box", []).extend(
            dict(zip(("x", "y", "z", "yaw", "vx", "vy", "length", "width", "height"), box, strict=True))
            | {"lidar_pc_token": own, "track_token": token(name, track)}
            for box, track in zip(table.tolist(), owner[rows], strict=True)
        )
        tables.setdefault("traffic_light_status", []).extend(
            {"lidar_pc_token": own, "lane_connector_id": LANE_IDS + lane, "status": Light(light).name.lower()}
            for lane, light in zip(log.signal_lanes.tolist(), log.lights[trip.frames[time]].tolist(), strict=True)
        )
    _write_tables(file, tables)


def _write_tables(file: pathlib.Path, tables: Mapping[str, Sequence[dict[str, Any]]]) -> None:
    """Row n of every table gets `token(file.stem, n)`."""
    columns = {
        "scenario_tag": ["lidar_pc_token", "type"],
        "traffic_light_status": ["lidar_pc_token", "lane_connector_id", "status"],
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(file)) as connection, connection:
        for table, rows in tables.items():
            names = list(rows[0]) if rows else columns[table]
            connection.execute(f"CREATE TABLE {table} (token BLOB PRIMARY KEY, {', '.join(names)})")
            values = ((token(file.stem, number), *row.values()) for number, row in enumerate(rows))
            connection.executemany(f"INSERT INTO {table} VALUES (?{', ?' * len(names)})", values)
        for table in "lidar_box", "scenario_tag":
            connection.execute(f"CREATE INDEX ix_{table}_lidar_pc_token ON {table} (lidar_pc_token)")
