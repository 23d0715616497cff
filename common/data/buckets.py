"""Logs and maps in a bucket. Their readers need real files, so each host keeps a copy in its cache."""

import copy
import hashlib
import os
import shutil
from pathlib import Path

from etils import epath
from ml_collections import ConfigDict

from common import locks
from common.data.source import cache_folder, writable
from common.errors import InputError, require
from common.files import AnyPath, copy_file, files_below, is_remote, located


def local_copies(config: ConfigDict) -> ConfigDict:
    """The `data` section of a config, with local folders in place of `gs://` ones."""
    config = copy.deepcopy(config)
    for field in (each for each in ("path", "maps") if is_remote(config[each])):
        source, copies = located(config[field]), writable(cache_folder(config.cache_dir) / "copies")
        require(source.is_dir(), f"data.{field}", config[field], "a folder")
        target = writable(copies / hashlib.sha256(str(source).encode()).hexdigest()[:16] / source.name)
        with locks.holding(target.parent, wait=True):
            _mirror(source, target)
        config[field] = str(target)
    return config


def _mirror(source: AnyPath, target: Path) -> None:
    """Makes a local folder hold the same files as a remote one, with the same times. Only what differs is copied."""
    wanted = {name: epath.Path(source / name).stat() for name in files_below(source)}
    held = {name: epath.Path(target / name).stat() for name in files_below(target)}
    kept = {n for n in wanted.keys() & held if (held[n].length, held[n].mtime) == (wanted[n].length, wanted[n].mtime)}
    needed, free = sum(wanted[name].length for name in wanted.keys() - kept), shutil.disk_usage(target).free
    if needed > free:
        raise InputError(
            f"{source} needs {needed / 1e9:,.1f} GB in {target}, but {free / 1e9:,.1f} GB are free. "
            "Mount the bucket with gcsfuse, and give that folder instead."
        )
    for name in held.keys() - kept:
        (target / name).unlink()
    for name in wanted.keys() - kept:
        copy_file(source / name, target / name)
        os.utime(target / name, (wanted[name].mtime,) * 2)
    for folder, _, _ in target.walk():
        os.utime(folder, (0, 0))  # a folder's time is part of a fingerprint, on which all hosts must agree
