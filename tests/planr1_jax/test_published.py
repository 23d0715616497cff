import os

import chex
import numpy as np
import pytest

from common.errors import InputError
from planr1_jax import published
from planr1_jax.planner import PlanR1
from planr1_jax.settings import InputSettings, ModelSettings

torch = pytest.importorskip("torch", reason="the export extra is not installed")


def planner(**changes):
    sizes = {"width": 32, "heads": 4, "blocks": 2, "ffn_width": 128, "edge_width": 32}
    return PlanR1(ModelSettings(**sizes | changes), InputSettings())


@pytest.fixture
def arrays(outside_data):
    return [dict(np.load(outside_data / f"golden/planr1/{name}.npz")) for name in ("weights", "vocabulary")]


def save(folder, arrays, mode="plan"):
    weights, vocabulary = ({name: torch.from_numpy(value) for name, value in each.items()} for each in arrays)
    torch.save({"state_dict": weights, "hyper_parameters": {"mode": mode}}, folder / "model.ckpt")
    torch.save(vocabulary, folder / "tokens.pt")
    return str(folder / "model.ckpt"), str(folder / "tokens.pt")


def test_a_tuned_checkpoint_gives_both_networks_and_a_pretrained_one_the_first(tmp_path, arrays):
    expected = published.from_arrays(*arrays, planner())
    chex.assert_trees_all_equal(published.load(*save(tmp_path, arrays), planner()), expected)
    pretrained = published.load(*save(tmp_path, arrays, "pred"), planner())
    chex.assert_trees_all_equal(pretrained, {"vocabulary": expected["vocabulary"], "policy": expected["world"]})


@pytest.mark.parametrize("change", [{"width": 64}, {"blocks": 1}, {"blocks": 3}, {"tokens": 512}])
def test_another_architecture_is_refused(tmp_path, arrays, change):
    with pytest.raises(InputError, match="`paper` model"):
        published.load(*save(tmp_path, arrays), planner(**change))


def test_a_pickle_that_calls_a_function_is_refused(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"state_dict": Call()}, tmp_path / "model.ckpt")
    with pytest.raises(InputError, match=r"published\.checkpoint"):
        published.load(str(tmp_path / "model.ckpt"), "tokens.pt", planner())
    assert not (tmp_path / "made").exists()
