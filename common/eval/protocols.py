"""The ways to score a planner on a scene or a course, and the rule-based planners to compare with."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from common import geometry
from common.arrays import Array, Bool, Float, StaticInt
from common.data.courses import Courses
from common.data.loader import Windows
from common.data.store import Store
from common.errors import require
from common.method import Method, Outcome, Params, Plan, Planner, Replay
from common.scene import DT, Kind, Scene, Tracks, View
from common.score import course as course_rules
from common.score import nuplan, pdms
from common.sim import cameras, closed_loop, course, course_drivers, idm_planner, pdm_closed, replay
from common.sim.pdm_refine import Refined

PLANNERS: dict[str, Callable[[], Planner]] = {
    "log": replay.Replay,
    "constant_velocity": replay.ConstantVelocity,
    "idm": idm_planner.IDMPlanner,
    "pdm_closed": pdm_closed.PDMClosed,
    "standing": course_drivers.Standing,
    "along_route": course_drivers.AlongRoute,
    "expert": course_drivers.Expert,
}
OFFICIAL = {"nr_cls": 500, "r_cls": 500, "pdms": 500, "route": 220}  # and the usual number of episodes
_PLAN_POINTS = 17  # drawn of each plan


class Driver(NamedTuple):
    name: str
    planner: Planner
    params: Params
    digest: str = ""  # of the parameters


class Entry(NamedTuple):
    """A function that drives a scene, and the parameters to call it with."""

    name: str
    drive: Callable[[Params, Any], Any]
    params: Params
    digest: str
    program: Hashable  # the same for entries whose functions are


@dataclasses.dataclass(frozen=True)
class Protocol:
    """Driving and judging are compiled apart, so that all planners share one judge."""

    name: str  # also that of its main score
    version: str
    view: View
    scenes: int  # at most
    drive: Callable[[Planner, Params, Any], Any]  # of one of the `cases`: a scene, or a course
    judge: Callable[[Any, Any], Outcome]
    baselines: tuple[Entry, ...] = ()
    steps: int = 0  # the official length of an episode; 0 if the protocol is not an official one
    replan_every: int | None = None  # steps; None plans once
    official_every: int | None = None
    cases: Callable[[Store, str, View, int], Windows | Courses] = Windows
    switches: Params = dataclasses.field(default_factory=dict)  # join the parameters, so protocols can share a program

    def admits(self, planner: Planner) -> bool:
        """A course has no log to replay, and a logged scene no scripts to read. A method's own protocol drives by
        itself, so it would not post-process."""
        if not self.steps:
            return not isinstance(planner, Refined)
        return not isinstance(planner, closed_loop.Privileged if self.cases is Courses else course.Insider)

    def seen_by(self, planner: Planner) -> "Protocol":
        """One that plans once shows real images. They cannot follow a simulated ego, so the others draw theirs."""
        return self if self.replan_every else dataclasses.replace(self, view=cameras.with_images(self.view, planner))

    def enter(self, driver: Driver) -> Entry:
        drive = functools.partial(self.drive, driver.planner)
        return Entry(driver.name, drive, driver.params | self.switches, driver.digest, (self.drive, id(driver.planner)))


def rule_based(name: str, field: str) -> Driver:
    require(name in PLANNERS, field, name, f"one of {', '.join(PLANNERS)}")
    return Driver(name, PLANNERS[name](), {})


def official(
    name: str,
    scenes: int,
    replan_hz: float,
    baselines: Sequence[Driver] = (),
    fields: tuple[str, str] = ("--protocol", "--replan_hz"),
) -> Protocol:
    """`fields` are the names by which the user knows the protocol and the rate. "route" always replans at 2 Hz.

    Baselines that cannot drive the protocol are left out.
    """
    require(name in OFFICIAL, fields[0], name, f"one of {', '.join(OFFICIAL)}")
    every = round(1 / (replan_hz * DT)) if 0.1 <= replan_hz <= 10 else 0
    whole = every and abs(every * replan_hz * DT - 1) < 1e-3
    require(bool(whole), fields[1], replan_hz, "10 divided by a whole number, such as 10, 5, 2 or 1")
    if name == "pdms":
        protocol = Protocol(
            name, "NAVSIM v1.1", _for_planners(pdms.VIEW), scenes, _propose, _judge_proposal, steps=pdms.STEPS
        )
    elif name == "route":
        rates, view = (course.REPLAN_EVERY,) * 2, _for_planners(course.VIEW)
        protocol = Protocol(
            name, "drivejax route 1", view, scenes, _drive_course, _judge_course, (), course.STEPS, *rates, Courses
        )
    else:
        drive, view = _episodes(every), _for_planners(closed_loop.VIEW)
        protocol = Protocol(name, "nuplan-devkit 1.2.2", view, scenes, drive, _judge_episode, (), view.future, every, 1)
        protocol = dataclasses.replace(protocol, switches={"reactive": np.array(name == "r_cls")})
    entries = (protocol.enter(driver) for driver in baselines if protocol.admits(driver.planner))
    return dataclasses.replace(protocol, baselines=tuple(entries))


def _for_planners(view: View) -> View:
    """Adds the map layers that planners read and the scorers do not."""
    return cameras.with_layers(dataclasses.replace(view, road_edges=(128, 1024), crossings=(64, 512)))


def of_run(settings: ConfigDict, method: Method) -> list[Protocol]:
    """The method's own protocol if it has one, then the official ones that the `eval` section of a config names."""
    baselines = [rule_based(name, "eval.baselines") for name in settings.baselines]
    rest = settings.episodes, settings.replan_hz, baselines, ("eval.protocols", "eval.replan_hz")
    named = [official(name, *rest).seen_by(method.planner) for name in dict.fromkeys(settings.protocols)]
    if (drive := method.drive) is None or method.judge is None:
        require(bool(named), "eval.protocols", (), "one or more, as the method has no score of its own")
        return named
    entries = tuple(Entry(name, each, {}, "", each) for name, each in method.baselines.items())
    own = Protocol("reward", "1", method.view, settings.scenes, lambda _, *rest: drive(*rest), method.judge, entries)
    return [own, *named]


