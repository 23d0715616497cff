"""Prepares a data source into the cache. `train` does this too when it finds the data missing. Run it again to resume.

python -m experiments.prepare --source=sumo|argoverse2|nuplan|navsim|bench2drive [--path=DIR] [--shard=0/4]
python -m experiments.prepare --config=configs/vd_grpo.py:paper --path=DIR [--config.data.FIELD=VALUE ...]
"""

from absl import flags

from common.errors import InputError
from experiments import cli

_CONFIG = flags.DEFINE_string("config", None, "Prepares what this config trains on, with its filters and splits.")
_SOURCE = flags.DEFINE_string("source", None, "The data source. By default the config's, or sumo.")
_PATH = flags.DEFINE_string(
    "path", None, "The folder of a file source. For sumo: an OpenDRIVE or SUMO network, or a folder."
)
_MAPS = flags.DEFINE_string("maps", None, "The folder of the maps, if it is not below --path.")
_CACHE_DIR = flags.DEFINE_string("cache_dir", None, "Where prepared data is kept. By default ~/.cache/drivejax.")
_SHARD = flags.DEFINE_string("shard", None, "I/N does the Ith of N parts, from 0. A last run without it joins them.")


def main() -> None:
    if cli.overrides and not _CONFIG.value:
        raise InputError(f"Found --config.{next(iter(cli.overrides))} without --config; give both or neither.")

    from common.data import store
    from common.train.config import load_config

    config = load_config(_CONFIG.value, cli.overrides, cli.PACKAGED).data if _CONFIG.value else store.default_config()
    config.update({flag.name: flag.value for flag in (_SOURCE, _PATH, _MAPS, _CACHE_DIR) if flag.value is not None})
    if _SHARD.value is None:
        print(f"The data is in {store.prepare(config).directory}")
        return
    shard, shards = cli.part("--shard", _SHARD.value)
    preparation = store.Preparation(config)
    preparation.do_shard(shard, shards)
    print(f"The shard is in {preparation.directory}. When all {shards} are there, run this without --shard.")


if __name__ == "__main__":
    cli.run(main, takes_overrides=True)
