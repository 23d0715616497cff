"""Cutting one `Scene` from a stored log and its map."""

import numpy as np

from common import geometry
from common.arrays import Bool, Float, Int, StaticInt
from common.data.crop import MapCropper, as_complex, as_points, pad
from common.data.log import Log
from common.scene import DT, Body, Command, Ego, Extent, Light, Route, Scene, State, Tracks, View
from common.sim import command

_ANCHOR_SPACING = 25.0  # metres of route between the centres of a crop
_BLOCKS_BEHIND = 2


def cut_scene(log: Log, cropper: MapCropper, ego: int, frame: int, view: View) -> Scene:
    """The scene of track `ego` whose present is `frame`. The origin is removed in float64."""
    frames = np.arange(frame - view.history, frame + view.future + 1)
    row = log.offsets[ego] + frame - log.first[ego]
    origin = geometry.advance(log.pose[row], -float(log.axle_to_centre[ego]))

    route, step = log.route_blocks[log.route_offsets[ego] : log.route_offsets[ego + 1]], int(log.route_step[row])
    ahead, turn = _follow_route(cropper, route[step : step + view.route], origin, view.reach)
    turn = Command(log.commands[frame]) if len(log.commands) else turn
    anchors = np.concatenate([origin[None, :2], ahead])
    crop = cropper.crop(view, origin, anchors)
    blocks = crop.new_block[route[max(step - _BLOCKS_BEHIND, 0) :]]
    blocks = blocks[blocks >= 0]

    objects = _nearby_objects(log, ego, frame, anchors, view)
    return Scene(
        ego=_ego(log, ego, frames, origin),
        objects=_tracks(log, objects[: view.objects], frames, origin, view.objects),
        map=crop.map,
        lights=_lights(log, crop.lanes, frames, view.lanes[0]),
        route=Route(pad(blocks[: view.route], view.route, -1), np.int32(turn)),
        present=StaticInt(view.history),
        complete=np.bool_(crop.complete and len(objects) <= view.objects and len(blocks) <= view.route),
        extent=Extent(geometry.point_to_local(anchors, origin).astype(np.float32), np.float32(view.radius)),
    )


def _follow_route(
    cropper: MapCropper, blocks: Int[np.ndarray, "block"], origin: Float[np.ndarray, "3"], reach: float
) -> tuple[Float[np.ndarray, "point 2"], Command]:
    """Points along the next `reach` metres of the route, and the command that it implies."""
    spaced = np.linspace(0.0, reach, int(np.ceil(reach / _ANCHOR_SPACING)) + 1)[1:]
    if not len(blocks):
        return np.tile(origin[:2], (len(spaced), 1)), Command.UNKNOWN
    line = as_points(cropper.route_line(blocks))
    own = np.arange(len(line)) < len(cropper.route_line(blocks[:1]))
    turn, points = command.look_ahead(line, own, origin[:2], spaced)
    return points, Command(int(turn))


def _rows(
    log: Log, tracks: Int[np.ndarray, "track"], frames: Int[np.ndarray, "time"]
) -> tuple[Int[np.ndarray, "track time"], Bool[np.ndarray, "track time"]]:
    """The nearest stored row of each track at each frame, and whether the track exists then."""
    starts, ends = log.offsets[tracks, None], log.offsets[tracks + 1, None]
    wanted = starts + frames - log.first[tracks, None]
    rows = np.minimum(np.maximum(wanted, starts), ends - 1)
    return rows, (rows == wanted) & log.valid[rows]


def _nearby_objects(
    log: Log, ego: int, frame: int, anchors: Float[np.ndarray, "anchor 2"], view: View
) -> Int[np.ndarray, "object"]:
    """Tracks in the crop at the present, nearest first; then, if the view wants them, those that enter it later."""
    frames = np.arange(frame, frame + (view.future if view.newcomers else 0) + 1)
    alive = (log.first <= frames[-1]) & (log.first + np.diff(log.offsets) > frame)
    alive[ego] = False
    tracks = np.flatnonzero(alive)
    rows, valid = _rows(log, tracks, frames)
    gaps = np.abs(as_complex(log.pose[rows, :2]) - as_complex(anchors)[:, None, None]).min(axis=0)
    gaps = np.where(valid, gaps, np.inf)
    here, nearest = gaps[:, 0] <= view.radius, gaps.min(axis=1)
    order = np.argsort(np.where(here, gaps[:, 0], view.radius + 1 + nearest), kind="stable")
    return tracks[order[nearest[order] <= view.radius]]


