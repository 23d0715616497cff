"""Small hand-made maps, logs and scenes."""

import numpy as np

from common.data.crop import MapCropper
from common.data.log import Log
from common.data.window import cut_scene
from common.roadmap import Lanes, RoadMap, shapes_of
from common.scene import DT, Kind, View

LANE_WIDTH, BLOCK_LENGTH, BLOCKS, START, SPEED_LIMIT = 3.5, 25.0, 14, -100.0, 12.0
CAR = (5.176, 2.297, 1.777)
VIEW = View(
    radius=400.0, objects=8, lanes=(32, 160), lane_outlines=160, blocks=(16, 64), road_edges=(4, 16), crossings=(2, 8)
)


def rectangle(x0, x1, y0, y1):
    """A clockwise ring."""
    return np.array([[x0, y0], [x0, y1], [x1, y1], [x1, y0], [x0, y0]], float)


def straight_road():
    """Two eastbound lanes, centred on y = 0 and y = 3.5, from x = -100 to 250. Lane 2b + i is lane i of block b."""
    xs, half = START + BLOCK_LENGTH * np.arange(BLOCKS), LANE_WIDTH / 2
    places = [(x, y) for x in xs for y in (0.0, LANE_WIDTH)]
    index = np.arange(len(places))
    lanes = Lanes(
        centre=shapes_of([[np.linspace([x, y], [x + BLOCK_LENGTH, y], 5)] for x, y in places]),
        outline=shapes_of([[rectangle(x, x + BLOCK_LENGTH, y - half, y + half)] for x, y in places]),
        block=index // 2,
        speed_limit=np.full(len(index), SPEED_LIMIT),
        successors=np.where(index + 2 < len(index), index + 2, -1)[:, None],
        predecessors=np.maximum(index - 2, -1)[:, None],
        left=np.where(index % 2 == 0, index + 1, -1),
        right=np.where(index % 2 == 1, index - 1, -1),
        stop_line=np.full(len(index), -1),
    )
    none = shapes_of([])
    return RoadMap(
        lanes=lanes,
        blocks=shapes_of([[rectangle(x, x + BLOCK_LENGTH, -half, 3 * half)] for x in xs]),
        areas=none,
        road_edges=shapes_of([[rectangle(START, START + BLOCKS * BLOCK_LENGTH, -half, 3 * half)]]),
        markings=none,
        crossings=shapes_of([[rectangle(20.0, 24.0, -half, 3 * half)]]),
        stop_lines=none,
        signs=none,
    )


def mover(x, y=0.0, speed=0.0, heading=0.0, kind=Kind.VEHICLE, size=CAR):
    """An object at constant velocity whose centre is at (x, y) at the present."""
    return {"pose": np.array([x, y, heading]), "speed": speed, "kind": kind, "size": size}


def log_of(movers, frames=101, present=20):
    """A log on `straight_road` in which every track's route is the whole road."""
    count, times = len(movers), (np.arange(frames) - present) * DT
    velocity = np.array([[m["speed"] * np.cos(m["pose"][2]), m["speed"] * np.sin(m["pose"][2]), 0.0] for m in movers])
    pose = (np.array([m["pose"] for m in movers])[:, None] + velocity[:, None] * times[:, None]).reshape(-1, 3)
    return Log(
        first=np.zeros(count, int),
        offsets=np.arange(count + 1) * frames,
        kind=np.array([m["kind"] for m in movers]),
        size=np.array([m["size"] for m in movers]),
        axle_to_centre=np.full(count, 1.461),
        wheelbase=np.full(count, 3.089),
        pose=pose,
        velocity=np.repeat(velocity[:, :2], frames, axis=0),
        valid=np.ones(count * frames, bool),
        route_step=((pose[:, 0] - START) // BLOCK_LENGTH).astype(int).clip(0, BLOCKS - 1),
        route_offsets=np.arange(count + 1) * BLOCKS,
        route_blocks=np.tile(np.arange(BLOCKS), count),
        signal_lanes=np.zeros(0, int),
        lights=np.zeros((frames, 0), np.int8),
    )


def scene_of(*others, speed=10.0, view=VIEW):
    """The ego's rear axle is at the origin of `straight_road`, so the scene's frame is the map's."""
    log = log_of([mover(1.461, speed=speed), *others], view.history + view.future + 1, view.history)
    return cut_scene(log, MapCropper(straight_road()), 0, view.history, view)
