"""Hosts a run's planner for the official harnesses of nuPlan, NAVSIM and Bench2Drive.

python -m experiments.serve --workdir=DIR [--stage=NAME] [--refine] [--maps=DIR] [--port=8642]
"""

import functools
import os

from absl import flags

from experiments import cli

_WORKDIR = flags.DEFINE_string("workdir", None, "The run to serve.", required=True)
_STAGE = flags.DEFINE_string("stage", None, "The stage to serve. By default the last that has finished.")
_REFINE = flags.DEFINE_bool("refine", False, "Adds Plan-R1's rule-based post-processing.")
_MAPS = flags.DEFINE_string("maps", None, "nuPlan's maps, for its simulation. By default those of the run's data.")
_HOST = flags.DEFINE_string("host", "127.0.0.1", "Where to listen. Anyone who can reach it may use the server.")
_PORT = flags.DEFINE_integer("port", 8642, "0 takes any free port.", lower_bound=0, upper_bound=65535)


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # CARLA may share the GPU

    from common.adapters import clients, server
    from common.adapters.pilot import Pilot
    from common.data.nuplan import maps
    from common.eval import protocols
    from common.train.run import load_run
    from common.train.workdir import Workdir

    data = Workdir(_WORKDIR.value).config().data
    cli.start_jax(data.cache_dir)
    data.maps = _MAPS.value or data.maps
    find_maps = functools.partial(maps.atlas, data)
    if _MAPS.value:
        find_maps()  # a mistake is reported now, and not to the first client
    listener, run = server.listen(_HOST.value, _PORT.value), load_run(_WORKDIR.value)
    driver = run.drivers(_STAGE.value and [_STAGE.value], refine=_REFINE.value)[-1]
    view = protocols.official("nr_cls", 1, 10.0).view if _REFINE.value else run.method.view
    service = server.Service(Pilot(driver, view), find_maps)
    print(f"The harnesses' clients are in {clients.__path__[0]}")
    print(f"Serving {driver.name} at {_HOST.value}:{listener.getsockname()[1]}. Ctrl-C stops it.", flush=True)
    server.serve(service, listener)


if __name__ == "__main__":
    cli.run(main)