def _local(log: Log, rows: np.ndarray, origin: Float[np.ndarray, "3"]) -> tuple[np.ndarray, np.ndarray]:
    """Poses and velocities of stored rows, seen from `origin`."""
    pose, turn = log.pose.take(rows, axis=0), np.exp(-1j * origin[2])
    pose[..., :2] = as_points((as_complex(pose[..., :2]) - complex(origin[0], origin[1])) * turn)
    pose[..., 2] = geometry.wrap(pose[..., 2] - origin[2])
    return pose, as_points(as_complex(log.velocity.take(rows, axis=0)) * turn)


def _tracks(
    log: Log, tracks: Int[np.ndarray, "track"], frames: Int[np.ndarray, "time"], origin: np.ndarray, capacity: int
) -> Tracks:
    rows, valid = _rows(log, tracks, frames)
    pose, velocity = _local(log, rows, origin)
    pose[~valid], velocity[~valid] = 0.0, 0.0
    return Tracks(*(pad(field, capacity) for field in (pose, velocity, valid, log.size[tracks], log.kind[tracks])))


def _ego(log: Log, ego: int, frames: Int[np.ndarray, "time"], origin: Float[np.ndarray, "3"]) -> Ego:
    """Rates are backward differences, so that no state depends on a later frame."""
    rows, valid = (each[0] for each in _rows(log, np.array([ego]), np.arange(frames[0] - 2, frames[-1] + 1)))
    centre, velocity = _local(log, rows, origin)
    offset, wheelbase = float(log.axle_to_centre[ego]), float(log.wheelbase[ego])
    follows = np.concatenate([[False], valid[1:] & valid[:-1]])

    def rate(change: np.ndarray) -> np.ndarray:
        return np.concatenate([[0.0], change / DT]) * follows

    state = np.zeros((len(rows), len(State)))
    state[:, :3] = geometry.advance(centre, -offset)
    yaw_rate = rate(geometry.wrap(np.diff(centre[:, 2])))
    forward, sideways = geometry.rotate(velocity, -centre[:, 2]).T
    steer = np.arctan(wheelbase * yaw_rate * forward / np.maximum(forward**2, 0.25)).clip(-np.pi / 3, np.pi / 3)
    state[:, State.VX], state[:, State.VY] = forward, sideways - offset * yaw_rate
    state[:, State.AX], state[:, State.AY] = rate(np.diff(forward)), forward * yaw_rate
    state[:, State.STEER], state[:, State.STEER_RATE] = steer, rate(np.diff(steer))
    state[:, State.YAW_RATE], state[:, State.YAW_ACC] = yaw_rate, rate(np.diff(yaw_rate))
    if len(log.dynamics):  # nuPlan records no steering, and its simulators start with the wheels straight
        state[:, State.VX : State.AY + 1], state[:, [State.STEER, State.STEER_RATE]] = log.dynamics[rows], 0.0
    body = Body(log.size[ego].astype(np.float32), np.float32(offset), np.float32(wheelbase))
    return Ego((state * valid[:, None])[2:].astype(np.float32), valid[2:], body)


def _lights(
    log: Log, lanes: Int[np.ndarray, "kept"], frames: Int[np.ndarray, "time"], capacity: int
) -> Int[np.ndarray, "lane time"]:
    """Past the ends of the log, lights hold their nearest state."""
    lights = np.full((capacity, len(frames)), Light.NONE, np.int8)
    if len(log.signal_lanes) and len(lanes):
        slots = np.searchsorted(lanes, log.signal_lanes).clip(max=len(lanes) - 1)
        signals = np.flatnonzero(lanes[slots] == log.signal_lanes)
        lights[slots[signals]] = log.lights.take(frames, axis=0, mode="clip")[:, signals].T
    return lights
