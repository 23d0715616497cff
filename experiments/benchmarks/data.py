"""`prepare` and `loader`, on logs in nuPlan's format: 60 boxes in each frame, and a map of 2,000 lanes."""

import atexit
import contextlib
import io
import pathlib
import shutil
import tempfile

from ml_collections import ConfigDict

import planr1_jax
from common.data import store, sumo
from common.data.loader import Windows
from common.data.sumo.demand import Settings
from common.train.config import build_method
from experiments.benchmarks import nuplan_files, trips
from experiments.benchmarks.workload import Workload

_LANES, _LOGS, _SECONDS, _SCENES = 2000, 20, 40, 2  # a log's own scenes last 20 s


def _download(logs: int) -> ConfigDict:
    """The logs are one drive under many names. The store does not know that."""
    folder = pathlib.Path(tempfile.mkdtemp(prefix="drivejax-"))
    atexit.register(shutil.rmtree, folder)
    (town,) = sumo.generate("town", (0,), Settings(90, 1.5, 1.0))
    nuplan_files.write_maps(folder / "nuplan/maps", town.map, -(-_LANES // len(trips.chains(town.map.lanes))))
    first, trip = folder / "nuplan/0.db", trips.trips(town, 10 * _SECONDS)[0]
    nuplan_files.write_log(first, trip, nuplan_files.block_ids(town.map), _SCENES, {})
    for number in range(1, logs):
        first.with_stem(str(number)).hardlink_to(first)
    config = store.default_config()
    config.update(source="nuplan", path=str(first.parent), cache_dir=str(folder / "cache"))
    return config


def _prepared(config: ConfigDict) -> store.Store:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return store.prepare(config)


def prepare(batch: int) -> Workload:
    """Twenty logs for each unit of the batch, from an empty cache. A second of log counts as a scene."""
    config = _download(_LOGS * batch)

    def emptied(_: int) -> tuple:
        shutil.rmtree(config.cache_dir, ignore_errors=True)
        return (config,)

    return Workload(_prepared, emptied, _LOGS * batch * _SECONDS)


def loader(batch: int) -> Workload:
    """64 scenes or more in each call, so that what was cut in advance does not count. Their view is Plan-R1's."""
    view = build_method(planr1_jax.default_config("paper")).view
    batches = Windows(_prepared(_download(_LOGS)), "train", view, sample=100).batches(batch, 0)
    count = max(64 // batch, 16)
    return Workload(lambda: [next(batches) for _ in range(count)], lambda _: (), count * batch)
