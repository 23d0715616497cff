"""How closely a run's bundles follow JAX on held-out scenes: plans in float32, and the score in half precision.

python -m experiments.benchmarks.fidelity --workdir=DIR [--scenes=200] [--protocol=nr_cls|r_cls|pdms|route]
"""

import json
import tempfile
from pathlib import Path

from absl import flags

from common.bridge import require_extra
from experiments import cli

_WORKDIR = flags.DEFINE_string("workdir", None, "The run. Its last stage is measured.", required=True)
_SCENES = flags.DEFINE_integer("scenes", 200, "Scenes to plan, and episodes to score.", lower_bound=1)
_PROTOCOL = flags.DEFINE_enum("protocol", None, ["nr_cls", "r_cls", "pdms", "route"], "By default the run's last.")


def main() -> None:
    require_extra()

    from common.bridge.export import export_run
    from common.bridge.fidelity import half_precision_changes
    from common.train.run import load_run
    from common.train.workdir import Workdir

    cli.start_jax(Workdir(_WORKDIR.value).config().data.cache_dir)
    with tempfile.TemporaryDirectory() as scratch:
        reports = export_run(_WORKDIR.value, Path(scratch) / "bundle", precision="float32", scenes=_SCENES.value)
    print(json.dumps({"float32": reports}), flush=True)
    run = load_run(_WORKDIR.value)
    protocol = _PROTOCOL.value or ("pdms", *run.config.eval.protocols)[-1]
    score, changes = half_precision_changes(run, protocol, _SCENES.value)
    print(json.dumps({protocol: score, "changes": changes}))


if __name__ == "__main__":
    cli.run(main)
