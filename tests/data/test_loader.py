import jax.numpy as jnp
import numpy as np
import pytest

from common.data import store
from common.data.loader import Windows
from common.method import Focus
from common.scene import State
from common.train import screening
from tests import toy_method


@pytest.fixture(scope="module")
def windows(cache_dir):
    config = toy_method.get_config().data
    config.cache_dir = str(cache_dir)
    return Windows(store.prepare(config), "train", toy_method.VIEW, sample=200)


def speeds(batches, count):
    return np.concatenate([next(batches).ego.state[:, 20, State.VX] for _ in range(count)])


def test_the_stream_depends_on_the_seed_but_not_on_the_batch_size(windows):
    np.testing.assert_array_equal(speeds(windows.batches(2, 5), 6), speeds(windows.batches(4, 5), 3))
    assert (speeds(windows.batches(4, 5), 3) != speeds(windows.batches(4, 6), 3)).any()


def test_a_host_reads_its_own_places_from_any_batch_on(windows):
    whole = speeds(windows.batches(4, 5), 5).reshape(5, 4)
    np.testing.assert_array_equal(speeds(windows.batches(4, 5, None, 3, np.array([1, 3])), 2), whole[3:, 1::2].ravel())


def test_the_sampled_rows_are_distinct_and_whole(windows):
    assert len(set(windows.rows)) == 200
    assert all(scenes.complete.all() and scenes.ego.valid.all() for scenes in windows.in_order(windows.rows, 64))


def test_a_focus_draws_its_share_from_the_hard_scenes(windows):
    def fast(params, scene):
        return jnp.float32(scene.ego.state[20, State.VX] > params["speed"])

    def shares_above(speed):
        focus = Focus(fast, 300, 0.5)
        return screening.focused_shares(focus, screening.difficulty(focus, {"speed": speed}, windows), windows)

    usual = speeds(windows.batches(20, 0), 15)
    threshold = np.quantile(usual, 0.8)
    shares = shares_above(threshold)
    assert (speeds(windows.batches(20, 0, shares), 15) > threshold).mean() == pytest.approx(0.5 + 0.5 * 0.2, abs=0.12)
    np.testing.assert_array_equal(shares_above(99.0), windows.shares)
