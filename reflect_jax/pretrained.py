"""Starting from a pretrained ViT and language model."""

import jax

from common.arrays import Array, Key
from common.method import Params
from common.nn import huggingface, pretrained
from reflect_jax.planner import ReflectDrive


def initial(planner: ReflectDrive, key: Key[Array, ""], *, vit: str, decoder: str) -> Params:
    """Fresh parameters with the named models in them."""
    pretrained.require_sizes(vit, planner.vit, decoder, planner.decoder)
    key, fresh_key = jax.random.split(key)
    params = jax.jit(planner.init)(fresh_key)
    if decoder:
        params["policy"] |= {
            "instructions": pretrained.instructions(decoder, planner.model.instruction_tokens),
            "decoder": huggingface.with_experts(
                huggingface.load_decoder(decoder)[1], planner.decoder.expert_width, key
            ),
        }
    if vit:
        params["vision"] = huggingface.load_vit(vit, (planner.rig.height, planner.rig.width))[1]
    return jax.device_get(params)
