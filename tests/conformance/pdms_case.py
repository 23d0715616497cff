"""Scores the inputs of one `golden/pdms` file with the library's scorer."""

import jax
import numpy as np

from common import geometry
from common.arrays import StaticInt
from common.data.crop import pad
from common.roadmap import Area, Lanes, RoadMap, Shapes, shapes_of
from common.scene import Body, Ego, Light, Route, Scene, Tracks
from common.score import pdms

BODY = Body(np.float32([5.176, 2.297, 1.777]), np.float32(1.461), np.float32(3.089))
ROADBLOCK, INTERSECTION, CAR_PARK, LANE, CONNECTOR = range(5)


def capacity(count, usual):
    """Sizes are rounded up, so that the cases share one compiled program."""
    return usual * max(1, -(-count // usual))


def origin(case):
    return np.float64(case["ego_state"][:3])


def local(case, poses):
    """World poses in the ego's frame, moved in float64."""
    return geometry.to_local(np.float64(poses), origin(case)).astype(np.float32)


def tracks(case, prefix="agent"):
    valid = case[f"{prefix}_valid"].T
    pose = local(case, case[f"{prefix}_pose"]).swapaxes(0, 1) * valid[..., None]
    velocity = geometry.rotate(np.float64(case[f"{prefix}_velocity"]), -origin(case)[2]).swapaxes(0, 1)
    fields = pose, velocity, valid, np.pad(case["agent_size"], ((0, 0), (0, 1))), case["agent_type"]
    return Tracks(*(pad(field, capacity(len(valid), 128)) for field in fields))


def _layer(case, kinds, usual):
    """The polygons of the types in `kinds`, which maps each to its kind in the scene; and which polygons they are."""
    types, offsets = case["polygon_type"], case["polygon_offsets"]
    vertices = geometry.point_to_local(np.float64(case["polygon_vertices"]), origin(case))
    chosen = np.flatnonzero(np.isin(types, list(kinds)))
    rings = [vertices[offsets[i] : offsets[i + 1]] for i in chosen]
    shapes = shapes_of([[np.concatenate([ring, ring[:1]])] for ring in rings], [kinds[types[i]] for i in chosen])
    count, segments = capacity(len(chosen), usual[0]), capacity(len(shapes.segments), usual[1])
    ends = pad(shapes.offsets, count + 1, len(shapes.segments))
    return Shapes(pad(shapes.segments, segments), ends, pad(shapes.kind, count)), chosen


def scene_of(case):
    """The files hold no lane graph. The route is block 0, and lanes that are not on it get block 1."""
    outline, chosen = _layer(case, {LANE: 0, CONNECTOR: 1}, (192, 2048))
    count, steps = len(outline.kind), len(case["agent_valid"])
    none, unlinked = jax.tree.map(lambda each: pad(each, len(each)), shapes_of([])), np.full(count, -1, np.int32)
    lanes = Lanes(
        centre=Shapes(none.segments, np.zeros(count + 1, np.int32), outline.kind),
        outline=outline,
        block=pad(np.where(case["polygon_on_route"][chosen], 0, 1), count, -1),
        speed_limit=np.zeros(count, np.float32),
        successors=unlinked[:, None],
        predecessors=unlinked[:, None],
        left=unlinked,
        right=unlinked,
        stop_line=unlinked,
    )
    blocks = _layer(case, {ROADBLOCK: 0}, (64, 512))[0]
    areas = _layer(case, {INTERSECTION: Area.INTERSECTION, CAR_PARK: Area.CAR_PARK}, (32, 2048))[0]
    state = np.float32([0, 0, 0, *case["ego_state"][3:]])
    return Scene(
        ego=Ego(np.tile(state, (steps, 1)), np.ones(steps, bool), BODY),
        objects=tracks(case),
        map=RoadMap(lanes, blocks, areas, none, none, none, none, none),
        lights=np.full((count, steps), Light.NONE, np.int8),
        route=Route(np.zeros(1, np.int32), np.int32(0)),
        present=StaticInt(0),
        complete=np.True_,
    )


def centreline(case):
    poses = local(case, case["centerline"])
    return np.pad(poses, ((0, capacity(len(poses), 384) - len(poses)), (0, 0)), mode="edge")


_reference_of = jax.jit(pdms.reference_of)


def score(case):
    """Per-proposal sub-scores and "score", under the files' own names."""
    scene = scene_of(case)
    reference = _reference_of(scene, centreline(case)[:, :2], local(case, case["reference_poses"]))
    return jax.device_get(pdms.score(scene, np.float32(case["proposals"]), reference))
