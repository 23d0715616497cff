"""Passes over a sample of scenes without gradients: to find the hard ones, and for held-out losses."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from common import hosts
from common.arrays import Float, Int
from common.data.loader import Windows
from common.mesh import WHOLE, inference_mesh, over_scenes
from common.method import Focus, Params, Stage, Terms
from common.scene import Scene

_NEIGHBOURS = 2  # windows of the same ego, on either side, that share a screened window's difficulty


def _screen(function: Callable, params: Params, windows: Windows, rows: Int[np.ndarray, "row"], title: str) -> Any:
    """`function(params, scene)` of each row. The hosts share the work."""
    own = hosts.share(rows)
    mesh, batch = inference_mesh(len(own))
    screen, params = over_scenes(function, mesh), jax.device_put(params, jax.NamedSharding(mesh, WHOLE))
    batches = tqdm(windows.in_order(own, batch), title, -(-len(own) // batch), leave=False, disable=not hosts.leads())
    results = jax.device_get([screen(params, scenes) for scenes in batches])
    joined = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(own)], *results)
    return jax.tree.map(lambda each: each[: len(rows)], hosts.gather(joined))


def difficulty(focus: Focus, params: Params, windows: Windows) -> list[float]:
    return _screen(focus.difficulty, params, windows, windows.sample(focus.screened), "Finding hard scenes").tolist()


def focused_shares(focus: Focus, difficulty: Sequence[float], windows: Windows) -> Float[np.ndarray, "row"]:
    """How often to draw each window: the usual balance, mixed with the hard ones among the screened sample."""
    rows, index, hard = windows.sample(focus.screened), windows.index, np.zeros(len(windows))
    for offset in range(-_NEIGHBOURS, _NEIGHBOURS + 1):
        near = (rows + offset).clip(0, len(windows) - 1)
        np.add.at(
            hard, near, difficulty * ((index.log[near] == index.log[rows]) & (index.ego[near] == index.ego[rows]))
        )
    return (1 - focus.share) * windows.shares + focus.share * hard / hard.sum() if hard.any() else windows.shares


def held_out_terms(stage: Stage, params: Params, windows: Windows) -> dict[str, float]:
    """The mean of each of the stage's terms over `windows.rows`, computed as in its last step."""

    def terms(params: Params, scene: Scene) -> Terms:
        params, keys = params | {"progress": 1.0}, jax.random.split(jax.random.key(0))
        return stage.loss(params, stage.prepare(params, scene, keys[0]), keys[1])

    found = _screen(terms, params, windows, windows.rows, f"Held-out loss, {stage.name}")
    return {name: float(total.sum(dtype=float) / max(count.sum(), 1)) for name, (total, count) in found.items()}
