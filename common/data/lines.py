"""Polylines, in metres."""

import numpy as np
import scipy  # its subpackages load at first use, so that reading a prepared store does not wait for them

from common import geometry
from common.arrays import Float

type Line = Float[np.ndarray, "_ 2"]


def length_of(line: Line) -> float:
    return float(geometry.norm(np.diff(line, axis=0)).sum())


def arc_lengths(line: Line) -> Float[np.ndarray, "point"]:
    return np.cumulative_sum(geometry.norm(np.diff(line, axis=0)), include_initial=True)


def resample(line: Line, segments: int) -> Line:
    """The same line in this many equal steps."""
    arc = arc_lengths(line)
    return np.column_stack([np.interp(np.linspace(0.0, arc[-1], segments + 1), arc, axis) for axis in line.T])


def offset(line: Line, left: float | Float[np.ndarray, "_"]) -> Line:
    tangent = np.gradient(line, axis=0)
    return line + tangent[:, ::-1] * [-1.0, 1.0] * (left / np.maximum(geometry.norm(tangent), 1e-9))[:, None]


def smooth(line: Line, sigma: float) -> Line:
    """With a Gaussian of `sigma` points. The line is mirrored through its ends, which keeps the spacing there."""
    margin = round(4 * sigma)
    padded = np.pad(line, ((margin, margin), (0, 0)), mode="reflect", reflect_type="odd")
    return scipy.ndimage.gaussian_filter1d(padded, sigma, axis=0)[margin:-margin]
