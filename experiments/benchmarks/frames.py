"""The camera planners' exported bundles, with random weights: `paper` on an accelerator, and `small` on a CPU.

python -m experiments.benchmarks.frames    prints what each part of ReflectDrive-2's serving stack saves
"""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

import maple_jax
import reflect_jax
from common.bridge import interface, require_extra, runtime
from common.method import Params, Planner
from common.scene import Observation
from common.train.config import build_method
from experiments import cli
from experiments.benchmarks import town, workload
from experiments.benchmarks.workload import Workload

_MAIN_FFN = {"decoder.expert_width": 0}
UNCACHED = _MAIN_FFN | {"serving.prefix_cache": False}
ALTERNATING = {"serving.asd": True}


class Rung(NamedTuple):
    settings: dict[str, Any]
    backend: str = "torch"
    graph: bool = True
    lite: bool = False


LADDER = {
    "baseline": Rung(UNCACHED, graph=False),
    "merged inference": Rung(UNCACHED),
    "prefix cache": Rung(_MAIN_FFN),
    "action FFN": Rung(ALTERNATING),
    "fused update": Rung(ALTERNATING, "aoti"),
    "ASD": Rung(ALTERNATING, "aoti", lite=True),
}


class Served:
    """A planner's bundle in a temporary folder, and observations to give it."""

    def __init__(self, default_config: Callable[[str], ConfigDict], precision: str, settings: dict[str, Any]) -> None:
        require_extra()
        self.on_cpu = jax.default_backend() == "cpu"
        config = default_config("small" if self.on_cpu else "paper")
        config.pretrained.update(vit="", decoder="")
        config.update_from_flattened_dict(settings | {"precision": precision or config.precision})
        method, self._scratch = build_method(config), tempfile.TemporaryDirectory()
        self.planner: Planner = method.planner
        self.params: Params = jax.device_get(method.init(jax.random.key(0)))
        scenes = (town.synthetic_scene(seed, method.view).observe() for seed in range(workload.SCENES))
        self.observations: list[Observation] = list(map(interface.sensed(self.planner), scenes))
        self.interface, self._built = interface.Interface(self.planner, self.observations[0]), False

    @functools.cached_property
    def folder(self) -> Path:
        from common.bridge.bundle import write_bundle

        write_bundle(Path(self._scratch.name), self.interface, self.params, onnx=False)
        return Path(self._scratch.name)

    def start(self, backend: str, graph: bool = True) -> runtime.Runtime:
        device = "cpu" if self.on_cpu else "cuda"
        if backend == "aoti" and not self._built:
            self._built = bool(runtime.build(self.folder, backend, device))
        return runtime.Runtime(self.folder, backend, device, graph=graph)

    def frames(self, driver: runtime.Runtime, lite: bool) -> Iterator[tuple[dict[str, np.ndarray], bool]]:
        """With `lite`, each scene has a second frame in which the ego has followed its plan."""
        stride = self.interface.stride(self.params) if lite else 0
        for observation in self.observations:
            yield interface.named(observation), True
            if lite:
                driver.reset()
                step = driver.plan(interface.named(observation))["poses"][0] / stride
                yield interface.named(interface.followed(observation, step)), False


def _frames(served: Served, lite: bool) -> Workload:
    """A call is one frame, or a full and a lite one. The first call exports and builds."""
    count = 1 + lite

    @functools.cache
    def ready() -> tuple[runtime.Runtime, list]:
        driver = served.start("torch" if served.on_cpu else "aoti")
        return driver, list(served.frames(driver, lite))

    def drive(scene: int) -> None:
        driver, frames = ready()
        driver.reset()
        for kind in range(count):
            driver.plan(frames[scene * count + kind][0])
            assert driver.frame == f"frame_{kind}"

    return Workload(drive, lambda call: (call % workload.SCENES,), count)


def reflect_frame(batch: int, precision: str) -> Workload:
    return _frames(Served(reflect_jax.default_config, precision, ALTERNATING), lite=True)


def maple_frame(batch: int, precision: str) -> Workload:
    return _frames(Served(maple_jax.default_config, precision, {}), lite=False)


def main() -> None:
    served, settings = None, None
    print(f"{'':18}" + "".join(f"{column:>11}" for column in ("frames", "mean_ms", "median_ms", "p99_ms")))
    for name, rung in LADDER.items():
        if served is None or rung.settings != settings:
            served, settings = Served(reflect_jax.default_config, "", rung.settings), rung.settings
        driver = served.start(rung.backend, rung.graph)
        figures = runtime.latency(driver, list(served.frames(driver, rung.lite)), 5.0)
        for label, kind in [(name, "all"), ("  lite frames", "frame_1")][: 1 + rung.lite]:
            print(f"{label:18}" + "".join(f"{figure:>11,}" for figure in figures[kind].values()), flush=True)


if __name__ == "__main__":
    cli.run(main)
