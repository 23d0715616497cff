"""Writing a planner's bundle: programs, weights, reference frames, the runtime and a manifest of them all."""

import dataclasses
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from tqdm import tqdm

from common.bridge import onnx_graphs, runtime
from common.bridge.interface import FRAME, Frame, Interface, describe, precision_of
from common.bridge.programs import Program, Translation
from common.method import Params
from common.scene import DT


def write_bundle(
    folder: Path,
    interface: Interface,
    params: Params,
    frames: Sequence[Frame] = (),
    *,
    onnx: bool = True,
    rounding: float = 0.0,
    origin: dict[str, Any] | None = None,
) -> None:
    """Into an empty folder. `origin` says in the manifest where the planner came from.

    `rounding` is how many metres half precision moves JAX's own plans. Another library rounds otherwise, by as much.
    """
    given = interface.inputs
    translation = Translation(interface, params, given)
    (folder / "programs").mkdir(parents=True)
    for name, program in tqdm(translation.programs.items(), "export", unit="program", leave=False, disable=None):
        exported = program.exported()
        if onnx:
            fixed = {place: translation.weights[weight] for place, weight in program.fixed.items()}
            onnx_graphs.write(exported, fixed, folder / "programs" / f"{name}.onnx")
        exported.example_inputs = None  # they would be pickled
        torch.export.save(exported, folder / "programs" / f"{name}.pt2")
    safetensors.torch.save_file(translation.weights, folder / "weights.safetensors")
    programs = {name: _signature(program) for name, program in translation.programs.items()}
    (folder / "routines.json").write_text(json.dumps({"programs": programs, "routines": translation.routines}))
    shutil.copyfile(runtime.__file__, folder / "runtime.py")

    used = sorted({name for each in translation.routines.values() for name in each["inputs"]} - set(interface.state))
    if frames:
        stacked = {name: np.stack([each.observation[name] for each in frames]) for name in used}
        stacked |= {name: np.stack([getattr(each, name) for each in frames]) for name in ("poses", "first")}
        safetensors.numpy.save_file(stacked, folder / "references.safetensors")
    planner, files = interface.planner, sorted(path for path in folder.rglob("*") if path.is_file())
    for path in files:  # safetensors makes files that only their owner can read
        shutil.copymode(folder / "routines.json", path)
    precision, rig = precision_of(planner), getattr(planner, "rig", None)
    manifest = {
        "format": runtime.FORMAT,
        "origin": origin,
        "precision": precision,
        "frame": FRAME,
        "preprocessing": "None is needed: choosing, cropping, tokenising and normalising are in the programs.",
        "rig": rig and dataclasses.asdict(rig),
        "interval_s": interface.stride(params) * DT,
        "inputs": {name: describe(name, given[name]) for name in used},
        "outputs": {name: describe(name, x) for name, x in translation.results.items() if name not in interface.state},
        "state": {name: describe(name, x) | {"initial": x.tolist()} for name, x in interface.state.items()},
        "tolerance": {"metres": max(3 * rounding, 1e-3), "share": 0.9 if precision == "float32" else 0.75},
        "torch": torch.__version__,
        "files": {path.relative_to(folder).as_posix(): runtime.checksum(path) for path in files},
    }
    (folder / "manifest.json").write_text(json.dumps(runtime.sealed(manifest), indent=1))


def _signature(program: Program) -> dict[str, Any]:
    sides = {"inputs": program.inputs, "outputs": program.outputs}
    arrays = {side: [describe("", each) for each in values] for side, values in sides.items()}
    return {"operations": len(program.ops), **arrays}
