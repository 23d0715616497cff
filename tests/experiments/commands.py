"""Running the commands as users do, in a folder with a cache of its own."""

import os
import pathlib
import subprocess
import sys

ROOT = pathlib.Path(__file__).parents[2]


def environment(folder):
    own = {"XDG_CACHE_HOME": str(folder / "cache"), "PYTHONPATH": str(ROOT), "JAX_DISABLE_MOST_OPTIMIZATIONS": "true"}
    return os.environ | own


def command(folder, name, *flags):
    arguments = [sys.executable, "-m", f"experiments.{name}", *flags]
    return subprocess.run(arguments, cwd=folder, env=environment(folder), capture_output=True, text=True, check=False)
