"""`Scene`, the one sample type, and `Observation`, the part of it that a planner may see.

Both are pytrees of fixed-shape arrays with validity masks: right-handed, metres and radians, at 10 Hz, in the frame of
the ego's rear axle at the present (x forward, y left).
"""

import dataclasses
import enum
from typing import NamedTuple

import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Bool, Float, Int, StaticInt, UInt8
from common.roadmap import RoadMap

DT = 0.1


class Kind(enum.IntEnum):
    """Object classes. Those from `CONE` on are static."""

    VEHICLE = 0
    PEDESTRIAN = 1
    BICYCLE = 2
    CONE = 3
    BARRIER = 4
    SIGN = 5
    GENERIC = 6


class Light(enum.IntEnum):
    GREEN = 0
    YELLOW = 1
    RED = 2
    UNKNOWN = 3
    NONE = 4


class Command(enum.IntEnum):
    LEFT = 0
    STRAIGHT = 1
    RIGHT = 2
    UNKNOWN = 3


class State(enum.IntEnum):
    """Columns of an ego state. Velocity and acceleration are the rear axle's, in the body frame."""

    X = 0
    Y = 1
    HEADING = 2
    VX = 3
    VY = 4
    AX = 5
    AY = 6
    STEER = 7
    STEER_RATE = 8
    YAW_RATE = 9
    YAW_ACC = 10


def speed_of(state: Float[Array, "*shape 11"]) -> Float[Array, "*shape"]:
    """Over the ground, so never negative."""
    return geometry.norm(state[..., State.VX : State.VY + 1])


class Body(NamedTuple):
    """The ego vehicle's dimensions."""

    size: Float[Array, "3"]  # length, width, height
    axle_to_centre: Float[Array, ""]
    wheelbase: Float[Array, ""]

    def box(self, rear_axle: Float[Array, "... 3"]) -> geometry.Box:
        return geometry.box(geometry.advance(rear_axle, self.axle_to_centre), self.size)


class Ego(NamedTuple):
    state: Float[Array, "time 11"]
    valid: Bool[Array, "time"]  # false past the ends of its log
    body: Body

    @property
    def pose(self) -> Float[Array, "time 3"]:
        return self.state[..., :3]


class Tracks(NamedTuple):
    """Every object but the ego. Poses are box centres; entries that are not valid are zero."""

    pose: Float[Array, "object time 3"]
    velocity: Float[Array, "object time 2"]  # in the scene's frame
    valid: Bool[Array, "object time"]
    size: Float[Array, "object 3"]  # length, width, height
    kind: Int[Array, "object"]

    @property
    def is_static(self) -> Bool[Array, "object"]:
        return self.kind >= Kind.CONE

    def during(self, steps: slice) -> "Tracks":
        """These steps alone. Nothing remains of an object that does not exist in them."""
        valid = self.valid[:, steps]
        seen = valid.any(axis=1)
        return Tracks(self.pose[:, steps], self.velocity[:, steps], valid, self.size * seen[:, None], self.kind * seen)


class Route(NamedTuple):
    blocks: Int[Array, "route"]  # roadblocks in driving order, then -1
    command: Int[Array, ""]

    def holds(self, block: Int[Array, "*shape"]) -> Bool[Array, "*shape"]:
        return (block >= 0) & (block[..., None] == self.blocks).any(axis=-1)


class Cameras(NamedTuple):
    """Past frames, oldest first. Camera axes are right, down, forward."""

    images: UInt8[Array, "frame camera height width 3"]
    intrinsics: Float[Array, "camera 3 3"]
    camera_to_ego: Float[Array, "camera 4 4"]


class Extent(NamedTuple):
    """The discs that a scene was cropped to."""

    centres: Float[Array, "disc 2"]
    radius: Float[Array, ""]


class Observation(NamedTuple):
    """The past up to the present, which is the last step. `common.sim.cameras.sense` reduces it to a camera's view."""

    ego: Ego
    objects: Tracks
    map: RoadMap
    lights: Int[Array, "lane"]
    route: Route
    cameras: Cameras | None = None
    clock: Int[Array, ""] | int = 0  # steps since the episode began

    def recentred(self) -> "Observation":
        """The same observation in the frame of the ego's last pose."""
        frame, objects = self.ego.pose[-1], self.objects
        state = jnp.concatenate([geometry.to_local(self.ego.pose, frame), self.ego.state[:, 3:]], axis=-1)
        return self._replace(
            ego=self.ego._replace(state=state),
            objects=objects._replace(
                pose=geometry.to_local(objects.pose, frame) * objects.valid[..., None],
                velocity=geometry.rotate(objects.velocity, -frame[2]),
            ),
            map=self.map.seen_from(frame),
        )


class Scene(NamedTuple):
    ego: Ego
    objects: Tracks
    map: RoadMap
    lights: Int[Array, "lane time"]
    route: Route
    present: StaticInt  # the index of the present on the time axes
    complete: Bool[Array, ""]  # false if something in reach did not fit the view's shapes
    cameras: Cameras | None = None
    extent: Extent | None = None  # None if nothing was cropped away

    def covers(self, points: Float[Array, "*shape 2"], margin: float) -> Bool[Array, "*shape"]:
        """Whether everything within `margin` metres of each point is in the scene."""
        if self.extent is None:
            return jnp.ones(points.shape[:-1], bool)
        return geometry.norm(points[..., None, :] - self.extent.centres).min(axis=-1) <= self.extent.radius - margin

    def observe(self) -> Observation:
        past = slice(0, self.present + 1)
        ego = self.ego._replace(state=self.ego.state[past], valid=self.ego.valid[past])
        return Observation(
            ego, self.objects.during(past), self.map, self.lights[:, self.present], self.route, self.cameras
        )


class Sight(NamedTuple):
    """The images that a planner takes. The fields are those of `common.sim.cameras.Rig`."""

    yaws: tuple[float, ...]
    height: int
    width: int
    frames: int
    frame_stride: int


@dataclasses.dataclass(frozen=True)
class View:
    """How to cut a `Scene` from a log.

    The crop holds what lies within `radius` of the ego, or of the next `reach` metres of its route, so it does not
    depend on the future. Map layers have a capacity of (shapes, segments), and are left out when that is zero. What
    does not fit is dropped, the furthest first, and the scene is marked incomplete. The loader treats the capacities
    as a first guess, and fits them to the data.
    """

    history: int = 20  # steps before the present
    future: int = 80
    min_future: int = 80  # a log may end after this many future steps
    radius: float = 100.0
    reach: float = 0.0
    objects: int = 64
    newcomers: bool = True  # also keep objects that enter the crop after the present
    links: int = 6
    route: int = 48
    lanes: tuple[int, int] = (0, 0)
    lane_outlines: int = 0  # segments
    blocks: tuple[int, int] = (0, 0)  # with no segments, blocks only name the route
    areas: tuple[int, int] = (0, 0)
    road_edges: tuple[int, int] = (0, 0)
    markings: tuple[int, int] = (0, 0)
    crossings: tuple[int, int] = (0, 0)
    stop_lines: tuple[int, int] = (0, 0)
    signs: tuple[int, int] = (0, 0)
    sight: Sight | None = None  # real images to load, from a source that has them
