"""Building motion vocabularies from data with the k-disk procedure."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import scipy

from common import geometry
from common.arrays import Float
from common.scene import Kind, Scene
from planr1_jax.settings import CLASSES, STRIDE, TOKEN_SECONDS

_SPACING = (0.08, 0.03, 0.15)  # metres, by class; it grows until the tokens cover the data
_COVERAGE = 0.998
_TOP_SPEED = (25.0, 3.0, 12.0)  # m/s, of the made-up motions that fill a vocabulary
_MIRROR = np.array([1.0, -1.0, -1.0])


def fit_vocabulary(scenes: Iterator[Scene], *, tokens: int, sample: int) -> Float[np.ndarray, "3 token 3"]:
    """One vocabulary for each class, from the motions in the first `sample` scenes."""
    motions, kinds = map(np.concatenate, zip(*map(_motions, islice(scenes, sample)), strict=True))
    return np.stack([k_disk(motions[kinds == kind], Kind(kind), tokens) for kind in range(CLASSES)])


def _motions(scene: Scene) -> tuple[Float[np.ndarray, "motion 3"], np.ndarray]:
    pose = np.concatenate([scene.ego.pose[None], scene.objects.pose])[:, ::STRIDE]
    valid = np.concatenate([scene.ego.valid[None], scene.objects.valid])[:, ::STRIDE]
    agent, step = np.nonzero(valid[:, 1:] & valid[:, :-1])
    kind = np.concatenate([[Kind.VEHICLE], scene.objects.kind])
    return geometry.to_local(pose[agent, step + 1], pose[agent, step]), kind[agent]


def k_disk(motions: Float[np.ndarray, "motion 3"], kind: Kind, tokens: int) -> Float[np.ndarray, "token 3"]:
    """Token 0 is an exact stop. When the data runs out first, plausible motions for the class fill the rest."""
    random = np.random.default_rng(0)
    half = random.permutation(motions)[:100_000].astype(np.float64)
    observed = np.concatenate([half, half * _MIRROR])
    pool = np.concatenate([random.permutation(observed), _plausible(kind, 40 * tokens, random)])
    tree, spacing = scipy.spatial.KDTree(_embed(pool)), _SPACING[kind]
    while True:
        chosen, left = _cover(pool, tree, spacing, tokens)
        if len(chosen) < tokens:
            return np.concatenate([chosen, pool[len(chosen) - tokens :]]).astype(np.float32)
        if left[: len(observed)].sum() <= (1 - _COVERAGE) * len(observed):
            return chosen.astype(np.float32)
        spacing *= 1.08


def _cover(
    pool: np.ndarray, tree: "scipy.spatial.KDTree", spacing: float, tokens: int
) -> tuple[np.ndarray, np.ndarray]:
    """Takes the first motion left, removes those within `spacing` of it, records their mean, and repeats."""
    left, chosen = np.ones(len(pool), bool), [np.zeros(3)]
    left[tree.query_ball_point(_embed(chosen[0]), spacing)] = False
    while len(chosen) < tokens and left[draw := left.argmax()]:
        near = np.array(tree.query_ball_point(tree.data[draw], spacing))
        near = near[left[near]]
        left[near] = False
        chosen.append(geometry.to_world(geometry.to_local(pool[near], pool[draw]).mean(axis=0), pool[draw]))
    return np.array(chosen), left


def _embed(motion: Float[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape 4"]:
    """Coordinates whose distance is the RMS distance between the corners of two 2 m squares."""
    return np.concatenate([motion[..., :2], np.sqrt(2) * geometry.direction(motion[..., 2])], axis=-1)


def _plausible(kind: Kind, count: int, random: np.random.Generator) -> Float[np.ndarray, "count 3"]:
    """Arcs at any speed of the class, mostly slow and nearly straight, with a little slip."""
    length = _TOP_SPEED[kind] * TOKEN_SECONDS * random.uniform(size=count) ** 1.5
    turn = random.laplace(scale=0.2 if kind == Kind.PEDESTRIAN else 0.05, size=count)
    sideways = length * np.sin(turn / 2) + random.normal(scale=0.04, size=count)
    return np.stack([length * np.cos(turn / 2), sideways, geometry.wrap(turn)], axis=-1)
