import pathlib

import pytest

from common.errors import InputError
from common.train.config import build_method, flatten, from_dict, load_config

ROOT = pathlib.Path(__file__).parents[2]


def load(argument="configs/vd_grpo.py", **overrides):
    return load_config(argument, overrides, ROOT)


def test_overrides_take_their_fields_types():
    typed = {
        "rl.kl": "0",
        "pretrain.steps": "1e3",
        "reward.road": "False",
        "data.path": "007",
        "eval.protocols": "['pdms']",
    }
    config = load(**typed)
    assert [config[field] for field in typed] == [0.0, 1000, False, "007", ("pdms",)]
    assert isinstance(config.pretrain.steps, int)


@pytest.mark.parametrize(
    ("text", "names"), [("pdms", ("pdms",)), ("pdms, r_cls", ("pdms", "r_cls")), ("", ()), ("()", ())]
)
def test_a_list_of_names_needs_no_quotes(text, names):
    assert load(**{"eval.protocols": text}).eval.protocols == names


@pytest.mark.parametrize(("text", "yaws"), [("0", (0.0,)), ("30,0", (30.0, 0.0)), ("[30, -1.5]", (30.0, -1.5))])
def test_a_list_of_numbers_stays_numbers(text, yaws):
    assert repr(load("configs/reflectdrive2.py", **{"rig.yaws": text}).rig.yaws) == repr(yaws)


def test_only_the_paper_preset_has_the_published_estimator():
    assert [load(f"configs/vd_grpo.py{each}").rl.estimator for each in ("", ":tiny", ":paper")] == [
        "stepwise",
        "stepwise",
        "pooled",
    ]


def test_a_config_survives_json():
    config = load(**{"reward.extra": "(('a:b', 1.0),)"})
    restored = from_dict(config.to_dict() | {"reward": flatten(config.reward)})
    assert restored.to_dict() == config.to_dict()


def test_a_local_file_comes_before_the_packaged_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load().seed == 0
    (tmp_path / "configs").mkdir()
    source = "import planr1_jax\ndef get_config():\n c = planr1_jax.default_config()\n c.seed = 7\n return c\n"
    (tmp_path / "configs/vd_grpo.py").write_text(source)
    assert load().seed == 7


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"rl.scael": "1"}, r"no field rl\.scael\. Did you mean rl\.scale\?"),
        ({"model": "1"}, r"no field model\..*model\.width"),
        ({"seed": "one"}, "seed is 'one', but must be a number"),
        ({"rl.kl": "nan"}, "rl.kl is 'nan', but must be a number"),
        ({"rl.group": "2.5"}, "whole number"),
        ({"rl.group": "1"}, "rl.group is 1, but must be 2 or more"),
        ({"rl.normalise": "z"}, "one of constant, std"),
        ({"model.heads": "5"}, "divisor of model.width"),
        ({"finetune.batch_size": "0"}, "finetune.batch_size is 0"),
        ({"reward.extra": "(('nowhere:f', 1),)"}, "reward.extra is 'nowhere:f'"),
        ({"precision": "half"}, "float32 or bfloat16"),
        ({"published.checkpoint": "a.ckpt"}, "published.vocabulary"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        build_method(load(**overrides))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("configs/vd_grpo.py:huge", "'huge', but must be one of tiny, small, paper"),
        ("nothing.py", "configs/vd_grpo.py"),
    ],
)
def test_a_wrong_file_or_preset_is_named(argument, message):
    with pytest.raises(InputError, match=message):
        load(argument)
