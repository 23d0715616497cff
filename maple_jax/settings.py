"""MAPLE's settings. The defaults are the `paper` preset's; `presets.py` departs from them for small runs."""

import dataclasses

from common.scene import DT

WAYPOINTS, STRIDE = 6, 5  # of a plan, and the steps of 0.1 s between them
INTERVAL = STRIDE * DT
PATH_POINTS = 20  # 1 m apart
LINE_POINTS = 11
RANGE = 51.2  # metres of perception along each axis


@dataclasses.dataclass(frozen=True)
class PerceptionSettings:
    vector: bool = False  # true boxes and map in place of cameras
    blank_images: bool = False  # a control: the same model, without sight
    merge: tuple[int, int, int] = (2, 1, 1)  # frames, rows and columns of patches that make one image token
    width: int = 256  # of the Q-Former's two decoders
    heads: int = 8
    layers: int = 6
    ffn_width: int = 2048
    object_queries: int = 600
    map_queries: int = 300
    scene_queries: int = 256  # in each decoder
    objects: int = 96  # labelled in a scene, the nearest first
    lines: int = 64  # labelled in a scene, and passed on to the backbone
    threshold: float = 0.3  # the score from which a detection counts
    # An aid for short runs: each query starts by looking along its own bearing, this sharply in the sharpest head.
    locality: float = 0.0


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    instruction_tokens: int = 8
    lora_rank: int = 16  # freezes the decoder and trains adapters; 0 trains all of it
    styles: int = 8  # planners in the pool; with 1 all reactive agents share one
    latent: int = 32
    head_width: int = 256
    acceleration: bool = True  # as an input; a planner that sees it tends to copy it
    # Aids for short runs: an agent's four state tokens are summed into one, which also gets this many features of the
    # lines and agents around it, in its own frame. With those, the ego's first token also gets all scene queries.
    summed_tokens: bool = False
    surroundings: int = 0


@dataclasses.dataclass(frozen=True)
class RolloutSettings:
    steps: int = 8  # 1 trains without a rollout
    executed: int = 1  # waypoints of each plan: 1 makes a step 0.5 s, and 3 makes it 1.5 s
    reactive: int = 8  # 0 rolls out the ego alone
    background: int = 23

    @property
    def stride(self) -> int:
        return self.executed * STRIDE

    @property
    def future(self) -> int:
        """Steps of 0.1 s that a rollout and its last plan reach."""
        return (self.steps - 1) * self.stride + WAYPOINTS * STRIDE


@dataclasses.dataclass(frozen=True)
class LossSettings:
    """Weights of the supervised losses, of which 0 leaves one out."""

    detection: float = 1.0
    map: float = 1.0
    light: float = 1.0
    motion: float = 1.0
    state: float = 1.0
    vae: float = 3.0
    regression: float = 3.0
    mean_regression: float = 0.0  # of the plan that the prior's mean gives, which is the one driven at test time
    collision: float = 1.0
    boundary: float = 3.0
    background: float = 1.0
    style: float = 1.0
    path: float = 1.0  # of the path points that the "simlingo" controller steers by


@dataclasses.dataclass(frozen=True)
class TeachingSettings:
    squared: bool = True  # false regresses waypoints by their absolute error
    free_bits: float = 0.05  # nats in each latent dimension
    first_step: float = 1.0  # the weight of the ego's first plan, the only one at test time, against a later one
    forcing: float = 0.5  # the share of the imitation stage over which teacher forcing falls from 1 to 0
    recovery: float = 3.0  # seconds in which a target leads back to the log; 0 jumps there
    drift: float = 5.0  # metres from its log, beyond which an agent has no target
    jitter: tuple[float, float] = (0.0, 0.0)  # deviations of a drawn view from the log's: metres sideways, and radians


@dataclasses.dataclass(frozen=True)
class RewardSettings:
    """Weights of the paper's three kinds of reward."""

    team: float = 1.0  # G
    agent: float = 1.0  # r
    diversity: float = 1.0  # D


@dataclasses.dataclass(frozen=True)
class RLSettings:
    group: int = 8
    credit: str = "team"  # one reward for all, as published; or "agent": its own collisions, terms and pairs
    imitation: float = 0.1  # the weight of the imitation losses
    kl: float = 0.02  # to the imitation stage's priors
    clip: float = 0.2
    updates: int = 1  # on each batch of rollouts; clipping acts from the second on
    # Aids for short runs.
    backbone: bool = True  # false trains the planners alone, so that no rollout is run twice
    speed_jitter: float = 0.0  # the deviation of the ego's first speed from the log's, in m/s
    hard_share: float = 0.0  # of the scenes, drawn from those in which the imitating ego crashes or falls behind
    screened: int = 8000  # training scenes that are driven to find them


@dataclasses.dataclass(frozen=True)
class ServingSettings:
    """They change no weights, so a finished run can be scored again with others."""

    controller: str = "zoo"  # on routes; "simlingo" steers by path points, and "lqr" is nuPlan's tracker
