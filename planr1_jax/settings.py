"""Plan-R1's settings. The defaults are the paper's; `presets.py` departs from them for small runs."""

import dataclasses

STRIDE = 5  # 10 Hz frames in a token
TOKEN_SECONDS = 0.5
HISTORY, HORIZON = 4, 16  # tokens
CLASSES = 3  # vehicles, pedestrians and cyclists have a vocabulary each


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    tokens: int = 1024  # in each vocabulary
    width: int = 128
    heads: int = 8
    blocks: int = 6
    ffn_width: int = 512
    edge_width: int = 128  # of the embeddings of relative geometry
    dropout: float = 0.1  # in pretraining only
    hops: int = 4  # along the lane graph; 0 leaves that attention out
    window: int = 6  # earlier tokens that a node attends to
    map_radius: float = 30.0
    map_neighbours: int = 64  # the most elements within that radius that a node attends to; 0 is no limit
    agent_radius: float = 60.0
    remat: str = "none"  # what the backward pass recomputes: also "cheap", which is all but products, or "full"
    # Two aids for short runs. They add parameters, so the authors' checkpoints need both off.
    rich_edges: bool = False  # scaled Cartesian features, relative motion, and each element's nearest point
    token_geometry: bool = False  # a token's motion feeds its embedding and its logit


@dataclasses.dataclass(frozen=True)
class InputSettings:
    """How many of the nearest agents and map elements the network sees."""

    agents: int = 20  # beside the ego, in training
    plan_agents: int = 60  # the same in closed loop
    lanes: int = 80
    crossings: int = 5
    road_edges: int = 30
    obstacles: int = 30
    lane_points: int = 10  # on each centre line
    links_per_lane: int = 24  # room in the lane graph, on average
    route_focus: float = 0.0  # 0 ranks by distance from the ego, 1 by distance from the route ahead


@dataclasses.dataclass(frozen=True)
class RewardSettings:
    """Weights of the soft terms, and switches for the safety factors that multiply them."""

    comfort: float = 2.0
    ttc: float = 5.0
    speed: float = 2.0
    progress: float = 1.0
    road: bool = True
    collision: bool = True
    obstacle: bool = True
    substeps: int = 5  # collision checks in each token, and in each time-to-collision probe
    extra: tuple[tuple[str, float], ...] = ()  # more soft terms, as ("module:function", weight)


@dataclasses.dataclass(frozen=True)
class RLSettings:
    group: int = 4  # rollouts of each scene
    estimator: str = "stepwise"  # or "pooled", as published
    normalise: str = "constant"  # VD-GRPO; "std" is plain GRPO
    scale: float = 0.1  # the constant
    kl: float = 0.1
    top_k: int = 50  # the policy samples, and is scored, among its likeliest tokens; 0 allows all
    traffic: str = "model"  # or "log", to replay the other agents
    hard_share: float = 0.0  # of the scenes, drawn from those in which the pretrained planner crashes or nearly does
    screened: int = 16_000  # training scenes that are driven to find them
