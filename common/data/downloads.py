"""Finding the files of a downloaded data set, reading its filter and split files, and giving each log its split."""

import dataclasses
import functools
import hashlib
import pathlib
import pickle
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, NamedTuple

from common.data.source import SPLITS, Job, printable, refusal, walk
from common.errors import InputError

SECOND_COPY = "It is a second copy; accepted: one of each log, so that none is in two splits."
_LARGEST_LIST = 32 << 20  # bytes; navtrain's filter has 2.4 MB
_FOLDERS = {"train": r"train(val|_.+)?", "validation": "val", "test": "test"}
_NOTHING = ("", "null", "Null", "NULL", "~")
_NUMPY = {
    "numpy": ("dtype", "ndarray"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "numpy._core.numeric": ("_frombuffer",),
    "_codecs": ("encode",),  # how the oldest protocols write bytes
}


def survey(field: str, path: str, accepted: str) -> tuple[pathlib.Path, list[pathlib.Path]]:
    """A folder and the files below it, but for hidden files and sensor data. A clip is listed as its `anno` folder."""
    root = pathlib.Path(path).expanduser().resolve()
    if not path or not root.is_dir():
        raise InputError(f"{field} is {path!r}, which is not a folder; accepted: {accepted}.")
    found = []
    for folder, children, names in walk(root):
        found += [folder / name for name in names if not name.startswith(".")]
        found += [folder / "anno"] * ("anno" in children)
        children[:] = [] if "anno" in children else [name for name in children if not name.endswith("sensor_blobs")]
    return root, found


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if name not in _NUMPY.get(module, ()):
            raise InputError(f"It names {module}.{name}; accepted: a pickle of NumPy arrays and plain values.")
        return super().find_class(module, name)


def unpickle(stream: IO[bytes]) -> Any:
    try:
        return _ArraysOnly(stream).load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(error) from error


@dataclasses.dataclass(frozen=True)
class ListFile:
    """A filter or split file, in YAML or JSON. Every value is text, so a token such as 1234e567 stays as it is."""

    field: str
    file: pathlib.Path = dataclasses.field(repr=False)
    digest: str

    @classmethod
    def find(cls, field: str, name: str, files: Iterable[pathlib.Path]) -> "ListFile":
        """`name` is a path, or the name of one of `files`: val14 also finds val14_split.yaml."""

        def plain(stem: str) -> str:
            return stem.lower().replace("-", "_").removesuffix("_split")

        given = pathlib.Path(name).expanduser()
        listed = (file for file in files if file.suffix in (".yaml", ".yml", ".json") and file.is_file())
        found = [given.resolve()] if given.is_file() else [file for file in listed if plain(file.stem) == plain(name)]
        if len(found) != 1:
            raise InputError(
                f"{field} is {name!r}, which names {' and '.join(map(printable, found)) or 'no file'}; "
                "accepted: the path of a YAML or JSON file, or the name of one file below data.path."
            )
        if found[0].stat().st_size > _LARGEST_LIST:
            raise InputError(f"{field}: {found[0]} is too large; accepted: up to {_LARGEST_LIST >> 20} MB.")
        return cls(field, found[0], hashlib.sha256(found[0].read_bytes()).hexdigest())

    def refuse(self, found: str, accepted: str) -> InputError:
        return InputError(f"{self.field}: {printable(self.file)} {found}; accepted: {accepted}.")

    def get(self, key: str) -> Any:
        return _options(self).get(key)

    def names(self, key: str) -> frozenset[str] | None:
        """None where there is no list, or a Hydra reference stands for one."""
        value = self.get(key)
        if value is None or (isinstance(value, str) and value.startswith("${")):
            return None
        if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
            raise self.refuse(f"has {key}: {str(value)[:40]}", "a list of names, or null")
        return frozenset(value)

    def number(self, key: str) -> float | None:
        value = self.get(key)
        if value is not None and not (re.fullmatch(r"\d*\.?\d+", str(value)) and float(value) > 0):
            raise self.refuse(f"has {key}: {str(value)[:40]}", "a number above 0, or null")
        return None if value is None else float(value)

    def flag(self, key: str) -> bool:
        value = str(self.get(key) or "false").lower()
        if value not in ("true", "yes", "on", "false", "no", "off"):
            raise self.refuse(f"has {key}: {value[:40]}", "true or false")
        return value in ("true", "yes", "on")

    def allow(self, keys: Sequence[str]) -> None:
        """Refuses a file that sets anything else, which would be ignored."""
        if others := [key for key in _options(self) if key not in keys and not key.startswith("_")]:
            raise self.refuse(f"sets {', '.join(others[:4])}", f"a filter that sets only {', '.join(keys)}")


@functools.lru_cache(4)
def _options(listed: ListFile) -> dict[str, Any]:
    import yaml

    try:
        options = yaml.load(listed.file.read_bytes(), yaml.CBaseLoader)
    except yaml.YAMLError as error:
        raise listed.refuse(f"cannot be read ({' '.join(str(error).split())})", "YAML or JSON") from error
    if not isinstance(options, dict):
        raise listed.refuse("has no keys", "a filter or split file as it was published")
    nested = options.get("log_splits")  # nuPlan's splitter
    return {
        key: value for key, value in (nested if isinstance(nested, dict) else options).items() if value not in _NOTHING
    }


def filters_of(config: Any, files: Sequence[pathlib.Path], keys: Sequence[str]) -> dict[str, ListFile]:
    """By split."""
    wanted = [split for split in SPLITS if config.filters[split] and config.only_split in ("", "train", split)]
    filters = {split: ListFile.find(f"data.filters.{split}", config.filters[split], files) for split in wanted}
    for each in filters.values():
        each.allow(keys)
    return filters


class Placed(NamedTuple):
    label: str
    file: pathlib.Path
    split: str | None


def place(
    root: pathlib.Path, logs: Sequence[pathlib.Path], split_file: ListFile | None, filters: Mapping[str, ListFile]
) -> tuple[list[Placed], list[Job]]:
    """The logs to read; and jobs that report second copies, and the logs that a filter names in vain.

    A log's split is that of a filter that names it, or else the split file's, or else that of a folder above it.
    """
    splits: dict[str, str | None] = {}
    files: dict[str, pathlib.Path] = {}
    reports = []
    by_folder = {file: _folder_split(file.relative_to(root)) for file in logs}
    for file in sorted(logs, key=lambda file: by_folder[file] in (None, "train")):
        if files.setdefault(file.stem, file) == file:
            splits[file.stem] = by_folder[file]
        else:
            reports.append(refusal(printable(file.relative_to(root)), SECOND_COPY))
    if split_file:
        lists = {split: split_file.names(key) for split, key in zip(SPLITS, ("train", "val", "test"), strict=True)}
        if not any(lists.values()):
            raise split_file.refuse("lists no logs", "lists under train, val or test")
        splits |= {name: split for split, names in lists.items() for name in names or ()}
    if filters or {splits[name] for name in files} - {None, "train"}:
        splits = {name: split or "train" for name, split in splits.items()}
    else:
        splits = dict.fromkeys(splits)
    named = {split: names for split, each in filters.items() if (names := each.names("log_names")) is not None}
    for split, names in named.items():
        if not names & files.keys():
            raise filters[split].refuse(f"names {len(names)} logs, and none is below data.path", "a filter of its logs")
        reason = f"{filters[split].file.name} names it, but it is missing; accepted: a log below data.path."
        reports += [refusal(name, reason) for name in sorted(names - files.keys())]
        splits |= dict.fromkeys(names, split)
    kept = [
        (file, splits[name]) for name, file in sorted(files.items()) if name in named.get(splits[name] or "", [name])
    ]
    return [Placed(printable(file.relative_to(root)), file, split) for file, split in kept], reports


def _folder_split(relative: pathlib.Path) -> str | None:
    folders = reversed(relative.parent.parts)
    return next((split for name in folders for split, form in _FOLDERS.items() if re.fullmatch(form, name)), None)
