"""Dealing logs, or whole road networks, to the splits where a source names none."""

import hashlib
from collections.abc import Iterable, Sequence

from ml_collections import ConfigDict

from common.data.staging import Entry
from common.errors import InputError


def fractions(config: ConfigDict) -> tuple[float, float]:
    validation, test = config.validation_fraction, config.test_fraction
    if not (validation >= 0 and test > 0 and validation + test < 1):
        raise InputError(
            f"data.validation_fraction is {validation} and data.test_fraction is {test}; "
            "accepted: at least 0 and above 0, with a sum below 1."
        )
    return validation, test


def deal(config: ConfigDict, names: Iterable[str]) -> dict[str, str]:
    """A split for each of two or more distinct names, in the order of their digests."""
    ranked = sorted(set(names), key=lambda name: hashlib.sha256(ascii(name).encode()).hexdigest())
    count, (validation_fraction, test_fraction) = len(ranked), fractions(config)
    test = min(max(round(test_fraction * count), 1), count - 1)
    validation = min(round(validation_fraction * count), count - 1 - test)
    dealt = ["test"] * test + ["validation"] * validation + ["train"] * (count - test - validation)
    return dict(zip(ranked, dealt, strict=True))


def held_out_networks(entries: Sequence[Entry], splits: Sequence[str]) -> str:
    networks = {
        each.map_file: (each.name.rpartition("-")[0], split) for each, split in zip(entries, splits, strict=True)
    }
    if len(networks) == 1:
        return "There is one road network, so it is not held out: the splits differ only in their traffic."
    held_out = [f"{name} ({split})" for name, split in networks.values() if split != "train"]
    return f"Held out: {', '.join(held_out)}."
