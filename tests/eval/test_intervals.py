import numpy as np
import pytest

from common.eval.intervals import interval


def test_the_width_is_that_of_the_groups_not_of_the_scenes():
    means = np.random.default_rng(0).normal(size=100)
    found = interval(np.repeat(means, 50), np.repeat(np.arange(100), 50))
    assert found["mean"] == pytest.approx(means.mean())
    assert found["high"] - found["low"] == pytest.approx(2 * 1.96 * means.std() / 10, rel=0.05)


def test_four_groups_give_no_bounds():
    assert interval(np.array([1.0, 1, 1, 0, 0]), np.array([7, 7, 2, 3, 4])) == {"mean": 0.6, "low": None, "high": None}
