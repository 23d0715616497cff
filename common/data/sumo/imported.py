"""A user's road network: finding its file, checking it, and making it fit for the built-in traffic."""

import gzip
import itertools
import pathlib
import zlib
from xml.etree import ElementTree

from common.data.lines import length_of
from common.data.source import walk
from common.data.sumo import bends, opendrive
from common.data.sumo.network import CONNECTOR_OPTIONS, NET_FILE
from common.data.sumo.programs import run
from common.data.sumo.roads import allows, shape_of
from common.errors import InputError
from common.scene import DT

VERSION = 1  # raise it when only the data from a user's networks changes
SUFFIXES = (".xodr", ".xodr.gz", ".net.xml", ".net.xml.gz")
ACCEPTED = "an OpenDRIVE file (.xodr, .xodr.gz) or a SUMO network (.net.xml, .net.xml.gz)"
_LARGEST_FILE, _LARGEST_NETWORK = 200 * 2**20, 200.0  # bytes once unpacked; kilometres of lane


def find(path: str) -> dict[pathlib.Path, pathlib.Path]:
    """The network files that `data.path` names, by their paths below it."""
    root = pathlib.Path(path).expanduser().absolute()
    if root.is_dir():
        files = [folder / name for folder, _, names in walk(root) for name in names if name.endswith(SUFFIXES)]
        if files:
            return {file.relative_to(root): file for file in files}
        problem = "holds no road network"
    elif root.exists() and root.name.endswith(SUFFIXES):
        return {pathlib.Path(root.name): root}
    else:
        problem = "is not named as a road network" if root.exists() else "does not exist"
    raise InputError(f"data.path: {path} {problem}; accepted: {ACCEPTED}, a folder of them, or '' for built-in towns.")


def contents(file: pathlib.Path) -> bytes:
    if not file.is_file():
        raise InputError(f"It is a broken link, or not a regular file; accepted: {ACCEPTED}.")
    try:
        with file.open("rb") as raw:
            packed = raw.peek(2).startswith(b"\x1f\x8b")
            text = (gzip.GzipFile(fileobj=raw) if packed else raw).read(_LARGEST_FILE + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"It cannot be read ({error}); accepted: {ACCEPTED}.") from error
    if not text.strip():
        raise InputError(f"It is empty; accepted: {ACCEPTED}.")
    if len(text) > _LARGEST_FILE:
        raise InputError(f"It is too large; accepted: up to {_LARGEST_FILE >> 20} MB, unpacked.")
    return text


def build(text: bytes, folder: pathlib.Path) -> pathlib.Path:
    """Writes the network in `folder`, and returns its file."""
    net = _parse(text)
    if net.tag == "OpenDRIVE":
        net = opendrive.convert(net, folder)
    _check_size(net)
    _set_permissions(net)
    _fix_light_programs(net)
    for junction in net.findall("junction[@shape]"):  # or netconvert would move the ends of the roads
        junction.set("customShape", "true")
    files = {"sumo-net-file": "source.net.xml", "output-file": NET_FILE, **bends.write_patches(net, folder)}
    ElementTree.ElementTree(net).write(folder / "source.net.xml")
    run("netconvert", folder, {**files, **CONNECTOR_OPTIONS, "flatten": "true", "no-internal-links": "false"})
    return folder / NET_FILE


def _parse(text: bytes) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"It is not well-formed XML ({error}); accepted: {ACCEPTED}.") from error
    for node in root.iter():
        node.tag = node.tag.rpartition("}")[2]
    root.attrib = {key: value for key, value in root.attrib.items() if not key.startswith("{")}
    if root.tag not in ("OpenDRIVE", "net"):
        raise InputError(f"Its root element is <{root.tag}>; accepted: <OpenDRIVE>, or SUMO's <net>.")
    if root.find("road") is None and root.find("edge") is None:
        raise InputError("It has no roads; accepted: a network with lanes for cars.")
    if root.get("lefthand") in ("true", "1") or root.find("road[@rule='LHT']") is not None:
        raise InputError("Its traffic keeps left; accepted: a network on which traffic keeps right.")
    return root


def _check_size(net: ElementTree.Element) -> None:
    lanes = [lane for lane in net.findall("edge[@from]/lane") if allows(lane, "passenger")]
    kilometres = sum(length_of(shape_of(lane)) for lane in lanes) / 1000
    if not 0 < kilometres <= _LARGEST_NETWORK:
        remedy = " netconvert's --keep-edges.in-boundary cuts out a part." if kilometres else ""
        raise InputError(
            f"It has {kilometres:.0f} km of lanes for cars; accepted: above 0, up to {_LARGEST_NETWORK:.0f}.{remedy}"
        )


def _set_permissions(net: ElementTree.Element) -> None:
    """Opens each edge's widest run of lanes for cars to all vehicles, keeps the pavements, and closes the rest."""
    for edge in net.findall("edge[@from]"):
        lanes = edge.findall("lane")
        runs = [list(run) for driven, run in itertools.groupby(lanes, lambda x: allows(x, "passenger")) if driven]
        driven = max(runs, key=len, default=[])
        for lane in lanes:
            rule = {"allow": "pedestrian"} if allows(lane, "pedestrian") else {"disallow": "all"}
            _replace(lane, ("allow", "disallow"), {"disallow": "pedestrian"} if lane in driven else rule)
    for link in net.findall("connection"):
        _replace(link, ("allow", "disallow"), {})


def _fix_light_programs(net: ElementTree.Element) -> None:
    """Lights run their phases in order and for whole frames, whatever the traffic, so that one cycle describes them."""
    for program in net.findall("tlLogic"):
        program.set("type", "static")
        for phase in program.findall("phase"):
            seconds = max(round(float(phase.attrib["duration"]) / DT), 1) * DT
            phase.attrib = {"duration": f"{seconds:.1f}", "state": phase.attrib["state"]}


def _replace(node: ElementTree.Element, old: tuple[str, ...], new: dict[str, str]) -> None:
    node.attrib = {key: value for key, value in node.attrib.items() if key not in old} | new
