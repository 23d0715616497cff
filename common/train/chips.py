"""Accelerators' published sizes, and the names of their topologies."""

import re
from typing import NamedTuple

from common.errors import require


class Chip(NamedTuple):
    platform: str
    kind: str  # a pattern for JAX's `device_kind`
    teraflops: float  # dense, in bfloat16
    gibibytes: int
    cores: int = 1  # what the number in a topology's name counts, for each device


CHIPS = {
    "v4": Chip("tpu", "TPU v4", 275, 32, 2),
    "v5e": Chip("tpu", "TPU v5e|TPU v5 lite", 197, 16),
    "v5p": Chip("tpu", "TPU v5p?", 459, 95, 2),
    "v6e": Chip("tpu", "TPU v6e|TPU v6 lite", 918, 32),
    "a100": Chip("cuda", "NVIDIA A100.*", 312, 80),
    "h100": Chip("cuda", "NVIDIA H100 80GB HBM3", 989, 80),
    "h200": Chip("cuda", "NVIDIA H200", 989, 131),
}


def peak_teraflops(device_kind: str) -> float | None:
    return next((chip.teraflops for chip in CHIPS.values() if re.fullmatch(chip.kind, device_kind)), None)


def topology(name: str) -> tuple[Chip, int]:
    """From a name such as v5e-256 to the chip and the number of devices."""
    found = re.fullmatch(rf"({'|'.join(CHIPS)})-([1-9]\d{{0,4}})", name.strip().lower().replace("v5litepod", "v5e"))
    accepted = f"CHIP-COUNT, such as v5e-256, with one of {', '.join(CHIPS)}; v4 and v5p count two cores for each chip"
    require(bool(found and int(found[2]) % CHIPS[found[1]].cores == 0), "--dry_run", name, accepted)
    assert found
    return CHIPS[found[1]], int(found[2]) // CHIPS[found[1]].cores