@functools.cache  # so that both kinds of traffic have the same program
def _episodes(every: int) -> Callable:
    return functools.partial(_drive_episode, every)


def _drive_episode(every: int, planner: Planner, params: Params, scene: Scene) -> nuplan.Episode:
    """Its plans are cut down to what the report draws: the one in force at each step."""
    params = dict(params)
    reactive = params.pop("reactive")
    episode = closed_loop.drive(planner, params, scene, jax.random.key(0), reactive=reactive, replan_every=every)
    assert episode.plans is not None
    drawn = np.linspace(0, episode.plans.shape[1] - 1, _PLAN_POINTS).astype(int)
    return episode._replace(plans=episode.plans[:, drawn][np.arange(len(episode.valid)) // every])


def _judge_episode(scene: Scene, episode: nuplan.Episode) -> Outcome:
    judged = nuplan.score(scene, episode)
    failures = {rule: judged[f"{rule}_step"] for rule in nuplan.SCORES[1:]}
    shown = _replay(scene, episode.ego[:, :3], episode.objects, episode.valid, failures, episode.plans)
    return Outcome({name: judged[name] for name in (*nuplan.SCORES, "invalid", "complete")}, shown)


def _drive_course(planner: Planner, params: Params, case: course.Course) -> course_rules.Episode:
    return course.drive(planner, params, case, jax.random.key(0))


def _judge_course(case: course.Course, episode: course_rules.Episode) -> Outcome:
    scores, failures = course_rules.score(case.scene, case.task, episode)
    plans = episode.plans[(np.arange(len(episode.valid)) // course.REPLAN_EVERY).clip(max=len(episode.plans) - 1)]
    return Outcome(scores, _replay(case.scene, episode.ego[:, :3], episode.objects, episode.valid, failures, plans))


def _propose(planner: Planner, params: Params, scene: Scene) -> Plan:
    state, start = planner.init_state(), jnp.zeros(3)
    if isinstance(planner, closed_loop.Privileged):
        state = planner.brief(params, scene, jnp.int32(0), start)
    plan = planner.plan(params, state, scene.observe(), jax.random.key(0))[0]
    keyframes = closed_loop.at_every_step(plan, start, pdms.STEPS)[pdms.KEYFRAME_STRIDE :: pdms.KEYFRAME_STRIDE]
    return Plan(keyframes, StaticInt(pdms.KEYFRAME_STRIDE), complete=jnp.asarray(plan.complete))


def _judge_proposal(scene: Scene, proposal: Plan) -> Outcome:
    judged = jax.tree.map(lambda each: each[0], pdm_closed.score(scene, proposal.poses[None]))
    judged["complete"] &= proposal.complete
    plans = jnp.broadcast_to(proposal.poses, (pdms.STEPS + 1, *proposal.poses.shape))
    scores = {name: judged[name] for name in ("score", *pdms.SUB_SCORES, "invalid", "complete")}
    return Outcome(scores, proposal_replay(scene, judged)._replace(plans=plans))


def proposal_replay(scene: Scene, judged: dict[str, Array]) -> Replay:
    """The simulated drive of one proposal, from what `pdms.score` says of it."""
    steps = pdms.STEPS + 1
    objects = scene.objects.during(slice(scene.present, scene.present + steps))
    failures = {rule: judged[f"{rule}_step"] for rule in ("collision", "off_road", "ttc")}
    return _replay(scene, judged["states"][:, :3], objects, jnp.ones(steps, bool), failures, None)


def _replay(
    scene: Scene,
    ego: Float[Array, "step 3"],
    objects: Tracks,
    counted: Bool[Array, "step"],
    failures: dict[str, Array],
    plans: Float[Array, "step point 3"] | None,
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
