"""The built-in source: seeded towns, with traffic simulated by Eclipse SUMO."""

import pathlib
import tempfile
from typing import Any

import numpy as np

from common.data.source import SPLITS, Job, Recording
from common.data.sumo import demand, network, roads, tracks
from common.errors import InputError

VERSION = 3
_LIMITS = {
    "seed": (0, 2**63),
    "train_networks": (1, 100_000),
    "validation_networks": (0, 100_000),
    "test_networks": (1, 100_000),
    "seconds": (20, 3600),
    "traffic": (0.2, 3),
    "hazards": (0, 3),
}


def jobs(config: Any) -> list[Job]:
    """One job per network, seeded by (seed, split, number): more networks in one split change nothing elsewhere."""
    if config.path:
        raise InputError(
            f"data.path is {config.path!r}, but data.source is 'sumo', which reads no files; accepted: ''."
        )
    options = config.sumo
    for field, (low, high) in _LIMITS.items():
        if not low <= options[field] <= high:
            raise InputError(f"data.sumo.{field} is {options[field]}; accepted: {low} to {high}.")
    settings = demand.Settings(int(options.seconds), float(options.traffic), float(options.hazards))
    return [
        Job(name, generate, (name, (options.seed, stream, number), settings), split=split)
        for stream, split in enumerate(SPLITS)
        for number in range(options[f"{split}_networks"])
        for name in [f"{split}-{number:03d}"]
    ]


def generate(name: str, seed: tuple[int, ...], settings: demand.Settings) -> list[Recording]:
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory(prefix="drivejax-") as scratch:
        folder = pathlib.Path(scratch)
        town = roads.read_town(network.build(rng, folder), rng)
        plan = demand.draw(rng, town, settings)
        traces = demand.simulate(plan, folder, int(rng.integers(2**31)))
    log, clean = tracks.record(rng, town, plan, traces)
    return [Recording(name, name, town.map, log, clean)]
