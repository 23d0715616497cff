import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from reflect_jax import field, perturb
from reflect_jax.settings import MASK, LossSettings
from reflect_jax.tokens import Grid
from tests import builders

GRID = Grid()
BEND = np.float32([[10 * np.sin(a), 10 - 10 * np.cos(a)] for a in 0.15 * np.arange(1, 9)])


@given(st.floats(-6.4, 95.9), st.floats(-38.4, 38.3))
def test_a_point_comes_back_within_half_a_bin(x, y):
    tokens = GRID.encode(np.float32([[x, y]]))
    np.testing.assert_allclose(GRID.decode(tokens), [[x, y]], atol=0.0501)
    assert GRID.join(*GRID.split(tokens)).tolist() == tokens.tolist()


def test_zero_is_exact_and_outliers_are_clipped():
    points = np.float32([[0, 0], [200, -50]])
    assert GRID.encode(points).tolist() == [64, 384, 1023, 0]
    assert GRID.decode(GRID.encode(points))[0].tolist() == [0, 0]
    assert GRID.holds(points).tolist() == [True, False]


def test_headings_follow_a_bend_and_hold_at_a_stop():
    np.testing.assert_allclose(GRID.poses(GRID.encode(BEND))[:7, 2], 0.15 * np.arange(1, 8), atol=0.04)
    jitter = np.float32([[1, 1], [2, 2], [3, 3], [3, 3], [3, 3], [2.9, 3], [2.5, 3.1], [2.4, 3]])
    np.testing.assert_allclose(GRID.poses(GRID.encode(jitter))[:, 2], np.pi / 4, atol=1e-5)


def test_stretching_moves_along_the_path_and_past_its_end():
    corner = np.float32([[2, 0], [4, 0], [4, 2], [4, 2]])
    np.testing.assert_allclose(perturb.stretch(corner, np.float32(0.5)), [[1, 0], [2, 0], [3, 0], [3, 0]], atol=1e-5)
    np.testing.assert_allclose(perturb.stretch(corner, np.float32(1.5)), [[3, 0], [4, 2], [4, 5], [4, 5]], atol=1e-5)
    assert not perturb.stretch(0 * corner, np.float32(1.3)).any()


def test_the_corruptions_come_at_their_stated_rates():
    keys, tokens = jax.random.split(jax.random.key(0), 4000), GRID.encode(BEND)
    hidden = np.array(jax.jit(jax.vmap(lambda key: perturb.masked(tokens, 0.75, key)))(keys) == MASK)
    assert (hidden[:, :14].mean(), hidden[:, 14:].mean()) == pytest.approx((0.5, 0.125), abs=0.02)
    moved, clean = jax.device_get(jax.jit(jax.vmap(lambda key: perturb.perturbed(BEND, LossSettings(), key)))(keys))
    same = np.abs(moved - BEND).max(axis=-1) < 1e-4
    assert same[clean].all()
    assert (clean.mean(), same[~clean, -1].mean()) == pytest.approx((0.1, 0.5), abs=0.03)


def test_the_distance_transform_is_scipys():
    inside = np.random.default_rng(0).random((40, 30)) < 0.01
    expected = np.minimum(ndimage.distance_transform_edt(~inside, sampling=(0.8, 0.5)), 5.2)
    np.testing.assert_allclose(
        jax.jit(field.distance_to, static_argnums=(1, 2))(inside, (0.8, 0.5), 5.2), expected, atol=1e-5
    )


def test_the_field_is_the_expected_distance_from_the_road():
    """The road's right edge is at y = -1.75, and its last cell is centred on -1.45."""
    cost = jax.jit(lambda scene: field.cost_map(scene, GRID, LossSettings()))(builders.scene_of())

    def penalty(y):
        log_prob = np.full((16, 1024), -1e9, np.float32)
        log_prob[::2, 100:612], log_prob[1::2, int(GRID.encode(np.float32([[0, y]]))[1])] = -np.log(512), 0
        return float(field.waypoint_penalty(log_prob, cost, GRID))

    assert [penalty(y) for y in (0.0, 4.0, -3.85, -20.0)] == pytest.approx([0, 0, 2.4 - 0.2, 5], abs=0.03)
