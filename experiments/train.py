"""Trains a planner: data, vocabulary, each stage, evaluation and report. Run it again to resume.

python -m experiments.train --config=configs/vd_grpo.py[:tiny|small|paper] [--workdir=DIR] [--config.FIELD=VALUE ...]
"""

from pathlib import Path

from absl import flags

from experiments import cli

_CONFIG = flags.DEFINE_string("config", None, "A config file, with an optional :PRESET.", required=True)
_WORKDIR = flags.DEFINE_string("workdir", None, "The run's folder. By default one under runs/, named for the config.")
_DRY_RUN = flags.DEFINE_string(
    "dry_run", None, "Only lowers the steps for a topology, such as v5e-256, and sizes them."
)
cli.define_host_flags()


def main() -> None:
    from common.train import config as configs

    config = configs.load_config(_CONFIG.value, cli.overrides, cli.PACKAGED)
    cli.start_jax(config.data.cache_dir, quick_compile=config.quick_compile)
    if _DRY_RUN.value is not None:
        from common.train import dry_run
        from experiments.benchmarks.town import synthetic_scene

        print(dry_run.as_text(dry_run.measure(config, _DRY_RUN.value, synthetic_scene)))
        return

    from common.eval.table import as_text
    from common.files import located
    from common.train import run, workdir

    name = Path(_CONFIG.value).name.replace(".py", "").replace(":", "-")
    folder = located(_WORKDIR.value or Path("runs") / f"{name}-{workdir.digest(config)}")
    print(f"Run folder: {folder}")
    print(as_text(run.train(config, folder)))
    print(f"Wrote {folder / 'result.json'} and {folder / 'report.html'}")


if __name__ == "__main__":
    cli.run(main, takes_overrides=True)
