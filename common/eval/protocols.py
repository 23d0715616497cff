"""The ways to score a planner on a scene, and the rule-based planners to compare with."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from common import geometry
from common.arrays import Array, Bool, Float, StaticInt
from common.errors import require
from common.method import Method, Outcome, Params, Planner, Replay
from common.scene import DT, Kind, Scene, Tracks, View
from common.score import nuplan, pdms
from common.sim import closed_loop, idm_planner, pdm_closed, replay

PLANNERS: dict[str, Callable[[], Planner]] = {
    "log": replay.Replay,
    "idm": idm_planner.IDMPlanner,
    "pdm_closed": pdm_closed.PDMClosed,
}
OFFICIAL = ("nr_cls", "r_cls", "pdms")
_PDMS_SCORES = ("no_at_fault_collisions", "drivable_area_compliance", "time_to_collision", "comfort", "ego_progress")
_PLAN_POINTS = 17  # drawn of each plan


class Driver(NamedTuple):
    name: str
    planner: Planner
    params: Params
    digest: str = ""  # of the parameters


class Judge(NamedTuple):
    """A function from parameters and a scene to an outcome, and the parameters to call it with."""

    name: str
    outcome: Callable[[Params, Scene], Outcome]
    params: Params
    digest: str


@dataclasses.dataclass(frozen=True)
class Protocol:
    name: str  # also that of its main score
    version: str
    view: View
    scenes: int  # at most
    run: Callable[[Planner, Params, Scene], Outcome]
    baselines: tuple[Judge, ...] = ()
    steps: int = 0  # the official length of an episode; 0 if the protocol is not an official one
    replan_every: int | None = None  # steps; None plans once

    def judge(self, driver: Driver) -> Judge:
        return Judge(driver.name, functools.partial(self.run, driver.planner), driver.params, driver.digest)


def rule_based(name: str, field: str) -> Driver:
    require(name in PLANNERS, field, name, f"one of {', '.join(PLANNERS)}")
    return Driver(name, PLANNERS[name](), {})


def official(
    name: str, scenes: int, replan_hz: float, baselines: Sequence[Driver], fields: Mapping[str, str]
) -> Protocol:
    """`fields` gives the names by which the user knows "protocol" and "replan_hz"."""
    require(name in OFFICIAL, fields["protocol"], name, f"one of {', '.join(OFFICIAL)}")
    every = round(1 / (replan_hz * DT)) if 0.1 <= replan_hz <= 10 else 0
    whole = every and abs(every * replan_hz * DT - 1) < 1e-3
    require(bool(whole), fields["replan_hz"], replan_hz, "10 divided by a whole number, such as 10, 5, 2 or 1")
    if name == "pdms":
        protocol = Protocol(name, "NAVSIM v1.1", pdms.VIEW, scenes, _plan_once, steps=pdms.STEPS)
    else:
        run = functools.partial(_closed_loop, name, every)
        view = closed_loop.VIEW
        protocol = Protocol(name, "nuplan-devkit 1.2.2", view, scenes, run, steps=view.future, replan_every=every)
    return dataclasses.replace(protocol, baselines=tuple(map(protocol.judge, baselines)))


def of_run(settings: ConfigDict, method: Method) -> list[Protocol]:
    """The method's own protocol, then the official ones that the `eval` section of a config names."""
    fixed = [Judge(name, lambda _, scene, f=f: f(scene), {}, "") for name, f in method.baselines.items()]  # type: ignore[misc]
    own = Protocol("reward", "1", method.view, settings.scenes, lambda _, *rest: method.assess(*rest), tuple(fixed))
    baselines = [rule_based(name, "eval.baselines") for name in settings.baselines]
    fields = {"protocol": "eval.protocols", "replan_hz": "eval.replan_hz"}
    return [
        own,
        *(official(name, settings.episodes, settings.replan_hz, baselines, fields) for name in settings.protocols),
    ]


def _closed_loop(name: str, every: int, planner: Planner, params: Params, scene: Scene) -> Outcome:
    episode = closed_loop.drive(planner, params, scene, jax.random.key(0), reactive=name == "r_cls", replan_every=every)
    judged, rules = nuplan.score(scene, episode), nuplan.SCORES[1:]
    scores = {name: judged["score"]} | {f"{name}.{each}": judged[each] for each in (*rules, "invalid", "complete")}
    assert episode.plans is not None
    drawn = np.linspace(0, episode.plans.shape[1] - 1, _PLAN_POINTS).astype(int)
    plans = episode.plans[np.arange(len(episode.valid)) // every][:, drawn, :2]
    failures = {rule: judged[f"{rule}_step"] for rule in rules}
    return Outcome(scores, _replay(scene, episode.ego[:, :3], episode.objects, episode.valid, failures, plans))


def _plan_once(planner: Planner, params: Params, scene: Scene) -> Outcome:
    state, start = planner.init_state(), jnp.zeros(3)
    if isinstance(planner, closed_loop.Privileged):
        state = planner.brief(params, scene, jnp.int32(0), start)
    plan = planner.plan(params, state, scene.observe(), jax.random.key(0))[0]
    dense = pdms.densify(start if plan.start is None else plan.start, plan.poses, int(plan.stride))
    proposal = dense[np.arange(pdms.KEYFRAME_STRIDE, pdms.STEPS + 1, pdms.KEYFRAME_STRIDE).clip(max=len(dense) - 1)]
    judged = jax.tree.map(lambda each: each[0], pdm_closed.score(scene, proposal[None]))
    scores = {"pdms": judged["score"]} | {
        f"pdms.{each}": judged[each] for each in (*_PDMS_SCORES, "invalid", "complete")
    }
    steps = pdms.STEPS + 1
    objects = scene.objects.during(slice(scene.present, scene.present + steps))
    plans = jnp.broadcast_to(proposal[:, :2], (steps, len(proposal), 2))
    failures = {rule: judged[f"{rule}_step"] for rule in _PDMS_SCORES[:3]}
    return Outcome(scores, _replay(scene, judged["states"][:, :3], objects, jnp.ones(steps, bool), failures, plans))


def _replay(
    scene: Scene,
    ego: Float[Array, "step 3"],
    objects: Tracks,
    counted: Bool[Array, "step"],
    failures: dict[str, Array],
    plans: Float[Array, "step point 2"],
) -> Replay:
    body = scene.ego.body
    return Replay(
        centre=jnp.concatenate([geometry.advance(ego, body.axle_to_centre)[None], objects.pose]),
        size=jnp.concatenate([body.size[None], objects.size])[:, :2],
        kind=jnp.append(Kind.VEHICLE, objects.kind),
        valid=jnp.concatenate([counted[None], objects.valid & counted]),
        stride=StaticInt(1),
        failures=failures,
        plans=plans,
    )
