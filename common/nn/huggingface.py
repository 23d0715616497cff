"""Pretrained backbones, by hub name or folder. Weights come as float32 NumPy arrays, ready for `Blueprint.bind`."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from einops import rearrange

from common.arrays import Array, Float, Key
from common.errors import require
from common.nn.blueprint import Blueprint
from common.nn.decoder import DecoderSettings, FeedForward
from common.nn.model_files import ModelFiles
from common.nn.vit import PIXEL_STATISTICS, ViTSettings

type Weights = dict[str, Any]

# What each model type calls a layer's first norm, its second norm and the two halves of its FFN.
_VIT_NAMES = {
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
}


def vit_settings(name: str) -> ViTSettings:
    """Of a `dinov2` or `vit` model, without fetching its weights."""
    return _vit_settings(ModelFiles(name))


def decoder_settings(name: str) -> DecoderSettings:
    """Of a `qwen2` or `llama` model, without fetching its weights."""
    return _decoder_settings(ModelFiles(name))


def load_vit(name: str, image_shape: tuple[int, int]) -> tuple[ViTSettings, Weights]:
    """The position table is resampled to suit images of this height and width."""
    files = ModelFiles(name)
    settings = _vit_settings(files)
    width, patch, (rows, columns) = settings.width, settings.patch, settings.grid(image_shape)
    side = files.size("image_size", 224) // patch
    table = files.tensor("embeddings.position_embeddings", 1, 1 + side**2, width)[0]
    grid = table[1:].reshape(side, side, width)
    positions = np.einsum("ry,cx,yxw->rcw", _bicubic(side, rows), _bicubic(side, columns), grid, optimize=True)
    kernel = files.tensor("embeddings.patch_embeddings.projection.weight", width, 3, patch, patch)
    return settings, {
        "patches": {
            "kernel": rearrange(kernel, "width rgb y x -> (y x rgb) width"),
            "bias": files.tensor("embeddings.patch_embeddings.projection.bias", width),
        },
        "positions": positions.astype(np.float32),
        "class_token": files.tensor("embeddings.cls_token", 1, 1, width)[0, 0] + table[0],
        "layers": _stack([_vit_layer(files, settings, f"encoder.layer.{i}.") for i in range(settings.layers)]),
        "norm": _layer_norm(files, "layernorm", width),
    }


def load_decoder(name: str) -> tuple[DecoderSettings, Weights]:
    """Without the vocabulary table and the output head."""
    files = ModelFiles(name)
    settings = _decoder_settings(files)
    return settings, {
        "layers": _stack([_decoder_layer(files, settings, f"layers.{i}.") for i in range(settings.layers)]),
        "norm": {"scale": files.tensor("norm.weight", settings.width)},
    }


def with_experts(weights: Weights, expert_width: int, key: Key[Array, ""]) -> Weights:
    """A decoder's weights with new action FFNs. Their output starts at zero, so as not to drown pretrained signals."""
    require(expert_width >= 0, "The decoder's expert_width", expert_width, "0 or more")
    if expert_width == 0:
        return weights
    layers, width = weights["layers"]["norm"]["scale"].shape
    blueprint = Blueprint(functools.partial(FeedForward, width, expert_width, DecoderSettings.epsilon))
    expert = jax.vmap(blueprint.init)(jax.random.split(key, layers))
    expert["down"] = jax.tree.map(jax.numpy.zeros_like, expert["down"])
    return {**weights, "layers": {**weights["layers"], "expert": expert}}


def embed_texts(name: str, texts: Sequence[str], length: int) -> Float[Array, "text length width"]:
    """A language model's input embeddings of each text, padded on the left with its padding or end-of-text token."""
    import tokenizers

    files = ModelFiles(name)
    width, vocabulary, path = _decoder_settings(files).width, files.size("vocab_size"), files.path("tokenizer.json")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise files.fault(f"tokenizer.json must be a whole tokenizer, but reading it gave: {error}") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    pad = files.config.get("pad_token_id", files.config.get("eos_token_id"))
    pad = pad[0] if isinstance(pad, list) and pad else pad
    files.require(pad in range(vocabulary), "pad_token_id or eos_token_id", pad, f"from 0 to {vocabulary - 1}")
    tokens = np.full((len(texts), length), pad)
    for row, text in zip(tokens, texts, strict=True):
        ids = tokenizer.encode(text).ids
        files.require(len(ids) <= length, f"the number of tokens in {text!r}", len(ids), f"at most {length}")
        files.require(max(ids, default=0) < vocabulary, f"{text!r} in tokens", ids, f"below vocab_size, {vocabulary}")
        row[length - len(ids) :] = ids
    return files.tensor("embed_tokens.weight", vocabulary, width)[tokens]


def _model_type(files: ModelFiles, *accepted: str) -> str:
    found = files.config.get("model_type", "")
    files.require(found in accepted, "model_type", found, " or ".join(accepted))
    return found


def _vit_settings(files: ModelFiles) -> ViTSettings:
    dino = _model_type(files, *_VIT_NAMES) == "dinov2"
    files.expect(hidden_act="gelu", use_swiglu_ffn=False, num_register_tokens=0, qkv_bias=True, num_channels=3)
    width, ratio = files.size("hidden_size"), files.number("mlp_ratio", files.config.get("mlp_ratio", 4))
    return ViTSettings(
        patch=files.size("patch_size"),
        width=width,
        heads=files.size("num_attention_heads"),
        layers=files.size("num_hidden_layers"),
        ffn_width=int(width * ratio) if dino else files.size("intermediate_size"),
        layer_scale=dino,
        epsilon=files.number("layer_norm_eps", files.config.get("layer_norm_eps", 1e-6 if dino else 1e-12)),
        pixels=_pixels(files, "imagenet" if dino else "symmetric"),
    )


