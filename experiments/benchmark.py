"""Times the code that training, evaluation and exported bundles run, with random weights, on synthetic scenes.

python -m experiments.benchmark [NAME ...] [--batch=N]
"""

import json
import multiprocessing
import pkgutil
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from absl import flags

from common.errors import require
from experiments import cli

_BATCH = flags.DEFINE_integer("batch", 1, "Scenes in each call.", lower_bound=1)
_SECONDS = flags.DEFINE_float("seconds", 5.0, "How long to time each workload, after its warm-up.", lower_bound=0)
_PRECISION = flags.DEFINE_enum("precision", None, ["float32", "bfloat16"], "Of the networks. By default the preset's.")

WORKLOADS = {
    "planr1_pretrain": "planr1:pretrain",
    "planr1_grpo": "planr1:grpo",
    "planr1_plan": "planr1:plan",
    "pdms": "pdms:workload",
    "closed_loop": "closed_loop:workload",
    "closed_loop_planr1": "planr1:episode",
    "prepare": "data:prepare",
    "loader": "data:loader",
    "reflect_train": "cameras:reflect_train",
    "maple_train": "cameras:maple_train",
    "reflect_frame": "frames:reflect_frame",
    "maple_frame": "frames:maple_frame",
}
_FRAMES = "reflect_frame", "maple_frame"  # of exported bundles: always at batch 1, and `ms` is for one frame
_WITHOUT_NETWORK = "pdms", "closed_loop", "prepare", "loader"
_WARM_UP = 2  # calls: one compiles, and one still finds new memory
_COLUMNS = ("per_second", "ms", "compile_s", "peak_mb")


def measure(name: str, batch: int, seconds: float, precision: str) -> tuple[str, dict[str, float]]:
    """The median of the calls after the warm-up. What the first takes beyond that counts as compilation."""
    cli.start_jax(None)
    import jax

    make = pkgutil.resolve_name(f"experiments.benchmarks.{WORKLOADS[name]}")
    function, arguments, items, flops = make(batch) if name in _WITHOUT_NETWORK else make(batch, precision)
    times: list[float] = []
    while len(times) <= _WARM_UP or sum(times[_WARM_UP:]) < seconds:
        given = jax.block_until_ready(arguments(len(times)))
        began = time.perf_counter()
        jax.block_until_ready(function(*given))
        times.append(time.perf_counter() - began)
    median, device = statistics.median(times[_WARM_UP:]), jax.devices()[0]
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = (device.memory_stats() or {}).get("peak_bytes_in_use", host_bytes)
    milliseconds = 1e3 * median / (items if name in _FRAMES else 1)
    figures = round(items / median, 3), round(milliseconds, 3), round(max(times[0] - median, 0), 2), peak >> 20
    arithmetic = {"model_tflops": round(flops() / median / 1e12, 4)} if flops else {}
    return f"{jax.device_count()} x {device.device_kind}", dict(zip(_COLUMNS, figures, strict=True)) | arithmetic


def main() -> None:
    for name in cli.words:
        require(name in WORKLOADS, "The benchmark's name", name, f"one of {', '.join(WORKLOADS)}")
    print(f"{'':20}" + "".join(f"{column:>13}" for column in (*_COLUMNS, "model_tflops")))
    results = {}
    for name in cli.words or WORKLOADS:
        # A process for each, so that its peak memory is its own.
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
            measured = pool.submit(measure, name, _BATCH.value, _SECONDS.value, _PRECISION.value or "")
            device, results[name] = measured.result()
        print(f"{name:20}" + "".join(f"{figure:>13,}" for figure in results[name].values()), flush=True)
    print(json.dumps({"device": device, "results": results}))


if __name__ == "__main__":
    cli.run(main, takes_words=True)
