"""Checks of the config sections that camera methods share."""

from ml_collections import ConfigDict

from common.errors import require
from common.sim.cameras import Rig

_LONGEST_HISTORY = 20  # steps that the protocols show a planner


def require_divisor(config: ConfigDict, field: str, part: object, whole: int, name: str) -> None:
    """`part` is the field's value, or one of its entries."""
    divides = isinstance(part, int) and part > 0 and whole % part == 0
    require(divides, field, config[field], f"a divisor of {name} ({whole})")


def check_sight(config: ConfigDict, merge: str) -> None:
    """Images must cut into whole patches, and those into whole tokens of the size that the field `merge` gives."""
    rig, patch = Rig(**config.rig), config.vit.patch
    rig.check("rig")
    require_divisor(config, "vit.patch", patch, rig.height, "rig.height")
    require_divisor(config, "vit.patch", patch, rig.width, "rig.width")
    require(len(config[merge]) == 3, merge, config[merge], "(frames, rows, columns)")
    wholes = {"the frames": rig.frames, "the rows": rig.height // patch, "the columns": rig.width // patch}
    for part, (name, whole) in zip(config[merge], wholes.items(), strict=True):
        require_divisor(config, merge, part, whole, name)
    short = rig.history <= _LONGEST_HISTORY
    require(short, "rig.frame_stride", rig.frame_stride, "such that the frames span at most 2 s")
