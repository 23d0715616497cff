"""A summary of the result files that Bench2Drive's own harness writes."""

import json
import re
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from common.errors import InputError, require
from common.score import bench2drive

_LARGEST = 64 << 20  # bytes; a file of 220 routes has about one
_FASTEST = 1000.0  # percent of the traffic's speed, above which a checkpoint is left out
_ACCEPTED = "a result file of Bench2Drive's leaderboard, or a folder of them"
_JUNCTIONS = r"(Non)?SignalizedJunction(LeftTurn(EnterFlow)?|RightTurn)|CrossingBicycleFlow|EnterActorFlow"
_CONFLICTS = (
    r"BlockedIntersection|PedestrianCrossing|OppositeVehicle(TakingPriority|RunningRedLight)"
    r"|VehicleTurningRoute(Pedestrian)?"
)
_ABILITIES = {  # and the names of their scenarios
    "overtaking": r"(Accident|ConstructionObstacle|HazardAtSideLane|ParkedObstacle|VehicleOpensDoor)(TwoWays)?",
    "merging": rf"{_JUNCTIONS}|Highway(Exit|CutIn)|Interurban(Advanced)?ActorFlow|MergerIntoSlowTraffic(V2)?"
    r"|ParkingExit|SequentialLaneChange",
    "emergency_brake": rf"{_CONFLICTS}|DynamicObjectCrossing|HardBreakRoute|Parking(CutIn|CrossingPedestrian)"
    r"|StaticCutIn|ControlLoss",
    "give_way": r"InvadingTurn|YieldToEmergencyVehicle",
    "traffic_signs": rf"{_JUNCTIONS}|{_CONFLICTS}|T_Junction|Vanilla\w+",
}

type Route = dict[str, Any]


def summarise(path: Path, routes: int) -> dict[str, Any]:
    """In percent. Of the `routes` that were to be driven, a missing one scores 0, but counts for no ability.

    Each ability is a pair of bounds, which differ only for traffic signs: a failed route still counts there if it got
    through its first junction lawfully, and only CARLA's map says where that is.
    """
    try:
        records = _records(path)
        require(len(records) <= routes, "--routes", routes, f"at least the {len(records)} routes in {path}")
        return _summary(records, routes)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"--results: {path} cannot be read ({error!r}); accepted: {_ACCEPTED}.") from error


def _records(path: Path) -> list[Route]:
    """Each route once: a merged file may lie beside its parts."""
    found: dict[str, Route] = {}
    for file in sorted(path.glob("[!.]*.json")) if path.is_dir() else [path]:
        if file.stat().st_size > _LARGEST:
            raise InputError(f"--results: {file} is too large; accepted: up to {_LARGEST >> 20} MB.")
        try:
            content = json.loads(file.read_bytes())
        except ValueError as error:
            raise InputError(f"--results: {file} is not whole JSON ({error}); accepted: {_ACCEPTED}.") from error
        for record in content["_checkpoint"]["records"] if "_checkpoint" in content else ():
            name, status = record["route_id"], record["status"]
            known = status in ("Started", "Completed", "Perfect") or status.startswith("Failed")
            require(known, f"In {file}, the status of {name}", status, "Started, Completed, Perfect or Failed")
            if found.setdefault(name, record)["scores"] != record["scores"]:
                raise InputError(f"--results: {path} has two results for {name}; accepted: those of one evaluation.")
    if not found:
        raise InputError(f"--results: {path} has no routes; accepted: {_ACCEPTED}.")
    return list(found.values())


def _summary(records: list[Route], routes: int) -> dict[str, Any]:
    counts = {
        name: np.array([len(each["infractions"][name]) for each in records]) for name in records[0]["infractions"]
    }
    completion = np.array([each["scores"]["score_route"] for each in records], float) / 100
    completed = np.array([each["status"] in ("Completed", "Perfect") for each in records])
    success = bench2drive.success(bench2drive.Record(completion, completed, np.zeros(len(records)), counts))
    lawful = counts["red_light"] + counts["stop_infraction"] == 0
    abilities = {}
    for name, scenarios in _ABILITIES.items():
        own = np.array([bool(re.fullmatch(rf"({scenarios})_\d+", each["scenario_name"])) for each in records])
        second = lawful & (name == "traffic_signs")
        bounds = success | (second & (completion >= 1)), success | (second & (completion > 0))
        abilities[name] = [100 * float(each[own].mean()) for each in bounds] if own.any() else None
    if all(abilities.values()):
        abilities["mean"] = np.mean(list(abilities.values()), axis=0).tolist()  # type: ignore[arg-type]
    speeds = [statistics.mean(each) for each in map(_relative_speeds, records) if each]
    return {
        "routes": routes,
        "missing": routes - len(records),
        "driving_score": sum(each["scores"]["score_composed"] for each in records) / routes,
        "success_rate": 100 * int(success.sum()) / routes,
        "efficiency": statistics.mean(speeds) if speeds else None,
        "abilities": abilities,
    }


def _relative_speeds(record: Route) -> list[float]:
    found = re.findall(r"([\d.]+)%", " ".join(record["infractions"]["min_speed_infractions"]))
    return [speed for speed in map(float, found) if speed <= _FASTEST]


def as_text(summary: dict[str, Any]) -> str:
    figures = {name: [summary[name]] for name in ("driving_score", "success_rate", "efficiency")} | summary["abilities"]
    lines = [f"Bench2Drive, {summary['routes']} routes, of which {summary['missing']} are missing and score 0"]
    for name, bounds in figures.items():
        shown = dict.fromkeys(f"{each:.2f}" for each in bounds or () if each is not None)
        lines.append(f"{'ability_mean' if name == 'mean' else name:17}{' to '.join(shown) or '-'}")
    return "\n".join(lines)
