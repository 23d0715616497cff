"""ReflectDrive-2's settings. The defaults are the `paper` preset's; `presets.py` departs from them for small runs."""

import dataclasses

WAYPOINTS, STRIDE = 8, 5  # 0.5 s apart
SLOTS = 2 * WAYPOINTS  # x1, y1, ..., x8, y8; the last two are the goal
MASK = -1


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    merge: tuple[int, int, int] = (1, 2, 2)  # frames, rows and columns of patches that make one prefix token
    instruction_tokens: int = 8
    edit_slots: int = 4  # rewritten in each round of AutoEdit
    goal_top_k: int = 256  # cells that may become candidate goals
    nms_radius: float = 1.2
    blank_images: bool = False  # a control: the same model, without sight
    # An aid for short runs: logits are peaks around predicted positions, rather than one free weight for each bin.
    geometric: bool = False
    goal_modes: int = 6  # peaks of the geometric goal head


@dataclasses.dataclass(frozen=True)
class ServingSettings:
    """How a plan is decoded. They change no weights, so a finished run can be scored again with others."""

    draft_rounds: int = 3
    edit_rounds: int = 3  # 0 turns AutoEdit off
    best_of: int = 6  # goals that the oracle chooses among
    prefix_cache: bool = True  # false computes the prefix again in every pass
    asd: bool = False  # Alternating Step Decode: every other frame only edits the last plan


@dataclasses.dataclass(frozen=True)
class LossSettings:
    """The supervised stage. A weight of 0 leaves that loss out."""

    dlm: float = 1.0
    goal: float = 1.0
    sap: float = 1.0
    field: float = 0.1
    goal_visible: float = 0.75  # the share of masked samples that keep their goal
    stretch: float = 0.3  # SAP scales arc length by up to this much either way
    rotation: float = 0.1  # and turns the path by up to this many radians
    field_pool: int = 4  # bins on each side of a cell of the field
    field_tolerance: float = 0.2  # metres off the road that cost nothing
    field_cap: float = 5.0


@dataclasses.dataclass(frozen=True)
class RLSettings:
    goals: int = 4
    drafts: int = 2  # of each goal
    draft_rounds: int = 3
    edit_rounds: int = 3  # 0 rewards the draft alone
    goal_temperature: float = 1.0  # of the order in which NMS takes goals; 0 takes the likeliest first
    credit: str = "changed"  # slots that changed, as published; or all "selected" slots, which is unbiased
    clip: float = 0.2
    updates: int = 1  # on each batch of rollouts; clipping acts from the second on
    goal: float = 1.0  # the weight of the goal's term
    kl: float = 0.02
