"""PDMS: 64 proposals a scene, among 55 objects and 126 polygons on a bending street, with the reference given."""

import jax
import numpy as np

from common import geometry
from common.arrays import StaticInt
from common.data.crop import MapCropper, pad
from common.roadmap import Area, Block, Lanes, RoadMap, Shapes, shapes_of
from common.scene import DT, Body, Ego, Kind, Light, Route, Scene, State, Tracks
from common.score import pdms
from experiments.benchmarks.workload import Workload

PROPOSALS, OBJECTS = 64, 55
_LANE, _SPACING, _JUNCTIONS = 3.5, 40.0, 6
_SCENES = 4  # distinct ones, which a batch repeats


def _bent(along: np.ndarray, left: np.ndarray, radius: float) -> np.ndarray:
    """Street coordinates as poses, for a street that bends with this radius."""
    angle = along / radius
    return np.stack([(radius - left) * np.sin(angle), radius - (radius - left) * np.cos(angle), angle], axis=-1)


def _polygons(spans: list[tuple[float, ...]], kinds: list[int], radius: float) -> Shapes:
    """Each (first along, last along, right, left) as a ring of 14 vertices."""
    rings = []
    for x0, x1, y0, y1 in spans:
        along = np.linspace(x0, x1, 7)
        rings.append([_bent(np.r_[along, along[::-1], x0], np.r_[[y0] * 7, [y1] * 7, y0], radius)[:, :2]])
    return shapes_of(rings, kinds)


def _street(radius: float) -> RoadMap:
    """Two lanes each way, crossed by side streets. Of each junction's blocks, 0 and 6 run the ego's way."""
    blocks: list[tuple[tuple[float, ...], Block, int]] = []
    junctions: list[tuple[float, ...]] = []
    lanes = []
    right, middle, left = _LANE * np.array([-1.5, 0.5, 2.5])
    for start in _SPACING * np.arange(_JUNCTIONS) - 90.0:
        end = start + _SPACING
        entry, halves = end - 2 * _LANE, [(end - 2 * _LANE, end - _LANE), (end - _LANE, end)]
        ways = [(right, middle), (middle, left)]
        junctions.append((entry, end, right, left))
        blocks += [((start, entry, *way), Block.ROAD, 2) for way in ways]
        blocks += [((*half, *arm), Block.ROAD, 1) for half in halves for arm in [(-40.0, right), (left, 40.0)]]
        blocks += [((entry, end, *way), Block.CONNECTOR, 2) for way in ways]
        blocks += [((*half, right, left), Block.CONNECTOR, 1) for half in halves]
    for block, ((x0, x1, y0, y1), kind, count) in enumerate(blocks):
        sides = np.linspace(y0, y1, count + 1)
        lanes += [((x0, x1, sides[i], sides[i + 1]), kind, block) for i in range(count)]
    spans, kinds, owners = map(list, zip(*lanes, strict=True))
    outline, none, unlinked = _polygons(spans, kinds, radius), shapes_of([]), np.full(len(lanes), -1)
    links = unlinked[:, None], unlinked[:, None], unlinked, unlinked, unlinked  # the scorer follows no lane
    return RoadMap(
        Lanes(outline, outline, np.array(owners), np.zeros(len(lanes)), *links),
        _polygons([block[0] for block in blocks], [block[1] for block in blocks], radius),
        _polygons(junctions, [Area.INTERSECTION] * _JUNCTIONS, radius),
        *[none] * 5,
    )


def _objects(rng: np.random.Generator, radius: float, times: np.ndarray) -> Tracks:
    """Traffic in the four lanes, and parked cars beside them."""
    lane = rng.integers(-2, 4, OBJECTS)
    speed = rng.uniform(0, 10, OBJECTS) * np.select([(lane == -2) | (lane == 3), lane > 0], [0, -1], 1)
    along = rng.uniform(8, 90, OBJECTS) * rng.choice([-1, 1], OBJECTS)
    pose = _bent(along[:, None] + speed[:, None] * times, _LANE * lane[:, None], radius)
    velocity, size = speed[:, None, None] * geometry.direction(pose[..., 2]), np.tile([4.6, 1.9, 1.6], (OBJECTS, 1))
    fields = pose, velocity, np.ones(pose.shape[:2], bool), size, np.full(OBJECTS, Kind.VEHICLE)
    return Tracks(*(pad(field, pdms.VIEW.objects) for field in fields))


def _case(rng: np.random.Generator) -> tuple[Scene, pdms.Reference]:
    view, radius, speed = pdms.VIEW, rng.uniform(150, 400) * rng.choice([-1, 1]), rng.uniform(4, 10)
    times = DT * np.arange(-view.history, view.future + 1)
    state = np.zeros((len(times), len(State)), np.float32)
    state[:, :3], state[:, State.VX] = _bent(speed * times, 0 * times, radius), speed
    crop = MapCropper(_street(radius)).crop(view, np.zeros(3), np.array([[0.0, 0.0], [view.reach, 0.0]]))
    route = crop.new_block[(10 * np.arange(_JUNCTIONS)[:, None] + [0, 6]).ravel()]
    body = Body(np.float32([5.176, 2.297, 1.777]), np.float32(1.461), np.float32(3.089))
    scene = Scene(
        ego=Ego(state, np.ones(len(times), bool), body),
        objects=_objects(rng, radius, times),
        map=crop.map,
        lights=np.full((view.lanes[0], len(times)), Light.NONE, np.int8),
        route=Route(pad(route, view.route, -1), np.int32(0)),
        present=StaticInt(view.history),
        complete=np.bool_(crop.complete),
    )
    along = np.linspace(-10.0, 150.0, 256)
    return scene, pdms.Reference(np.float32(_bent(along, 0 * along, radius)[:, :2]), np.float32(4 * speed), np.True_)


def _proposals(rng: np.random.Generator, speed: np.ndarray) -> np.ndarray:
    """Arcs at constant acceleration."""
    shape, times = (len(speed), PROPOSALS, 1), 0.5 * np.arange(1, 9)
    advance = 0.5 * np.maximum(speed[:, None, None] + rng.uniform(-3, 2.5, shape) * times, 0.0)
    heading = rng.normal(0, 0.01, shape) * advance.cumsum(axis=-1)
    position = (advance[..., None] * geometry.direction(heading)).cumsum(axis=-2)
    return np.concatenate([position, heading[..., None]], axis=-1).astype(np.float32)


def workload(batch: int) -> Workload:
    cases = [_case(np.random.default_rng(seed)) for seed in range(_SCENES)]

    def arguments(call: int) -> tuple:
        chosen = [cases[(call + i) % _SCENES] for i in range(batch)]
        scenes, references = jax.tree.map(lambda *leaves: np.stack(leaves), *chosen)
        proposals = _proposals(np.random.default_rng(call), scenes.ego.state[:, 0, State.VX])
        return jax.device_put((scenes, proposals, references))

    return Workload(jax.jit(jax.vmap(pdms.score)), arguments, batch * PROPOSALS)
