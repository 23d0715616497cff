"""Prepares a data source into the cache. `train` does this too when it finds the data missing.

python -m experiments.prepare --source=sumo|argoverse2 [--path=DIR]
python -m experiments.prepare --source=sumo --path=Town01.xodr
"""

from absl import flags

from experiments import cli

_SOURCE = flags.DEFINE_string("source", "sumo", "The data source.")
_PATH = flags.DEFINE_string(
    "path", "", "The folder of a file source. For sumo: an OpenDRIVE or SUMO network, or a folder."
)
_CACHE_DIR = flags.DEFINE_string("cache_dir", "", "Where prepared data is kept. By default ~/.cache/drivejax.")


def main() -> None:
    from common.data import store

    config = store.default_config()
    config.update(source=_SOURCE.value, path=_PATH.value, cache_dir=_CACHE_DIR.value)
    print(f"The data is in {store.prepare(config).directory}")


if __name__ == "__main__":
    cli.run(main)
