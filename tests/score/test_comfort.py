import jax
import numpy as np
import pytest
from scipy.signal import savgol_filter

from common.scene import DT, State
from common.score import comfort

extrema = jax.jit(comfort.extrema, static_argnums=2)


@pytest.mark.parametrize("kind", [(41, 2, 0), (41, 2, 1), (15, 2, 1), (5, 2, 1), (5, 3, 2)])
def test_odd_windows_match_scipy(kind):
    signal = np.random.default_rng(0).normal(size=150).astype(np.float32)
    expected = savgol_filter(np.float64(signal), *kind, delta=DT)
    np.testing.assert_allclose(comfort.smooth(signal, comfort.Filter(*kind), 150), expected, atol=1e-3)


def test_an_even_window_reads_half_a_step_late_except_at_the_ends():
    ramp = np.arange(20, dtype=np.float32)
    expected = ramp + 0.5 * ((ramp >= 4) & (ramp < 16))
    np.testing.assert_allclose(comfort.smooth(ramp, comfort.Filter(8, 2, 0), 20), expected, atol=1e-5)


@pytest.mark.parametrize("count", [15, 83, 150])
def test_a_traced_count_is_the_same_as_a_shorter_drive(count):
    states = np.random.default_rng(0).normal(size=(150, 11)).astype(np.float32) / 2
    expected = extrema(states[:count], 1.461, comfort.NUPLAN)
    states[count:] = np.nan
    np.testing.assert_allclose(extrema(states, 1.461, comfort.NUPLAN, np.int32(count)), expected, atol=1e-3)


def test_bounds_hold_across_the_heading_seam():
    states = np.zeros((41, 11), np.float32)
    states[:, State.HEADING] = (3.0 + 0.8 * DT * np.arange(41) + np.pi) % (2 * np.pi) - np.pi
    states[:, State.AX], states[:, State.AY] = -4.0, 5.0
    ranges = extrema(states, 1.461, comfort.NAVSIM)
    assert comfort.within_bounds(ranges).tolist() == [True, False, True, True, True, True]
    assert comfort.within_bounds(ranges, 0.7).tolist() == [False, False, True, True, True, False]
