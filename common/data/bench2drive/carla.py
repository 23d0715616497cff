"""CARLA's conventions. Its world is left-handed (x forward, y right, z up), and its angles are in degrees."""

import numpy as np

from common.arrays import Float
from common.scene import Body, Command

LINCOLN = Body(np.array([4.892, 1.837, 1.49]), np.float64(1.4), np.float64(2.86))
MIRROR = np.array([1.0, -1.0])
_COMMANDS = {1: Command.LEFT, 2: Command.RIGHT, 5: Command.LEFT, 6: Command.RIGHT}
_OPTICAL = np.array([[0, 0, 1, 0], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])  # to CARLA's axes


def command_of(option: int) -> Command:
    """A change of lane counts as a turn to its side, and following the lane as going straight."""
    return _COMMANDS.get(option, Command.STRAIGHT)


def dynamics_of(speed: Float[np.ndarray, "sample"], acceleration: Float[np.ndarray, "sample 2"]) -> np.ndarray:
    """vx, vy, ax and ay from the speedometer and the IMU."""
    return np.column_stack([speed, np.zeros_like(speed), np.nan_to_num(acceleration) * MIRROR])


def mounts(cam2ego: Float[np.ndarray, "camera 4 4"]) -> Float[np.ndarray, "camera 4 4"]:
    """From CARLA's camera axes and the car's middle, to optical axes and the rear axle."""
    matrices = np.diag([1.0, -1.0, 1.0, 1.0]) @ cam2ego @ _OPTICAL
    matrices[:, 0, 3] += LINCOLN.axle_to_centre
    return matrices
