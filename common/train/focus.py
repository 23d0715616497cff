"""Finding the training scenes that a planner gets wrong, so that a stage can dwell on them."""

import jax
import numpy as np
from tqdm import tqdm

from common.arrays import Float
from common.data.loader import Windows
from common.mesh import WHOLE, data_mesh, inference_batch, over_scenes
from common.method import Focus, Params

_NEIGHBOURS = 2  # windows of the same ego, on either side, that share a screened window's difficulty


def focused_shares(focus: Focus, params: Params, windows: Windows) -> Float[np.ndarray, "row"]:
    """How often to draw each window: the usual balance, mixed with the hard ones among a screened sample."""
    rows, index = windows.sample(focus.screened), windows.index
    batch = inference_batch(len(rows))
    mesh = data_mesh(batch)
    screen, params = over_scenes(focus.difficulty, mesh), jax.device_put(params, jax.NamedSharding(mesh, WHOLE))
    batches = tqdm(windows.in_order(rows, batch), "Finding hard scenes", -(-len(rows) // batch), leave=False)
    difficulty = np.concatenate(jax.device_get([screen(params, scenes) for scenes in batches]))[: len(rows)]

    hard = np.zeros(len(windows))
    for offset in range(-_NEIGHBOURS, _NEIGHBOURS + 1):
        near = (rows + offset).clip(0, len(windows) - 1)
        np.add.at(hard, near, difficulty * (index.log[near] == index.log[rows]) * (index.ego[near] == index.ego[rows]))
    return (1 - focus.share) * windows.shares + focus.share * hard / hard.sum() if hard.any() else windows.shares
