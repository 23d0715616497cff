"""Trains a grid of overrides and seeds, and writes one table and its plots. Run it again to resume.

python -m experiments.sweep --config=configs/tables/scaling.py[:tiny|small|paper] [--workdir=DIR] [--worker=0/4]
    [--seeds=0,1,2] [--row=LABEL ...] [--config.FIELD=VALUE ...]
"""

import dataclasses
import shlex
from pathlib import Path

from absl import flags

from common.errors import require
from experiments import cli

_CONFIG = flags.DEFINE_string("config", None, "A table's file, with an optional :PRESET.", required=True)
_WORKDIR = flags.DEFINE_string("workdir", "runs/tables", "Tables in one folder share their runs.")
_WORKER = flags.DEFINE_string("worker", "0/1", "I/N does the Ith of N shares of the runs, from 0.")
_SEEDS = flags.DEFINE_list("seeds", None, "By default the table's.")
_ROW = flags.DEFINE_multi_string(
    "row", None, "Trains only the rows with this label, or all of 'A, B'. It may be repeated."
)
_TABLE_ONLY = flags.DEFINE_bool("table_only", False, "Trains nothing, and writes the table of the finished runs.")
cli.define_host_flags()


def main() -> None:
    share, seeds = cli.part("--worker", _WORKER.value), _SEEDS.value
    require(all(map(str.isdecimal, seeds or ())), "--seeds", seeds, "whole numbers, such as 0,1,2")

    from common import hosts
    from common.eval import comparison_files
    from common.eval.comparison import Comparison
    from common.files import located
    from common.train import sweep
    from common.train.config import run_file

    table, folder = run_file(_CONFIG.value, cli.PACKAGED, sweep.Sweep), located(_WORKDIR.value)
    table = table if seeds is None else dataclasses.replace(table, seeds=list(map(int, seeds)))
    jobs = sweep.jobs(table, cli.overrides, cli.PACKAGED, folder)
    cli.start_jax(jobs[0].config.data.cache_dir)
    if not _TABLE_ONLY.value:
        sweep.work(sweep.with_labels(jobs, _ROW.value) if _ROW.value else jobs, folder, *share)
    if hosts.leads():
        name = Path(_CONFIG.value).name.replace(".py", "").replace(":", "-")
        given = [f"--config={_CONFIG.value}", *(f"--config.{name}={text}" for name, text in cli.overrides.items())]
        command = shlex.join(
            ["python", "-m", "experiments.sweep", *given, f"--seeds={','.join(map(str, table.seeds))}"]
        )
        comparison = Comparison.of(sweep.results(jobs), list(table.axes), table.columns, table.claims, command)
        print(comparison_files.write(comparison, table.power_law, folder, name))
        print(f"Wrote {name}.md, {name}.csv and the plots in {folder}")


if __name__ == "__main__":
    cli.run(main, takes_overrides=True)
