"""Traffic simulated by Eclipse SUMO, in seeded towns or on the road networks that `data.path` names."""

import hashlib
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely

from common.data.source import SPLITS, Job, Recording, printable
from common.data.sumo import demand, imported, network, roads, roaming, tracks
from common.data.sumo.programs import ProgramError
from common.errors import InputError

VERSION = 3
HOLDS_OUT_MAPS = True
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
    options = config.sumo
    for field, (low, high) in _LIMITS.items():
        if not low <= options[field] <= high:
            raise InputError(f"data.sumo.{field} is {options[field]}; accepted: {low} to {high}.")
    settings = demand.Settings(int(options.seconds), float(options.traffic), float(options.hazards))
    if config.path:
        return _file_jobs(config.path, options.seed, sum(options[f"{split}_networks"] for split in SPLITS), settings)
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
        traces = demand.simulate(town, plan, folder, int(rng.integers(2**31)))
    log, clean = tracks.record(rng, town, plan, traces)
    return [Recording(name, name, town.map, log, clean)]


def _file_jobs(path: str, seed: int, logs: int, settings: demand.Settings) -> list[Job]:
    """The files share the logs evenly. Each has two at least, so that one usable file can fill two splits."""
    files = imported.find(path)
    each = max(-(-logs // len(files)), 2)
    return [
        Job(name, read, (name, file, (imported.VERSION, seed), each, settings), (file,) if file.is_file() else ())
        for relative, file in files.items()
        for name in [printable(relative)]
    ]


def read(
    name: str, file: pathlib.Path, seed: tuple[int, ...], logs: int, settings: demand.Settings
) -> Iterator[Recording]:
    """Logs on a user's network. Its map is named for the file's contents, so copies stay in one split."""
    text = imported.contents(file)
    digest = hashlib.sha256(text).hexdigest()
    with tempfile.TemporaryDirectory(prefix="drivejax-") as scratch:
        folder, usable = pathlib.Path(scratch), 0
        try:
            town = _read_network(text, folder)
            for number in range(logs):
                rng = np.random.default_rng((*seed, number, *hashlib.sha256(name.encode()).digest()))
                plan = roaming.draw(rng, town, settings)
                traces = demand.simulate(town, plan, folder, int(rng.integers(2**31)))
                if tracks.has_traffic(traces):
                    log, clean = tracks.record(rng, town, plan, traces)
                    if clean.any():
                        usable += 1
                        yield Recording(f"{name}-{number:03d}", digest, town.map, log, clean)
        except ProgramError as error:
            raise InputError(f"{str(error).rstrip('.')}; accepted: a network that SUMO can load.") from error
    if not usable:
        raise InputError(
            "No vehicle on it is fit to be the ego; accepted: a network with a few hundred metres to drive."
        )


def _read_network(text: bytes, folder: pathlib.Path) -> roads.Town:
    try:
        return roads.read_town(imported.build(text, folder))
    except (KeyError, ValueError, IndexError, OverflowError, shapely.errors.ShapelyError) as error:
        cause = f"The attribute {error} is missing" if isinstance(error, KeyError) else f"It is damaged ({error})"
        raise InputError(f"{cause}; accepted: {imported.ACCEPTED}.") from error
