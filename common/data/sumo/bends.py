"""Giving the bends of a user's network a speed limit of their own, as SUMO's drivers slow down for nothing else."""

import pathlib
from collections.abc import Iterator
from xml.etree import ElementTree

import numpy as np
import scipy

from common import geometry
from common.data.lines import Line, length_of, resample
from common.data.sumo.programs import element, write_xml
from common.data.sumo.roads import allows, shape_of

_ACCELERATION = 2.5  # m/s^2 sideways
_LIMITS = np.array([15, 20, 30, 40, 50, 60, 80, 100]) / 3.6
_WINDOW, _SHORTEST = 9, 15  # metres over which curvature is taken; the shortest stretch with a limit of its own


def write_patches(net: ElementTree.Element, folder: pathlib.Path) -> dict[str, object]:
    """Writes the files that cut edges at their bends, and returns netconvert's options for them. It edits `net`."""
    patches, last_part = [], {}
    for edge in net.findall("edge[@from][@shape]"):
        name, lanes = edge.attrib["id"], [lane for lane in edge.findall("lane") if allows(lane, "passenger")]
        if not lanes:
            continue
        limit = max(float(lane.attrib["speed"]) for lane in lanes)
        (_, first), *rest = _stretches(shape_of(edge), shape_of(lanes[0]), limit)
        splits = []
        for number, (start, speed) in enumerate(rest):
            last_part[edge.attrib["to"], name] = part = f"{name}.bend{number}"
            splits.append(element("split", {"pos": start, "speed": speed, "id": part, "idAfter": part}))
        if splits or first < limit:
            patches.append(element("edge", {"id": name, "speed": first}, *splits))
    write_xml(folder / "bends.xml", "edges", patches)
    write_xml(folder / "crossings.xml", "connections", list(_move_crossings(net, last_part)))
    return {"edge-files": "bends.xml", "connection-files": "crossings.xml"}


def _stretches(axis: Line, lane: Line, limit: float) -> list[tuple[float, float]]:
    """Where along an edge's axis each stretch starts, and the speed at which its outer lane can be driven."""
    axis, lane = (resample(line, max(round(length_of(line)), 1)) for line in (axis, lane))
    if len(lane) <= _WINDOW:
        return [(0.0, limit)]
    steps = np.diff(lane, axis=0)
    turn = np.gradient(np.unwrap(np.arctan2(steps[:, 1], steps[:, 0])))
    safe = np.sqrt(_ACCELERATION / np.maximum(np.abs(scipy.ndimage.uniform_filter1d(turn, _WINDOW)), 1e-6))
    rounded = _LIMITS[np.abs(safe[:, None] - _LIMITS).argmin(axis=1)]
    speeds = np.where(safe < 0.9 * limit, np.minimum(rounded, limit), limit)
    fast = scipy.ndimage.binary_opening(
        scipy.ndimage.minimum_filter1d(speeds == limit, _SHORTEST), np.ones(2 * _SHORTEST)
    )
    cuts = [cut for cut in np.flatnonzero(np.diff(fast)) + 1 if _SHORTEST <= cut <= len(fast) - _SHORTEST]
    starts = [0.0, *(float(geometry.norm(axis - lane[cut]).argmin()) for cut in cuts)]
    return [(start, float(part.min())) for start, part in zip(starts, np.split(speeds, cuts), strict=True)]


def _move_crossings(net: ElementTree.Element, last_part: dict[tuple[str, str], str]) -> Iterator[ElementTree.Element]:
    """Takes out each crossing at the end of an edge that is cut, and gives one over the edge's last part."""
    for crossing in net.findall("edge[@function='crossing']"):
        name, crossed = crossing.attrib["id"], crossing.attrib["crossingEdges"].split()
        junction = name[1:].rpartition("_")[0]
        renamed = [last_part.get((junction, edge), edge) for edge in crossed]
        if renamed == crossed:
            continue
        moved: dict[str, object] = {"node": junction, "edges": " ".join(renamed)}
        for link in [link for link in net.findall("connection") if name in (link.get("from"), link.get("to"))]:
            if link.get("to") == name:
                moved["priority"] = "false" if link.get("state") == "m" else "true"
            if "linkIndex" in link.attrib:
                moved["linkIndex" if link.get("to") == name else "linkIndex2"] = link.attrib["linkIndex"]
            net.remove(link)
        net.remove(crossing)
        yield element("crossing", moved)
