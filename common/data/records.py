"""Logs, maps and the index as TFDS data sets in ArrayRecord files. A record has one tensor for each array."""

import contextlib
import io
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_type_hints

import numpy as np
import tensorflow_datasets as tfds

_VERSION = "1.0.0"  # of the TFDS layout; the store has a format version of its own
_KEY_RANGE = 2**128


def _as_dict(tree: Any) -> dict[str, Any]:
    """Arrays are stored flat beside their shapes: without TensorFlow, TFDS cannot decode several unknown axes."""
    if isinstance(tree, np.ndarray):
        return {"flat": tree.ravel(), "shape": np.array(tree.shape, np.int64)}
    return {name: _as_dict(field) for name, field in tree._asdict().items()}


def _from_dict(kind: Any, fields: dict[str, Any]) -> Any:
    if "flat" in fields:
        return np.array(fields["flat"]).reshape(fields["shape"].ravel())
    return kind(**{name: _from_dict(hint, fields[name]) for name, hint in get_type_hints(kind).items()})


def _features(example: Any) -> tfds.features.FeatureConnector:
    if isinstance(example, dict):
        return tfds.features.FeaturesDict({name: _features(field) for name, field in example.items()})
    return tfds.features.Tensor(shape=(None,), dtype=example.dtype, encoding="bytes")


class Drivejax(tfds.core.GeneratorBasedBuilder):
    """Writes `load(item)` for each item, in order, under the config `table`."""

    VERSION = tfds.core.Version(_VERSION)

    def __init__(self, directory: pathlib.Path, table: str, items: Sequence[Any], load: Callable[[Any], Any]) -> None:
        self._items, self._load = items, load
        super().__init__(data_dir=directory, config=tfds.core.BuilderConfig(name=table), file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = _features(_as_dict(self._load(self._items[0])))
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        return {"records": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, Any]]:
        # TFDS sorts large data sets on disk, a range of keys at a time. Spreading the keys keeps each range small.
        for number, item in enumerate(self._items):
            yield number * (_KEY_RANGE // len(self._items)), _as_dict(self._load(item))


def write(directory: pathlib.Path, table: str, items: Sequence[Any], load: Callable[[Any], Any]) -> None:
    """Stores named tuples of arrays, possibly nested, that agree in their dtypes and ranks."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        builder = Drivejax(directory, table, items, load)
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))


class Table:
    """Random access to what `write` stored."""

    def __init__(self, directory: pathlib.Path, table: str, kind: type) -> None:
        builder = tfds.builder_from_directory(directory / Drivejax.name / table / _VERSION)
        self._source, self._kind = builder.as_data_source(split="records"), kind

    def __getitem__(self, number: int) -> Any:
        return _from_dict(self._kind, self._source[number])
