"""Configs: the fields that every run has, loading by path, and overrides from the command line."""

import ast
import dataclasses
import difflib
import json
import math
import re
import runpy
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from common import plugins
from common.data import store
from common.errors import InputError, require
from common.mesh import Layout
from common.method import Method
from common.sim.cameras import with_images

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
SMOKE_TEST = {  # what every `tiny` preset sets
    "quick_compile": True,
    "checkpoints": 3,
    "data.sumo.train_networks": 2,
    "data.sumo.validation_networks": 1,
    "data.sumo.test_networks": 2,
    "data.sumo.seconds": 60,
}


def base_config(method: str) -> ConfigDict:
    config = ConfigDict()
    config.method = method  # "module:function", from this config to a `Method`
    config.seed = 0
    config.precision = "float32"  # of the networks, or "bfloat16"; geometry and scores are always float32
    config.data = store.default_config()
    config.eval = {
        "split": "test",  # tune on "validation"
        "scenes": 3000,  # at most, for the method's own scores
        "protocols": ("nr_cls", "r_cls"),  # the official scores that every stage also gets; also "pdms" and "route"
        "episodes": 500,  # at most, for each of those
        "replan_hz": 10.0,  # in "nr_cls" and "r_cls"; 10 is official
        "baselines": ("log",),  # planners to score beside the stages, from `protocols.PLANNERS`
        "refine": False,  # also scores the last stage with Plan-R1's rule-based post-processing
        "loss": False,  # also measures each stage's loss on held-out scenes
    }
    config.mesh = dataclasses.asdict(Layout())
    config.patience = 5  # steps in a row whose gradient is not finite, after which a run stops
    config.profile = False  # traces three steps of each stage, for TensorBoard's profiler
    config.checkpoints = 5  # in each stage, evenly spaced; the last two are kept
    config.quick_compile = False  # in the `train` command: compiling takes a quarter less, and steps thrice as long
    return config


def build_method(config: ConfigDict) -> Method:
    """The config's method. If its planner has cameras, its views load real images where the data has them."""
    require(config.precision in ("float32", "bfloat16"), "precision", config.precision, "float32 or bfloat16")
    require(config.eval.split in ("validation", "test"), "eval.split", config.eval.split, "validation or test")
    for field in ("eval.scenes", "eval.episodes", "checkpoints", "patience", "mesh.slices"):
        require(config[field] > 0, field, config[field], "above 0")
    require(0 <= config.seed < 2**31, "seed", config.seed, "from 0 to 2147483647")
    require(config.mesh.fsdp >= 0, "mesh.fsdp", config.mesh.fsdp, "0 or more")
    method = plugins.resolve(config.method, "method")(config)
    stages = tuple(dataclasses.replace(each, view=with_images(each.view, method.planner)) for each in method.stages)
    return dataclasses.replace(method, stages=stages, view=with_images(method.view, method.planner))


def with_preset(config: ConfigDict, presets: Mapping[str, Mapping[str, Any]], preset: str) -> ConfigDict:
    """Each preset has values by dotted field."""
    require(preset in presets, "The preset", preset, f"one of {', '.join(presets)}")
    config.update_from_flattened_dict(presets[preset])
    return config


def require_choices(config: ConfigDict, choices: Mapping[str, Collection[str]]) -> None:
    for field, accepted in choices.items():
        require(config[field] in accepted, field, config[field], f"one of {', '.join(accepted)}")


def require_at_most(config: ConfigDict, most: Mapping[str, int]) -> None:
    for field, bound in most.items():
        require(config[field] <= bound, field, config[field], f"at most {bound}")


def require_at_least(config: ConfigDict, sections: Sequence[str], least: Mapping[str, int]) -> None:
    """Refuses a negative number in these sections, and a field of `least` below its bound."""
    fields = (f"{section}.{name}" for section in sections for name in config[section])
    for field, bound in ({each: 0 for each in fields if isinstance(config[each], int | float)} | dict(least)).items():
        require(config[field] >= bound, field, config[field], f"{bound} or more")


def run_file(argument: str, packaged: Path, kind: type) -> Any:
    """What `get_config` returns, from `PATH[:PRESET]`. A path that does not exist is looked for under `packaged`."""
    name, _, preset = argument.partition(".py:")
    path = Path(f"{name}.py" if name != argument else name)
    if not path.is_file():
        offered = ", ".join(sorted(str(each.relative_to(packaged)) for each in packaged.glob("configs/**/*.py")))
        require((packaged / path).is_file(), "--config", argument, f"FILE.py[:PRESET], your own or one of: {offered}")
        path = packaged / path
    try:
        config = runpy.run_path(str(path))["get_config"](*([preset] if preset else []))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} must define get_config(preset), but running it gave {error!r}.") from error
    require(isinstance(config, kind), f"What {path} returns", type(config).__name__, f"a {kind.__name__}")
    return config


def load_config(argument: str, overrides: Mapping[str, str], packaged: Path) -> ConfigDict:
    config = run_file(argument, packaged, ConfigDict)
    fields = flatten(config)
    for field, text in overrides.items():
        if field not in fields:
            raise InputError(_no_such_field(field, list(fields)))
        config.update_from_flattened_dict({field: _parse(field, text, config[field])})
    return config.lock()


def flatten(config: ConfigDict) -> dict[str, Any]:
    """Dotted field names and their values, as JSON gives them back."""
    return traverse_util.flatten_dict(json.loads(config.to_json()), sep=".")


def from_dict(fields: dict[str, Any]) -> ConfigDict:
    """A config from its JSON, in which tuples became lists."""

    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: restore(each) for name, each in value.items()}
        return tuple(map(restore, value)) if isinstance(value, list) else value

    return ConfigDict(restore(fields)).lock()


def _no_such_field(field: str, known: list[str]) -> str:
    section = field.rpartition(".")[0]
    inside = [name for name in known if name.startswith(f"{field}.")]
    beside = [name for name in known if name.rpartition(".")[0] == section]
    close = [] if inside else difflib.get_close_matches(field, known, 1)
    listed = inside or beside or sorted({name.partition(".")[0] for name in known})
    hint = f" Did you mean {close[0]}?" if close else ""
    return f"The config has no field {field}.{hint} Accepted here: {', '.join(listed)}."


def _parse(field: str, text: str, default: Any) -> Any:
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        require(text.lower() in _FLAGS, field, text, "true or false")
        return _FLAGS[text.lower()]
    try:
        value = ast.literal_eval(text)
    except ValueError, SyntaxError:
        value = None
    if isinstance(default, tuple):
        items = value if isinstance(value, tuple | list) else (value,)
        if isinstance(first := (default or items or [None])[0], int | float):
            return tuple(
                _parse(field, text if each is None else str(each), first if default else 0.0) for each in items
            )
        if re.fullmatch(r"[\w, ]*", text):
            return tuple(re.findall(r"\w+", text))
        require(isinstance(value, tuple | list), field, text, f"a tuple, like {default}")
        return from_dict({"value": value}).value if isinstance(value, list) else value
    require(type(value) in (int, float) and math.isfinite(value), field, text, "a number")
    require(isinstance(default, float) or value == int(value), field, text, "a whole number")
    return type(default)(value)
