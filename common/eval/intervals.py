"""Means with 95% intervals."""

import functools

import numpy as np
import scipy

from common.arrays import Int, Shaped, UInt8

_RESAMPLES = 4000
_FEWEST_GROUPS = 5

Interval = dict[str, float | None]


@functools.lru_cache(2)
def _resamples(groups: int) -> UInt8[np.ndarray, "resample group"]:
    """How often each group is drawn."""
    random = np.random.default_rng(0)
    draws = (random.integers(groups, size=groups) for _ in range(_RESAMPLES))
    return np.stack([np.bincount(draw, minlength=groups).astype(np.uint8) for draw in draws])


def interval(values: Shaped[np.ndarray, "scene"], groups: Int[np.ndarray, "scene"]) -> Interval:
    """Scenes of one log or network are not independent, so whole groups are resampled. Under five give no bounds."""
    member = np.unique(groups, return_inverse=True)[1]
    sums, counts = np.bincount(member, values.astype(float)), np.bincount(member)
    mean = float(sums.sum() / counts.sum())
    if len(sums) < _FEWEST_GROUPS:
        return {"mean": mean, "low": None, "high": None}
    drawn_sums, drawn_counts = (np.einsum("rg,g", _resamples(len(sums)), each) for each in (sums, counts))
    low, high = np.quantile(drawn_sums / drawn_counts, [0.025, 0.975])
    return {"mean": mean, "low": float(low), "high": float(high)}


def over_seeds(values: Shaped[np.ndarray, "seed"]) -> Interval:
    """By Student's t, since a few values are too few to resample."""
    mean, reach = values.mean(), scipy.special.stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5
    return {"mean": float(mean), "low": float(mean - reach), "high": float(mean + reach)}
