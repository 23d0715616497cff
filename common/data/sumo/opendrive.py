"""OpenDRIVE to a SUMO network. netconvert reads the roads and the lights; stop and yield signs are read here."""

import collections
import pathlib
from collections.abc import Iterator
from xml.etree import ElementTree

from common.data.sumo.network import CONNECTOR_OPTIONS, LIGHT_OPTIONS
from common.data.sumo.programs import element, run, write_xml

_STOP, _YIELD = {"206", "R1-1"}, {"205", "R1-2"}  # in the German catalogue, which is OpenDRIVE's own, and the US one
_URBAN, _MOTORWAY = 13.89, 22.22  # m/s, for lanes that have no speed record
_DRIVEN = {"driving": _URBAN} | dict.fromkeys(("entry", "exit", "onRamp", "offRamp", "connectingRamp"), _MOTORWAY)
_SCRAP = 5.0  # metres
_SOURCE, _TYPES, _OUTPUT = "source.xodr", "types.xml", "converted.net.xml"


def convert(root: ElementTree.Element, folder: pathlib.Path) -> ElementTree.Element:
    """The lanes for driving, with pavements beside them and crossings at the junctions."""
    ElementTree.ElementTree(root).write(folder / _SOURCE)
    lane_types = [{"id": name, "speed": speed, "priority": 2, "width": 3.5} for name, speed in _DRIVEN.items()]
    write_xml(folder / _TYPES, "types", [element("type", each | {"disallow": "pedestrian"}) for each in lane_types])
    options: dict[str, object] = {
        "opendrive-files": _SOURCE,
        "type-files": _TYPES,
        "output-file": _OUTPUT,
        "opendrive.curve-resolution": 1,
        "opendrive.ignore-misplaced-signals": "true",
        "junctions.endpoint-shape": "true",  # roads end where the file says
        "tls.discard-simple": "true",
        "flatten": "true",
    }
    run("netconvert", folder, options)
    net = ElementTree.parse(folder / _OUTPUT).getroot()
    _write_right_of_way(root, net, folder)
    if unpaved := _unpaved(net):
        options["sidewalks.guess.exclude"] = ",".join(unpaved)
    options |= CONNECTOR_OPTIONS | LIGHT_OPTIONS
    options |= {
        "node-files": "nodes.xml",
        "edge-files": "edges.xml",
        "geometry.remove": "true",
        "geometry.remove.width-tolerance": 0.3,
        "sidewalks.guess": "true",
        "sidewalks.guess.max-speed": 17,
        "default.sidewalk-width": 3,
        "crossings.guess": "true",
        "crossings.guess.speed-threshold": 17,
        "tls.green.time": 15,
    }
    run("netconvert", folder, options)
    return ElementTree.parse(folder / _OUTPUT).getroot()


def _unpaved(net: ElementTree.Element) -> list[str]:
    """Scraps of road between two junctions, as in a roundabout, across which no crossing should lead."""
    edges = net.findall("edge[@from]")
    length = {edge.attrib["id"]: float(edge.findall("lane")[0].attrib["length"]) for edge in edges}
    long = [edge for edge in edges if length[edge.attrib["id"]] >= _SCRAP]
    ends = collections.Counter(edge.attrib[end] for edge in edges for end in ("from", "to"))
    continued = {edge.attrib[end] for edge in long for end in ("from", "to") if ends[edge.attrib[end]] == 2}
    return [
        edge.attrib["id"]
        for edge in edges
        if length[edge.attrib["id"]] < _SCRAP and not continued & {edge.attrib["from"], edge.attrib["to"]}
    ]


def _write_right_of_way(root: ElementTree.Element, net: ElementTree.Element, folder: pathlib.Path) -> None:
    """Patches that put an approach with a sign below the others, and make its junction one at which to stop."""
    edges = [edge.attrib for edge in net.findall("edge[@from]")]
    starts = {(edge["id"].split("#")[0], edge["from"]) for edge in edges}
    approaches: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for edge in edges:
        if (road := edge["id"].split("#")[0], edge["to"]) not in starts:
            approaches[edge["to"]][road] = edge["id"]
    stops, yields = set(_signed(root, _STOP)), set(_signed(root, _YIELD))
    nodes, minor = [], []
    for junction in (node.attrib["id"] for node in net.findall("junction[@type='priority']")):
        roads = approaches[junction]
        minor += [
            element("edge", {"id": name, "priority": 1}) for road, name in roads.items() if road in stops | yields
        ]
        if stops & set(roads):
            kind = "allway_stop" if stops >= set(roads) else "priority_stop"
            nodes.append(element("node", {"id": junction, "type": kind}))
    write_xml(folder / "nodes.xml", "nodes", nodes)
    write_xml(folder / "edges.xml", "edges", minor)


def _signed(root: ElementTree.Element, types: set[str]) -> Iterator[str]:
    """The approaches that have one of these signs. As in SUMO, "-7" runs along road 7, and "7" against it.

    Where roads refer to a sign, the references say whom it is for, and the sign itself only where it stands.
    """
    signs = {sign.get("id") for sign in root.iter("signal") if sign.get("type") in types}
    referred = signs & {reference.get("id") for reference in root.iter("signalReference")}
    for road in root.findall("road"):
        for sign in road.findall("signals/*"):
            if sign.get("id") not in (referred if sign.tag == "signalReference" else signs - referred):
                continue
            lanes = [valid.get("fromLane", "0") for valid in sign.findall("validity")]
            along = lanes[0].startswith("-") if lanes and lanes[0] != "0" else sign.get("orientation") != "-"
            if road.get("junction", "-1") == "-1":
                yield "-" * along + road.get("id", "")
            elif (entry := road.find("link/predecessor" if along else "link/successor")) is not None:
                yield "-" * (entry.get("contactPoint") == "end") + entry.get("elementId", "")