def _pixels(files: ModelFiles, usual: str) -> str:
    """Models of one type differ in how they scale pixels, and only the preprocessor's config tells."""
    file, (mean, deviation) = "preprocessor_config.json", PIXEL_STATISTICS[usual]
    stated = files.json(file) if files.find(file) else {}
    files.require(stated.get("do_normalize") is not False, f"do_normalize in {file}", False, "True")
    found = [stated.get("image_mean", list(mean)), stated.get("image_std", list(deviation))]
    matches = [name for name, known in PIXEL_STATISTICS.items() if found == list(map(list, known))]
    accepted = " or ".join(map(str, PIXEL_STATISTICS.values()))
    files.require(bool(matches), f"(image_mean, image_std) in {file}", found, accepted)
    return matches[0]


def _decoder_settings(files: ModelFiles) -> DecoderSettings:
    qwen = _model_type(files, "qwen2", "llama") == "qwen2"
    width, heads, layers = map(files.size, ("hidden_size", "num_attention_heads", "num_hidden_layers"))
    files.expect(hidden_act="silu", attention_bias=False, mlp_bias=False, head_dim=width // heads)
    files.expect(use_sliding_window=False, layer_types=["full_attention"] * layers, quantization_config=None)
    files.expect(rope_interleaved=False, partial_rotary_factor=1)
    theta = files.config.get("rope_theta", 1e4)
    for field in ("rope_scaling", "rope_parameters"):  # transformers 4 and 5
        rope, unscaled = files.config.get(field, {}), {"rope_type": "default", "type": "default"}
        plain = isinstance(rope, dict) and all(
            each == "rope_theta" or unscaled.get(each) == rope[each] for each in rope
        )
        files.require(plain, field, rope, "unscaled: a rope_type of 'default' and a rope_theta, at most")
        theta = rope.get("rope_theta", theta)
    return DecoderSettings(
        width=width,
        heads=heads,
        kv_heads=files.size("num_key_value_heads", heads),
        layers=layers,
        ffn_width=files.size("intermediate_size"),
        rope_theta=files.number("rope_theta", theta),
        qkv_bias=qwen,
        epsilon=files.number("rms_norm_eps", files.config.get("rms_norm_eps", 1e-6)),
    )


def _vit_layer(files: ModelFiles, settings: ViTSettings, at: str) -> Weights:
    width, hidden = settings.width, settings.ffn_width
    norm, ffn_norm, ffn_in, ffn_out = (at + each for each in _VIT_NAMES[files.config["model_type"]])
    qkv = {f"{at}attention.attention.{each}": width for each in ("query", "key", "value")}
    scales = {"out_scale": "layer_scale1", "ffn_scale": "layer_scale2"} if settings.layer_scale else {}
    return {
        "norm": _layer_norm(files, norm, width),
        "qkv": _linear(files, width, qkv, bias=True),
        "out": _linear(files, width, {f"{at}attention.output.dense": width}, bias=True),
        "ffn_norm": _layer_norm(files, ffn_norm, width),
        "ffn_in": _linear(files, width, {ffn_in: hidden}, bias=True),
        "ffn_out": _linear(files, hidden, {ffn_out: width}, bias=True),
        **{ours: files.tensor(f"{at}{theirs}.lambda1", width) for ours, theirs in scales.items()},
    }


def _decoder_layer(files: ModelFiles, settings: DecoderSettings, at: str) -> Weights:
    width, hidden, shared = settings.width, settings.ffn_width, settings.kv_heads * settings.depth
    qkv = {f"{at}self_attn.q_proj": width, f"{at}self_attn.k_proj": shared, f"{at}self_attn.v_proj": shared}
    return {
        "norm": {"scale": files.tensor(f"{at}input_layernorm.weight", width)},
        "qkv": _linear(files, width, qkv, bias=settings.qkv_bias),
        "out": _linear(files, width, {f"{at}self_attn.o_proj": width}, bias=False),
        "ffn": {
            "norm": {"scale": files.tensor(f"{at}post_attention_layernorm.weight", width)},
            "gate_up": _linear(files, width, {f"{at}mlp.gate_proj": hidden, f"{at}mlp.up_proj": hidden}, bias=False),
            "down": _linear(files, hidden, {f"{at}mlp.down_proj": width}, bias=False),
        },
    }


def _linear(files: ModelFiles, inputs: int, outputs: dict[str, int], *, bias: bool) -> Weights:
    """The named linear layers, side by side as one."""
    kernel = np.concatenate([files.tensor(f"{name}.weight", size, inputs) for name, size in outputs.items()])
    weights = {"kernel": np.ascontiguousarray(kernel.T)}
    if bias:
        weights["bias"] = np.concatenate([files.tensor(f"{name}.bias", size) for name, size in outputs.items()])
    return weights


def _layer_norm(files: ModelFiles, name: str, width: int) -> Weights:
    return {"scale": files.tensor(f"{name}.weight", width), "bias": files.tensor(f"{name}.bias", width)}


def _stack(layers: list[Weights]) -> Weights:
    return jax.tree.map(lambda *each: np.stack(each), *layers)


def _bicubic(old: int, new: int) -> Float[Array, "new old"]:
    """PyTorch's resampling along one axis: Keys' kernel with a = -0.75, repeated edges and no antialiasing."""
    a, centres = -0.75, (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    x = np.abs(centres - taps)
    shares = np.where(x <= 1, (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x - 1) * (x - 2) ** 2)
    return np.einsum("nt,nto->no", shares, np.eye(old)[taps.clip(0, old - 1)])
