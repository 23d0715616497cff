"""Writing SUMO's input files and running its programs."""

import pathlib
import subprocess
from collections.abc import Iterable
from xml.etree import ElementTree

_TIME_LIMIT = {"netconvert": 600, "sumo": 4 * 3600}  # seconds, far beyond what any accepted input needs


class ProgramError(RuntimeError):
    """One of SUMO's programs failed."""


def element(tag: str, attributes: dict[str, object], *children: ElementTree.Element) -> ElementTree.Element:
    text = {key: f"{value:.3f}" if isinstance(value, float) else str(value) for key, value in attributes.items()}
    node = ElementTree.Element(tag, text)
    node.extend(children)
    return node


def write_xml(file: pathlib.Path, root: str, children: Iterable[ElementTree.Element]) -> None:
    ElementTree.ElementTree(element(root, {}, *children)).write(file)


def run(program: str, folder: pathlib.Path, options: dict[str, object]) -> None:
    import sumo  # here, because importing it sets environment variables

    command = [str(pathlib.Path(sumo.SUMO_HOME, "bin", program)), "--xml-validation=never", "--no-warnings"]
    command += [f"--{option}={value}" for option, value in options.items()]
    try:
        result = subprocess.run(command, cwd=folder, capture_output=True, timeout=_TIME_LIMIT[program], check=False)
    except subprocess.TimeoutExpired as error:
        raise ProgramError(f"SUMO's {program} did not end within {_TIME_LIMIT[program]} s") from error
    if result.returncode:
        lines = result.stderr.decode(errors="replace").splitlines()
        cause = next((line for line in lines if line.startswith("Error")), " ".join(lines))
        raise ProgramError(f"SUMO's {program} ended with status {result.returncode}: {cause.strip()}")
