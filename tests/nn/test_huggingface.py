import dataclasses
import functools
import json

import chex
import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy
import tokenizers

from common.errors import InputError
from common.nn.blueprint import Blueprint
from common.nn.decoder import Decoder, DecoderSettings
from common.nn.huggingface import decoder_settings, embed_texts, load_decoder, vit_settings, with_experts
from common.nn.vit import ViTSettings

QWEN = {
    "model_type": "qwen2",
    "hidden_size": 896,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "num_hidden_layers": 24,
    "intermediate_size": 4864,
    "rope_theta": 1e6,
    "rope_scaling": None,
    "sliding_window": 32768,
    "use_sliding_window": False,
    "vocab_size": 4,
    "eos_token_id": [3, 0],
}
DINO = {
    "model_type": "dinov2",
    "hidden_size": 768,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "patch_size": 14,
}
TABLE = np.random.default_rng(0).normal(size=(4, 896)).astype(np.float32)


def configure(folder, config, **changes):
    (folder / "config.json").write_text(json.dumps(config | changes))
    return str(folder)


@pytest.fixture
def model(tmp_path):
    """A language model with a vocabulary but no layers."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"turn": 0, "left": 1, "stop": 2, "end": 3}, "end"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(1)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    safetensors.numpy.save_file({"model.embed_tokens.weight": TABLE}, tmp_path / "model.safetensors")
    return configure(tmp_path, QWEN)


def test_settings_need_no_weights(tmp_path):
    assert decoder_settings(configure(tmp_path, QWEN)) == DecoderSettings()
    newer = configure(tmp_path, QWEN, rope_theta=None, rope_parameters={"rope_type": "default", "rope_theta": 500})
    assert decoder_settings(newer).rope_theta == 500
    assert vit_settings(configure(tmp_path, DINO)) == ViTSettings()


def test_pixel_statistics_come_from_the_preprocessor(tmp_path):
    name, preprocessor = configure(tmp_path, DINO), tmp_path / "preprocessor_config.json"
    preprocessor.write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    assert vit_settings(name).pixels == "symmetric"
    preprocessor.write_text(json.dumps({"image_mean": [0.4] * 3}))
    with pytest.raises(InputError, match=r"image_mean.* is \[\[0.4, 0.4, 0.4\]"):
        vit_settings(name)


@pytest.mark.parametrize(
    ("config", "field", "value"),
    [
        (QWEN, "model_type", "qwen2_5_vl"),
        (QWEN, "rope_scaling", {"type": "yarn", "factor": 4.0}),
        (QWEN, "rope_parameters", {"rope_type": "llama3"}),
        (QWEN, "use_sliding_window", True),
        (QWEN, "head_dim", 128),
        (QWEN, "attention_bias", True),
        (QWEN, "hidden_size", None),
        (QWEN, "rms_norm_eps", "small"),
        (DINO, "model_type", "dinov2_with_registers"),
        (DINO, "num_register_tokens", 4),
        (DINO, "use_swiglu_ffn", True),
        (DINO, "hidden_act", "quick_gelu"),
    ],
)
def test_refuses_what_is_not_implemented(tmp_path, config, field, value):
    with pytest.raises(InputError) as error:
        (vit_settings if config is DINO else decoder_settings)(configure(tmp_path, config, **{field: value}))
    assert str(error.value).startswith(f"Model '{tmp_path}': {field} is {value!r}, but must be ")


def test_texts_are_padded_on_the_left_and_never_cut(model):
    np.testing.assert_array_equal(embed_texts(model, ["turn left", "stop", ""], 2), TABLE[[[0, 1], [3, 2], [3, 3]]])
    with pytest.raises(InputError, match="tokens in 'turn left' is 2, but must be at most 1"):
        embed_texts(model, ["turn left"], 1)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_names_a_truncated_or_missing_file(model, tmp_path, file):
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{tmp_path.name}': {file} must be .*whole"):
        embed_texts(model, ["stop"], 2)
    (tmp_path / file).unlink()
    with pytest.raises(InputError, match=f"must hold {file}"):
        embed_texts(model, ["stop"], 2)


def test_refuses_weights_that_disagree_with_the_config(model, tmp_path):
    with pytest.raises(InputError, match=r"calls for a tensor layers\.0\."):
        load_decoder(model)
    with pytest.raises(InputError, match=r"is \(4, 896\), but must be \(5, 896\)"):
        embed_texts(configure(tmp_path, QWEN, vocab_size=5), ["stop"], 2)


def test_names_a_missing_folder_or_hub_model(tmp_path, monkeypatch):
    def download(name, file):
        raise OSError("Not found.\nRequest ID: 1")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InputError, match=r"absent', but must be an existing folder or a hub name"):
        load_decoder(str(tmp_path / "absent"))
    with pytest.raises(InputError, match=r"Model 'no/model'.* the hub said: Not found\.$"):
        load_decoder("no/model")


def test_new_experts_fit_the_decoder_and_start_silent():
    plain = DecoderSettings(width=8, heads=2, kv_heads=1, layers=2, ffn_width=12)
    before, after = (
        Blueprint(functools.partial(Decoder, dataclasses.replace(plain, expert_width=size))).shapes() for size in (0, 6)
    )
    weights = jax.tree.map(lambda each: np.ones(each.shape, each.dtype), before)
    grown = jax.jit(with_experts, static_argnums=1)(weights, 6, jax.random.key(0))
    chex.assert_trees_all_equal_shapes_and_dtypes(grown, after)
    expert = grown["layers"].pop("expert")
    assert expert["gate_up"]["kernel"].all() and not expert["down"]["kernel"].any()
    chex.assert_trees_all_equal(grown, weights)
