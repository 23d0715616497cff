"""Starting a camera planner from a pretrained ViT and language model."""

import dataclasses
from typing import Any

from common.arrays import Array, Float
from common.errors import InputError
from common.nn import huggingface
from common.nn.decoder import DecoderSettings
from common.nn.vit import ViTSettings

INSTRUCTIONS = ("Turn left.", "Go straight.", "Turn right.", "Follow the road.")  # by `Command`
_OUR_CHOICE = ("remat", "expert_width")  # no checkpoint decides these


def require_sizes(vit: str, vit_settings: ViTSettings, decoder: str, decoder_settings: DecoderSettings) -> None:
    """The config alone decides a network's shape, so that a run opens without the hub. Empty names are not checked."""
    if vit:
        _require_same("vit", vit, vit_settings, huggingface.vit_settings(vit))
    if decoder:
        _require_same("decoder", decoder, decoder_settings, huggingface.decoder_settings(decoder))


def instructions(decoder: str, tokens: int) -> Float[Array, "command token width"]:
    """All that is kept of the language model's vocabulary."""
    return huggingface.embed_texts(decoder, INSTRUCTIONS, tokens)


def _require_same(section: str, name: str, ours: Any, theirs: Any) -> None:
    fields = {field: value for field, value in dataclasses.asdict(theirs).items() if field not in _OUR_CHOICE}
    if flags := [f"--config.{section}.{f}={value}" for f, value in fields.items() if getattr(ours, f) != value]:
        raise InputError(
            f"pretrained.{section} is {name!r}, whose sizes differ from the config's. Add: {' '.join(flags)}"
        )
