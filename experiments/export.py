"""Turns a run into a bundle that drives without JAX, on PyTorch, ONNX Runtime or TensorRT.

python -m experiments.export --workdir=DIR --out=DIR [--precision=float32|float16|bfloat16]
"""

import re
from pathlib import Path
from typing import Any

from absl import flags

from common.bridge import require_extra
from common.errors import require
from experiments import cli

_WORKDIR = flags.DEFINE_string("workdir", None, "The run to export.", required=True)
_OUT = flags.DEFINE_string("out", None, "The bundle's folder, which must be new or empty.", required=True)
_STAGE = flags.DEFINE_string("stage", None, "By default the last that has finished.")
_PRECISION = flags.DEFINE_string("precision", None, "float32, float16 or bfloat16. By default the run's.")
_SCENES = flags.DEFINE_integer("scenes", 16, "Held-out scenes on which the bundle is checked.", lower_bound=1)
_ASD = flags.DEFINE_bool("asd", None, "ReflectDrive-2 alternates full and lite frames. By default as in the run.")
_IMAGE_SIZE = flags.DEFINE_string("image_size", "", "The cameras' own HEIGHTxWIDTH, which the bundle then resizes.")


def main() -> None:
    size = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", _IMAGE_SIZE.value)
    require(bool(size or not _IMAGE_SIZE.value), "--image_size", _IMAGE_SIZE.value, "HEIGHTxWIDTH, such as 900x1600")
    require(not _OUT.value.startswith("gs://"), "--out", _OUT.value, "a local folder")
    require_extra()

    from common.train.workdir import Workdir

    cli.start_jax(Workdir(_WORKDIR.value).config().data.cache_dir)

    from common.bridge.export import export_run

    out = Path(_OUT.value).expanduser().resolve()
    options: dict[str, Any] = {flag.name: flag.value for flag in (_STAGE, _PRECISION, _SCENES, _ASD)}
    reports = export_run(_WORKDIR.value, out, image_size=(int(size[1]), int(size[2])) if size else None, **options)
    for backend, report in reports.items():
        print("{}: {agreeing} of {frames} plans agree with JAX, to {agreeing_within_m:.2g} m".format(backend, **report))
    if "onnx" not in reports:
        print("onnx: not run, since ONNX Runtime has no bfloat16 on a CPU. `verify` checks the TensorRT engines.")
    print(f"Wrote {out}. On the target, run `python runtime.py verify` there.")


if __name__ == "__main__":
    cli.run(main)
