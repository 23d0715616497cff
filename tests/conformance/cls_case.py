"""The arrays of one `golden/cls` file as a `Scene`, driven and scored by the code that evaluation uses."""

import functools

import jax
import numpy as np

from common.arrays import StaticInt
from common.data.crop import pad
from common.roadmap import Area, Lanes, RoadMap, Shapes, shapes_of
from common.scene import Body, Command, Ego, Light, Route, Scene, Tracks
from common.score import nuplan
from common.sim import closed_loop
from common.sim.replay import Replay

NAMES = {
    "score": "score",
    "no_at_fault_collisions": "no_ego_at_fault_collisions",
    "drivable_area_compliance": "drivable_area_compliance",
    "driving_direction": "driving_direction_compliance",
    "making_progress": "ego_is_making_progress",
    "ego_progress": "ego_progress_along_expert_route",
    "time_to_collision": "time_to_collision_within_bound",
    "speed_limit_compliance": "speed_limit_compliance",
    "comfort": "ego_is_comfortable",
}
STEPS, HORIZON, LINKS = 150, 80, 4
# One shape holds every file, so that they share a compilation. A larger file gets a larger shape.
OBJECTS, LANES, BASELINES, OUTLINES, BLOCKS, AREAS = 56, 192, 5120, 1792, (160, 1664), (96, 2688)


def _lines(case, name, closed=True):
    lines = np.split(case[f"{name}_vertices"], case[f"{name}_offsets"][1:-1])
    return [[np.concatenate([line, line[:1]]) if closed else line] for line in lines if len(line)]


def _shapes(lines, kind, count, segments):
    shapes, count = shapes_of(lines, kind), max(count, len(lines))
    offsets = pad(shapes.offsets, count + 1, int(shapes.offsets[-1]))
    return Shapes(pad(shapes.segments, max(segments, len(shapes.segments))), offsets, pad(shapes.kind, count))


def _links(edges, lanes):
    targets = [edges[edges[:, 0] == lane, 1] for lane in range(lanes)]
    return np.stack([pad(row, max(LINKS, *map(len, targets)), -1) for row in targets])


def _road_map(case):
    connector, block, edges = case["lane_is_connector"], case["lane_block"], case["lane_edges"]
    count, blocks = max(LANES, len(block)), _lines(case, "block")
    none, nothing = np.full(count, -1, np.int32), _shapes([], [], 0, 0)
    lanes = Lanes(
        centre=_shapes(_lines(case, "baseline", closed=False), connector, count, BASELINES),
        outline=_shapes(_lines(case, "lane"), connector, count, OUTLINES),
        block=pad(block, count, -1),
        speed_limit=pad(np.nan_to_num(case["lane_speed_limit"]), count),
        successors=_links(edges, count),
        predecessors=_links(edges[:, ::-1], count),
        left=none,
        right=none,
        stop_line=none,
    )
    intersections, drivable = _lines(case, "intersection"), _lines(case, "drivable")
    kinds = [Area.INTERSECTION] * len(intersections) + [Area.DRIVABLE] * len(drivable)
    block_kinds = np.isin(np.arange(len(blocks)), block[connector])
    areas = _shapes(intersections + drivable, kinds, *AREAS)
    return RoadMap(lanes, _shapes(blocks, block_kinds, *BLOCKS), areas, *[nothing] * 5)


def scene_of(case):
    """In the file's own frame. All its T states are scored, so the expert's last frame is repeated as frame T + 1."""
    road_map, expert, count = _road_map(case), case["expert_states"], max(OBJECTS, len(case["agent_type"]))
    body = Body(np.float32([5.176, 2.297, 1.777]), np.float32(1.461), np.float32(3.089))
    series = (pad(case[f"agent_{name}"], STEPS + 1).swapaxes(0, 1) for name in ("pose", "velocity", "valid"))
    fields = *series, np.pad(case["agent_size"], ((0, 0), (0, 1))), case["agent_type"]
    return Scene(
        ego=Ego(pad(np.concatenate([expert, expert[-1:]]), STEPS + 1), np.arange(STEPS + 1) <= len(expert), body),
        objects=Tracks(*(pad(field, count) for field in fields)),
        map=road_map,
        lights=np.full((len(road_map.lanes.block), STEPS + 1), Light.NONE, np.int8),
        route=Route(np.full(1, -1, np.int32), np.int32(Command.UNKNOWN)),
        present=StaticInt(0),
        complete=np.True_,
    )


@functools.partial(jax.jit, static_argnames="reactive")
def drive(scene, poses, reactive):
    return closed_loop.drive(Replay(HORIZON), {"poses": poses}, scene, jax.random.key(0), reactive=reactive)


def script_of(case, row):
    return np.pad(case["plans"][row], ((0, STEPS + HORIZON - case["plans"].shape[1]), (0, 0)), mode="edge")


def run(case, reactive):
    """The episodes and scores of a file's non-reactive or reactive rollouts, stacked."""
    scene, results = jax.device_put(scene_of(case)), []
    for row in case["r_rollout"] if reactive else range(len(case["plans"])):
        episode = drive(scene, script_of(case, row), reactive)
        results.append((episode, nuplan.score(scene, episode)))
    return jax.tree.map(lambda *rows: np.stack(rows), *results)
