"""A trained run as a bundle, which is kept only if it drives as JAX does."""

import importlib.metadata
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from common.bridge import runtime
from common.bridge.bundle import write_bundle
from common.bridge.interface import Frame, Interface, in_precision, precision_of, sensed
from common.data import store
from common.data.loader import Windows
from common.errors import InputError, require
from common.method import Params, Planner
from common.scene import Observation
from common.train.config import build_method
from common.train.run import load_run

_SIZED_ON = 256  # scenes, at least, to which the capacities of the map and the objects are fitted


def export_run(
    workdir: Path | str,
    out: Path,
    *,
    stage: str | None = None,
    precision: str | None = None,
    scenes: int = 16,
    asd: bool | None = None,
    image_size: tuple[int, int] | None = None,
) -> dict[str, dict[str, Any]]:
    """What is left out is as in the run: its last stage, its precision, its serving settings and its rig's size."""
    _require_free(out)
    run = load_run(workdir)
    config, driver = run.config, run.drivers([stage] if stage else None)[-1]
    if asd is not None:
        require("asd" in config.get("serving", ()), "--asd", asd, "left out unless the run is ReflectDrive-2's")
        config.serving.asd = asd
    planner = in_precision(build_method(config).planner, precision)
    windows = Windows(store.prepare(config.data), config.eval.split, run.method.view, max(scenes, _SIZED_ON))
    observations = list(map(sensed(planner), (windows[row].observe() for row in windows.sample(scenes))))
    if image_size:
        observations = [_resized(each, *image_size) for each in observations]
    origin = {
        "version": importlib.metadata.version("drivejax"),
        "stage": driver.name,
        "params_sha256": driver.digest,
        "config": {name: part for name, part in json.loads(config.to_json()).items() if name != "data"},
    }
    return export(planner, driver.params, observations, out, origin)


def export(
    planner: Planner, params: Params, observations: Sequence[Observation], out: Path, origin: dict | None = None
) -> dict[str, dict[str, Any]]:
    """Writes a bundle for observations shaped like these, and returns how each back end agreed with JAX on them."""
    _require_free(out)
    interface = Interface(planner, observations[0])
    frames = list(interface.frames(params, observations))
    if not all(np.isfinite(frame.poses).all() for frame in frames):
        raise InputError(f"No bundle was written, because JAX's own plans are not finite in {precision_of(planner)}.")
    rounding = _rounding(interface, params, observations, frames)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="unfinished-", dir=out.parent) as scratch:
            folder = Path(scratch) / "bundle"
            write_bundle(folder, interface, params, frames, rounding=rounding, origin=origin)
            runnable = ("torch",) if precision_of(planner) == "bfloat16" else ("torch", "onnx")
            reports = {backend: _verified(folder, backend) for backend in runnable}
            folder.rename(out)
    except OSError as error:
        raise InputError(f"--out {out} cannot be written ({error.strerror}); its folder must be writable.") from error
    return reports


def _verified(folder: Path, backend: str) -> dict[str, Any]:
    try:
        return runtime.verify(runtime.Runtime(folder, backend))
    except runtime.BundleError as error:
        raise InputError(f"No bundle was written, because its check on {backend} failed. {error}") from error


def _require_free(out: Path) -> None:
    free = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    require(free, "--out", str(out), "a new or empty folder")


def _rounding(interface: Interface, params: Params, observations: Sequence[Observation], frames: list[Frame]) -> float:
    """The most that the planner's precision moves a waypoint from where float32 has it, in JAX itself."""
    exact = in_precision(interface.planner, "float32")
    if exact is interface.planner:
        return 0.0
    pairs = zip(frames, Interface(exact, interface.example).frames(params, observations), strict=True)
    return max(runtime.distance(own.poses, other.poses) for own, other in pairs)


def _resized(observation: Observation, height: int, width: int) -> Observation:
    """As cameras of this size would deliver it, so that the planner's own resizing is exported too."""
    if observation.cameras is None:
        raise InputError(f"--image_size is {height}x{width}, but must be left out for a planner without cameras.")
    images, intrinsics, _ = observation.cameras
    scale = np.float32([[width / images.shape[3]], [height / images.shape[2]], [1]])
    for axis, size in (2, height), (3, width):
        images = images.take(np.arange(size) * images.shape[axis] // size, axis)
    return observation._replace(cameras=observation.cameras._replace(images=images, intrinsics=intrinsics * scale))
