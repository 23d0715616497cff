"""Starting from a pretrained ViT and language model."""

import dataclasses
from typing import Any

import jax

from common.arrays import Array, Key
from common.errors import InputError
from common.method import Params
from common.nn import huggingface
from reflect_jax.planner import ReflectDrive
from reflect_jax.settings import INSTRUCTIONS

_OUR_CHOICE = ("remat", "expert_width")  # no checkpoint decides these


def initial(planner: ReflectDrive, key: Key[Array, ""], *, vit: str, decoder: str) -> Params:
    """Fresh parameters with the named models in them. Of the vocabulary, only the instructions' embeddings are kept."""
    if vit:
        _require_same("vit", vit, planner.vit, huggingface.vit_settings(vit))
    if decoder:
        _require_same("decoder", decoder, planner.decoder, huggingface.decoder_settings(decoder))
    key, fresh_key = jax.random.split(key)
    params = jax.jit(planner.init)(fresh_key)
    if decoder:
        loaded = {
            "instructions": huggingface.embed_texts(decoder, INSTRUCTIONS, planner.model.instruction_tokens),
            "decoder": huggingface.with_experts(
                huggingface.load_decoder(decoder)[1], planner.decoder.expert_width, key
            ),
        }
        params = params | {"policy": params["policy"] | loaded}
    if vit:
        params = params | {"vision": huggingface.load_vit(vit, (planner.rig.height, planner.rig.width))[1]}
    return jax.device_get(params)


def _require_same(section: str, name: str, ours: Any, theirs: Any) -> None:
    """The config alone decides a network's shape, so that a run opens without the hub."""
    fields = {field: value for field, value in dataclasses.asdict(theirs).items() if field not in _OUR_CHOICE}
    if flags := [f"--config.{section}.{f}={value}" for f, value in fields.items() if getattr(ours, f) != value]:
        raise InputError(
            f"pretrained.{section} is {name!r}, whose sizes differ from the config's. Add: {' '.join(flags)}"
        )
