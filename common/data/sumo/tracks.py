"""From SUMO's traces to a `Log`, and the rows of it at which a vehicle is fit to be the ego."""

from collections.abc import Sequence

import numpy as np

from common import geometry
from common.arrays import Bool, Float, Int
from common.data import faults
from common.data.log import AXLE_TO_CENTRE_PER_LENGTH, Log, Track, assemble
from common.data.routes import LaneFinder
from common.data.sumo import hazards, motion
from common.data.sumo.demand import WARM_UP, Driver, Plan, Trace
from common.data.sumo.roads import Town
from common.scene import DT, Kind

_START = round(WARM_UP / DT)
_SHORTEST = 10  # frames
_NEAR = 25.0  # metres around a collision or a removed vehicle in which nobody is the ego
_RUN_OUT = 2  # blocks at the end of a route, where the map ends, in which a vehicle is not the ego
_LEG_FRAMES, _LEG_BLOCKS = 20, 8  # a time in which no loop can be driven, and more blocks than it takes
_SHARPEST, _HARDEST = 0.25, 4.0  # curvature that a car can steer (1/m); braking that needs a reason (m/s^2)


def has_traffic(traces: dict[str, Trace]) -> bool:
    """Whether any driver is left to record after the warm-up."""
    drivers = (trace for name, trace in traces.items() if name.startswith("v") and len(trace.pose) >= _SHORTEST)
    return any(trace.first + len(trace.pose) > _START for trace in drivers)


def record(
    rng: np.random.Generator, town: Town, plan: Plan, traces: dict[str, Trace]
) -> tuple[Log, Bool[np.ndarray, "row"]]:
    frames = _START + round(plan.seconds / DT)
    traces = {name: trace for name, trace in traces.items() if len(trace.pose) >= _SHORTEST}
    finder = LaneFinder(town.map)
    drivers = [(driver, traces[name]) for i, driver in enumerate(plan.drivers) if (name := f"v{i}") in traces]
    tracks = [_drive(rng, town, finder, driver, trace) for driver, trace in drivers]
    tracks += hazards.obstacles(rng, town, plan.blockages, frames)
    fit = [np.zeros(len(track.valid), bool) for track in tracks]
    walkers = [motion.pedestrian(t.first, t.pose[:, :2]) for name, t in traces.items() if name.startswith("p")]
    for number, (driver, _) in enumerate(drivers):
        fit[number], startlers = _explain_halts(rng, town, driver, tracks[number], tracks)
        walkers += startlers
    tracks += walkers
    fit += [np.zeros(len(track.valid), bool) for track in walkers]

    kept = [(track, own, _logged(track, frames)) for track, own in zip(tracks, fit, strict=True)]
    kept = [(track, own, rows) for track, own, rows in kept if len(track.valid[rows])]
    cycles = [cycle.take(np.arange(_START, frames), mode="wrap") for cycle in town.signals.values()]
    lights = np.array(cycles, int).reshape(len(cycles), frames - _START).T
    log = assemble([_trim(track, rows) for track, _, rows in kept], np.array(list(town.signals), int), lights)
    return log, np.concatenate([own[rows] for _, own, rows in kept]) & _sound(log, town)


def _drive(rng: np.random.Generator, town: Town, finder: LaneFinder, driver: Driver, trace: Trace) -> Track:
    track = motion.vehicle(rng, trace.first, trace.pose, driver.kind, driver.size)
    if driver.kind != Kind.VEHICLE:
        return track
    route, axle = town.blocks(driver.route), geometry.advance(track.pose, -driver.size[0] * AXLE_TO_CENTRE_PER_LENGTH)
    loops = len({town.edges[name].end for name in driver.route}) < len(driver.route)
    steps = _steps_by_leg(finder, route, axle[:, :2]) if loops else finder.steps(route, axle[:, :2])
    return track._replace(route=route, route_step=steps)


def _steps_by_leg(
    finder: LaneFinder, route: Int[np.ndarray, "block"], points: Float[np.ndarray, "time 2"]
) -> Int[np.ndarray, "time"]:
    """`finder.steps` for a route with loops, on which a short block that is jumped would be found a lap later."""
    steps, done = np.zeros(len(points), np.int32), 0
    for start in range(0, len(points), _LEG_FRAMES):
        leg = slice(start, start + _LEG_FRAMES)
        steps[leg] = done + finder.steps(route[done : done + _LEG_BLOCKS], points[leg])
        done = int(steps[leg][-1])
    return steps


def _explain_halts(
    rng: np.random.Generator, town: Town, driver: Driver, track: Track, others: Sequence[Track]
) -> tuple[Bool[np.ndarray, "time"], list[Track]]:
    """The frames at which a driver acts for a reason that can be seen, and the pedestrians who make it halt."""
    speed = geometry.norm(track.velocity)
    fit = ~(driver.is_menace & (np.gradient(speed, DT) < -_HARDEST))
    pedestrians = []
    for place in (halt.place for halt in driver.halts if halt.seconds):
        edge = town.edges[place.edge]
        if (frames := hazards.halt_frames(track, edge, place)) is None:
            continue
        if not driver.is_menace and (pedestrian := hazards.step_out(rng, edge, place, frames, others)):
            pedestrians.append(pedestrian)
        else:
            fit[frames[0] - track.first : frames[2] - track.first + 1] = False
    return fit, pedestrians


def _logged(track: Track, frames: int) -> slice:
    """The rows of a track between the end of the warm-up and the end of the log."""
    return slice(max(_START - track.first, 0), max(frames - track.first, 0))


def _trim(track: Track, rows: slice) -> Track:
    return track._replace(
        first=max(track.first - _START, 0),
        pose=track.pose[rows],
        velocity=track.velocity[rows],
        valid=track.valid[rows],
        route_step=None if track.route_step is None else track.route_step[rows],
    )


def _sound(log: Log, town: Town) -> Bool[np.ndarray, "row"]:
    """The rows at which a vehicle drives physically, on the road, and away from SUMO's mishaps and the map's end."""
    blocks_left = np.diff(log.route_offsets)[log.owner] - log.route_step
    rows = np.flatnonzero(blocks_left > _RUN_OUT)
    last = np.isin(rows, log.offsets[1:] - 1)
    removed = last & (log.frame[rows] < len(log.lights) - 1)
    near, _ = faults.pairs_within(log, rows, rows[removed | (crashed := faults.touching(log, rows))], _NEAR)
    turn = np.abs(geometry.wrap(log.pose[rows + ~last, 2] - log.pose[rows, 2]))
    steerable = turn <= _SHARPEST * DT * np.maximum(geometry.norm(log.velocity[rows]), 0.5)
    sound = np.zeros(len(log.valid), bool)
    sound[rows] = steerable & ~crashed & ~removed & ~faults.off_road(log, rows, town.map)
    sound[rows[near]] = False
    return sound
