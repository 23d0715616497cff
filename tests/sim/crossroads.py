"""`builders.straight_road` with a signalled junction from x = 50 to 75, for closed-loop tests that share one shape."""

import dataclasses

import numpy as np

from common.data.crop import MapCropper
from common.data.window import cut_scene
from common.roadmap import Area, Block, Control, shapes_of
from common.scene import Light
from tests import builders

STEPS, STOP_LINE = 150, 49.0
VIEW = dataclasses.replace(builders.VIEW, future=STEPS, areas=(2, 8), stop_lines=(2, 8))
_JUNCTION = 6
_SIGNALS = np.array([2 * _JUNCTION, 2 * _JUNCTION + 1])


def _road():
    road, sides = builders.straight_road(), (-builders.LANE_WIDTH / 2, 1.5 * builders.LANE_WIDTH)
    inside = road.lanes.block == _JUNCTION
    centre = road.lanes.centre._replace(kind=np.where(inside, Block.CONNECTOR, Block.ROAD))
    return road._replace(
        lanes=road.lanes._replace(centre=centre, stop_line=np.where(inside, 0, -1)),
        areas=shapes_of([[builders.rectangle(50.0, 75.0, *sides)]], [Area.INTERSECTION]),
        stop_lines=shapes_of([[builders.rectangle(STOP_LINE, 50.0, *sides)]], [Control.LIGHT]),
    )


def scene_of(*others, speed=10.0, red=range(0), frames=STEPS + 1, view=VIEW):
    """The light is red at the steps `red`, and the log has `frames` frames from the present on."""
    log = builders.log_of([builders.mover(1.461, speed=speed), *others], view.history + frames, view.history)
    lights = np.where(np.isin(np.arange(-view.history, frames), red), Light.RED, Light.GREEN).astype(np.int8)
    log = log._replace(signal_lanes=_SIGNALS, lights=np.column_stack([lights, lights]))
    return cut_scene(log, MapCropper(_road()), 0, view.history, view)
