"""Logs, maps and the index as TFDS data sets in ArrayRecord files. A record has one tensor for each array.

Each file is written where its records are made, and `publish` only renames files, so nothing is written twice.
"""

import functools
import json
import pathlib
from collections.abc import Sequence
from typing import Any, NamedTuple, get_type_hints

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from tensorflow_datasets.core.dataset_info import DatasetInfoFileError

from common.errors import InputError
from common.files import replacing

FOLDER, _SPLIT, _FORMAT = "drivejax", "records", "array_record"
_VERSION = "1.0.0"  # of the TFDS layout; the store has a format version of its own
_DAMAGED = "cannot be read. Delete its store, and it will be prepared again."
_fields = functools.cache(get_type_hints)


class Shard(NamedTuple):
    file: pathlib.Path
    length: int


def _as_dict(tree: Any) -> dict[str, Any]:
    """Arrays are stored flat beside their shapes: without TensorFlow, TFDS cannot decode several unknown axes."""
    if isinstance(tree, np.ndarray):
        return {"flat": tree.ravel(), "shape": np.array(tree.shape, np.int64)}
    return {name: _as_dict(field) for name, field in tree._asdict().items()}


def _from_dict(kind: Any, fields: dict[str, Any]) -> Any:
    if "flat" in fields:
        return np.array(fields["flat"]).reshape(fields["shape"].ravel())
    return kind(**{name: _from_dict(hint, fields[name]) for name, hint in _fields(kind).items()})


def layout(tree: Any) -> str:
    """The names and dtypes of a named tuple of arrays, possibly nested. All records of a table must agree in them."""
    return json.dumps(_as_dict(tree), default=lambda array: array.dtype.name)


@functools.cache
def _features(described: str) -> tfds.features.FeaturesDict:
    def tensor(field: Any) -> Any:
        return tfds.features.Tensor(shape=(None,), dtype=np.dtype(field), encoding="bytes")

    def group(fields: dict[str, Any]) -> Any:
        return tfds.features.FeaturesDict({k: tensor(v) if isinstance(v, str) else v for k, v in fields.items()})

    return json.loads(described, object_hook=group)


def encode(tree: Any) -> bytes:
    return _features(layout(tree)).serialize_example(_as_dict(tree))


def write(file: pathlib.Path, encoded: Sequence[bytes]) -> None:
    with replacing(file) as partial:
        writer = ArrayRecordWriter(str(partial), "group_size:1")
        for record in encoded:
            writer.write(record)
        writer.close()


def _template(directory: pathlib.Path, table: str) -> tfds.core.ShardedFileTemplate:
    folder = directory / FOLDER / table / _VERSION
    return tfds.core.ShardedFileTemplate(data_dir=folder, dataset_name=FOLDER, split=_SPLIT, filetype_suffix=_FORMAT)


def publish(directory: pathlib.Path, table: str, shards: Sequence[Shard], described: str) -> None:
    """Moves the files into a data set, in order. It can be repeated after a kill."""
    template = _template(directory, table)
    template.data_dir.mkdir(parents=True, exist_ok=True)
    for shard, target in zip(shards, template.sharded_filepaths(len(shards)), strict=True):
        if not target.exists():
            shard.file.replace(target)
    split = tfds.core.SplitInfo(_SPLIT, [shard.length for shard in shards], 0, filename_template=template)
    tfds.folder_dataset.write_metadata(
        data_dir=template.data_dir, features=_features(described), split_infos=[split], check_data=False
    )


class Table:
    """Random access to a published data set. No file stays open: a large one has more than a process may hold."""

    def __init__(self, directory: pathlib.Path, table: str, kind: type) -> None:
        self._template, self._kind = _template(directory, table), kind
        try:
            info = tfds.builder_from_directory(self._template.data_dir).info
        except (OSError, ValueError, DatasetInfoFileError) as error:
            raise InputError(f"{self._template.data_dir} {_DAMAGED}") from error
        self._features, self._starts = info.features, np.cumsum([0, *info.splits[_SPLIT].shard_lengths])

    def __getitem__(self, number: int) -> Any:
        shard = int(np.searchsorted(self._starts, number, side="right")) - 1
        file = self._template.sharded_filepath(shard_index=shard, num_shards=len(self._starts) - 1)
        reader = ArrayRecordReader(str(file), "readahead_buffer_size:0,max_parallelism:0")
        try:
            (record,) = reader.read([number - int(self._starts[shard])])
            reader.close()
        except (RuntimeError, IndexError) as error:
            raise InputError(f"{file} {_DAMAGED}") from error
        return _from_dict(self._kind, self._features.deserialize_example_np(record))
