"""An evaluation's files: `result.json`, `report.html`, and a CSV file for each protocol."""

import hashlib
import importlib.metadata
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from common import hosts
from common.data import store
from common.errors import InputError, require
from common.eval import report
from common.eval.protocols import Driver, Protocol
from common.eval.study import Programs, Study
from common.files import AnyPath, write_atomically


def write_results(
    studies: Sequence[Study],
    drivers: Sequence[Driver],
    folder: AnyPath,
    config: ConfigDict,
    progress: Mapping[str, dict[str, Any]] | None = None,
    kept: AnyPath | None = None,
    **data: Any,
) -> dict[str, Any]:
    """`progress` has each stage's record of training, and `data` more entries for the result's data section.
    `kept` is the folder for scores by scene, if it is not in `folder`."""
    stages: dict[str, dict[str, Any]] = {
        name: {"name": name} | {key: value for key, value in record.items() if key != "curves"}
        for name, record in (progress or {}).items()
    }
    for driver in drivers:
        stages.setdefault(driver.name, {"name": driver.name}).update(params_sha256=driver.digest or None, scores={})
    baselines: dict[str, Any] = {}
    programs: Programs = {}
    for study in studies:
        summary = study.compare(drivers, folder, kept or folder / "scores", programs)
        for name, scores in summary.scores.items():
            (stages[name]["scores"] if name in stages else baselines.setdefault(name, {})).update(scores)
        for name, gains in summary.gains.items():
            stages[name].setdefault("gains", {}).update(gains)
    first = studies[0]
    result = {
        "version": importlib.metadata.version("drivejax"),
        "config": json.loads(config.to_json()),
        "data": {"source": config.data.source, "split": first.split, "eval_scenes": len(first.windows.rows), **data},
        "protocols": {study.protocol.name: study.describe() for study in studies},
        "baselines": baselines,
        "stages": list(stages.values()),
    }
    curves = {name: record["curves"] for name, record in (progress or {}).items()}
    hosts.on_leader(lambda: write_atomically(folder / "result.json", json.dumps(result, indent=1, allow_nan=False)))
    hosts.on_leader(lambda: write_atomically(folder / "report.html", report.render(result, curves, studies)))
    return result


def evaluate(
    drivers: Sequence[Driver],
    protocols: Sequence[Protocol],
    data: ConfigDict,
    split: str,
    parent: AnyPath,
    folder: AnyPath | None = None,
) -> tuple[dict[str, Any], AnyPath]:
    """Writes to `folder`, which must be new or empty, or else to one under `parent` that is named for the settings."""
    if folder:
        free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
        require(free, "--out", str(folder), "a new or empty folder")
    for protocol, driver in itertools.product(protocols, drivers):
        if not protocol.admits(driver.planner):
            raise InputError(
                f"{driver.name} cannot drive {protocol.name}. Accepted: log on any protocol but route, "
                "along_route and expert on route alone, and other planners on all."
            )
    prepared = hosts.together(lambda: store.prepare(data))
    studies = [Study(protocol.seen_by(drivers[-1].planner), prepared, split) for protocol in protocols]
    settings = prepared.fingerprint, split, [s.describe() for s in studies], [(d.name, d.digest) for d in drivers]
    name = "-".join([*(each.name for each in protocols), hashlib.sha256(repr(settings).encode()).hexdigest()[:8]])
    folder = folder or parent / "evaluations" / name
    return write_results(studies, drivers, folder, ConfigDict({"data": data})), folder
