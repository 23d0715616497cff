"""From a draft to a `Course`: fixed shapes, in the frame of the ego's start."""

import jax
import numpy as np

from common import geometry
from common.arrays import Float
from common.data.courses.draft import ACTORS, RUN_OUT, Draft
from common.data.courses.hazards import EGO, Actor
from common.data.courses.streets import Streets, Way
from common.data.crop import MapCropper
from common.data.log import AXLE_TO_CENTRE_PER_LENGTH, Track, assemble
from common.data.window import cut_scene
from common.roadmap import Control
from common.scene import DT, Kind, Light, Scene, View
from common.score.course import Signals, Task
from common.sim.actors import FAR, Actors, Trigger
from common.sim.course import Course

_ROUTE_POINTS, _ACTOR_POINTS, _KNOTS, _SIGNALS = 208, 160, 6, 4
_EXTRA = 2  # steps of history, for the rates at its first


def scene_of(draft: Draft, streets: Streets, cropper: MapCropper, view: View) -> Scene:
    """The ego has kept its speed so far, and is alone."""
    way, past = draft.way, view.history + _EXTRA
    pose = way.at(draft.start + draft.speed * DT * np.arange(-past, 1))[:, :3]
    step = np.searchsorted(way.starts, draft.start - EGO[0] * AXLE_TO_CENTRE_PER_LENGTH) - 1
    velocity, valid = draft.speed * geometry.direction(pose[:, 2]), np.ones(len(pose), bool)
    ego = Track(0, Kind.VEHICLE, EGO, pose, velocity, valid, streets.lanes.block[way.lanes], np.full(len(pose), step))
    log = assemble([ego], streets.signal_lanes, np.pad(draft.lights, ((past, 0), (0, 0)), mode="edge"))
    return cut_scene(log, cropper, 0, past, view)


def _signals(draft: Draft, streets: Streets, way: Way, first: float) -> tuple[Signals, bool]:
    """Those after a place of a way, counted from there; and whether all fit."""
    lit = (streets.signal[way.lanes] >= 0) & (way.starts > first)
    place, light = np.full(_SIGNALS, FAR, np.float32), np.full((_SIGNALS, len(draft.lights)), Light.GREEN, np.int8)
    kept = np.flatnonzero(lit)[:_SIGNALS]
    place[: len(kept)], light[: len(kept)] = way.starts[kept] - first, draft.lights.T[streets.signal[way.lanes[kept]]]
    return Signals(place, light), bool(len(kept) == lit.sum())


def _actor(draft: Draft, streets: Streets, actor: Actor, origin: Float[np.ndarray, "3"]) -> tuple[tuple, bool]:
    """One row of `Actors`, and whether it is whole."""
    first = max(actor.first, float(actor.way.places[0]))
    script = np.array(actor.script or [(0.0, actor.speed)], np.float32)
    signals, fits = _signals(draft, streets, actor.way, first)
    rail = actor.way.rail(first, FAR, _ACTOR_POINTS, origin)
    numbers = (
        actor.size.astype(np.float32),
        np.int32(actor.kind),
        np.float32(actor.place - first),
        np.float32(actor.speed),
    )
    knots = np.pad(script, ((0, _KNOTS - len(script)), (0, 0)), mode="edge")
    return (rail, *numbers, knots, actor.waits, actor.yields, signals), fits


def course_of(draft: Draft, streets: Streets, scene: Scene) -> Course:
    way, start, script = draft.way, draft.start, draft.script
    origin = geometry.advance(way.pose(start), -float(scene.ego.body.axle_to_centre))
    nobody = Actor(way, start, 0.0, np.zeros(3))
    rows, fits = zip(*(_actor(draft, streets, each, origin) for each in (*draft.actors, nobody)), strict=True)
    chosen = np.minimum(np.arange(ACTORS), len(draft.actors))
    actors = Actors(*jax.tree.map(lambda *leaves: np.array(leaves)[chosen], *rows))

    signals, lights_fit = _signals(draft, streets, way, start)
    stop_sign = min(way.starts[streets.control[way.lanes] == Control.STOP] - start, default=FAR)
    limit = streets.limit[way.lanes[np.searchsorted(way.starts, start) - 1]]
    passing = np.array(script.passing, np.float32) - np.float32(start)
    task = Task(np.float32(draft.end - start), signals, np.array([stop_sign], np.float32), passing, np.float32(limit))
    rail, detour = (
        each.rail(start, draft.end + RUN_OUT, _ROUTE_POINTS, origin) for each in (way, script.detour or way)
    )
    trigger = Trigger(*np.array(script.trigger, np.float32) - np.array([start, 0, 0], np.float32))
    scene = scene._replace(complete=scene.complete & np.bool_(all(fits) and lights_fit))
    return Course(scene, task, rail, detour, actors, trigger)
