"""Scores a run's stages, or a rule-based planner, by an official protocol. The defaults are the official settings.

python -m experiments.evaluate --workdir=DIR | --planner=log|constant_velocity|idm|pdm_closed
    [--protocol=nr_cls|r_cls|pdms|route]
python -m experiments.evaluate --results=FILE_OR_DIR     summarises the result files of Bench2Drive's own harness
"""

import json
import sys
from pathlib import Path

from absl import flags

from common.errors import InputError, require
from experiments import cli

_WORKDIR = flags.DEFINE_string("workdir", "", "A run to score.")
_PLANNER = flags.DEFINE_string("planner", "", "A rule-based planner to score instead, such as log or pdm_closed.")
_PROTOCOL = flags.DEFINE_list("protocol", "nr_cls,r_cls", "One or more of nr_cls, r_cls, pdms and route.")
_STAGE = flags.DEFINE_list("stage", None, "The stages to score. By default all that have finished.")
_REFINE = flags.DEFINE_bool("refine", False, "Adds Plan-R1's rule-based post-processing to a run's planner.")
_REPLAN_HZ = flags.DEFINE_float("replan_hz", 10.0, "How often the planner runs in nr_cls and r_cls.")
_EPISODES = flags.DEFINE_integer(
    "episodes", None, "At most: 500 scenes, all of a filter, or 220 routes.", lower_bound=1
)
_SPLIT = flags.DEFINE_enum("split", "test", ["train", "validation", "test"], "Where the scenes come from.")
_SOURCE = flags.DEFINE_string("source", None, "The data source. By default the run's, or sumo.")
_PATH = flags.DEFINE_string("path", None, "The folder of a source that is read from files.")
_MAPS = flags.DEFINE_string("maps", None, "The folder of its maps, if it is not below --path.")
_FILTER = flags.DEFINE_string("filter", None, "A filter file of nuPlan or NAVSIM for the split, by path or name.")
_CACHE_DIR = flags.DEFINE_string("cache_dir", None, "Where prepared data is kept.")
_OUT = flags.DEFINE_string("out", None, "Where to write. By default a folder named for the settings.")
_RESULTS = flags.DEFINE_string("results", None, "A result file of Bench2Drive's harness, or a folder, to summarise.")
_ROUTES = flags.DEFINE_integer("routes", 220, "How many routes those results are for.", lower_bound=1)

cli.define_host_flags()


def main() -> None:
    if _RESULTS.value:
        alone = not (_WORKDIR.value or _PLANNER.value)
        require(alone, "--results", _RESULTS.value, "used without --workdir and --planner")
        from common.eval import leaderboard

        summary = leaderboard.summarise(Path(_RESULTS.value).expanduser(), _ROUTES.value)
        print(leaderboard.as_text(summary), json.dumps(summary), sep="\n")
        return
    if bool(_WORKDIR.value) == bool(_PLANNER.value):
        raise InputError(f"Found {'both' if _WORKDIR.value else 'neither'} of --workdir and --planner; give one.")
    require(
        not (_PLANNER.value and (_REFINE.value or _STAGE.value)),
        "--planner",
        _PLANNER.value,
        "used without --refine and --stage",
    )

    from common.data import store
    from common.eval import protocols
    from common.eval.results import evaluate
    from common.eval.table import as_text
    from common.files import located
    from common.train.run import load_run
    from common.train.workdir import Workdir

    data = Workdir(_WORKDIR.value).config().data if _WORKDIR.value else store.default_config()
    if _SOURCE.value not in (None, data.source):
        data.update(path="", maps="", split_file="", filters=dict.fromkeys(data.filters, ""))
    data.update({flag.name: flag.value for flag in (_SOURCE, _PATH, _MAPS, _CACHE_DIR) if flag.value is not None})
    if _FILTER.value:
        require(data.source in ("nuplan", "navsim"), "The source", data.source, "nuplan or navsim with --filter")
        data.filters[_SPLIT.value], data.only_split = _FILTER.value, _SPLIT.value
    cli.start_jax(data.cache_dir)
    require(bool(_PROTOCOL.value), "--protocol", "", f"one or more of {', '.join(protocols.OFFICIAL)}")
    whole = data.filters[_SPLIT.value] and sys.maxsize  # a benchmark is scored on all its scenes
    episodes = {
        name: _EPISODES.value or (name != "route" and whole) or protocols.OFFICIAL.get(name, 0)
        for name in _PROTOCOL.value
    }
    chosen = [protocols.official(name, count, _REPLAN_HZ.value) for name, count in episodes.items()]
    if _WORKDIR.value:
        drivers = load_run(_WORKDIR.value).drivers(_STAGE.value, refine=_REFINE.value)
    else:
        drivers = [protocols.rule_based(_PLANNER.value, "--planner")]
    parent = located(_WORKDIR.value or Path("runs") / _PLANNER.value)
    result, folder = evaluate(drivers, chosen, data, _SPLIT.value, parent, located(_OUT.value) if _OUT.value else None)
    print(as_text(result))
    print(f"\nWrote result.json, report.html and a CSV file for each protocol in {folder}")


if __name__ == "__main__":
    cli.run(main)
