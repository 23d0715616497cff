import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from common import geometry
from common.scene import Kind
from planr1_jax.tokens import tokenise
from planr1_jax.vocabulary import k_disk

VOCABULARY = np.stack([k_disk(np.zeros((0, 3)), Kind(kind), 128) for kind in range(3)])
compiled = jax.jit(tokenise)


def square(poses):
    return geometry.corners(geometry.box(poses, np.array([2.0, 2.0])))


def chain(tokens, start):
    poses = [np.array(start, np.float32)]
    for token in tokens:
        poses.append(geometry.to_world(VOCABULARY[0, token], poses[-1]))
    return np.array(poses)[None]


@given(st.lists(st.integers(0, 127), min_size=6, max_size=6), st.floats(-3, 3))
def test_a_chain_of_tokens_is_recovered(tokens, heading):
    nodes = compiled(VOCABULARY, np.zeros(1, int), chain(tokens, [5, -3, heading]), np.ones((1, 7), bool))
    assert nodes.token[0].tolist() == tokens


@given(st.floats(0, 20), st.floats(-0.3, 0.3))
def test_each_token_is_the_nearest_from_the_reconstructed_pose(speed, turn):
    true = [np.zeros(3, np.float32)]
    for _ in range(6):
        true.append(geometry.to_world(np.float32([speed / 2, 0, turn]), true[-1]))
    nodes = compiled(VOCABULARY, np.zeros(1, int), np.array(true)[None], np.ones((1, 7), bool))
    for before, wanted, token in zip([true[0], *np.array(nodes.pose[0, :-1])], true[1:], nodes.token[0], strict=True):
        distance = geometry.norm(square(geometry.to_world(VOCABULARY[0], before)) - square(wanted)).mean(axis=-1)
        assert distance[token] <= distance.min() + 1e-4


def test_a_gap_restarts_from_the_true_pose():
    poses, seen = chain([5] * 6, [0, 0, 0]), np.array([[1, 1, 0, 1, 1, 1, 1]], bool)
    poses[0, 3:, 1] += 40
    for nodes in (run(*jax.device_put((VOCABULARY, np.zeros(1, int), poses, seen))) for run in (tokenise, compiled)):
        assert nodes.valid[0].tolist() == [True, False, False, True, True, True]
        np.testing.assert_allclose(nodes.pose[0, 2:], poses[0, 3:], atol=1e-4)


def test_standing_still_does_not_drift():
    nodes = compiled(VOCABULARY, np.zeros(1, int), np.ones((1, 7, 3), np.float32), np.ones((1, 7), bool))
    np.testing.assert_array_equal(nodes.pose, 1)


@pytest.mark.parametrize("count", [0, 3, 20_000])
def test_a_vocabulary_is_full_distinct_and_covers_its_data(count):
    random = np.random.default_rng(1)
    length, turn = random.uniform(0, 8, count), random.laplace(scale=0.03, size=count)
    motions = np.stack([length, length * turn / 2, turn], axis=-1)
    tokens = k_disk(motions, Kind.VEHICLE, 256)
    assert tokens.shape == (256, 3)
    assert not tokens[0].any()
    assert pdist(tokens).min() > 0.01
    probes = motions if count > 3 else np.outer(np.linspace(0, 8, 50), [1, 0, 0])
    assert np.quantile(cdist(probes, tokens).min(axis=1), 0.99) < 0.25
