"""Reading the checkpoints and vocabularies of the Plan-R1 authors' code."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from common.bridge.torch_files import read_tensors
from common.errors import InputError
from common.method import Params
from planr1_jax.planner import PlanR1

_CLASSES = ("Vehicle", "Pedestrian", "Bicycle")
_MODULES = {
    "kinds": "backbone._agent_type_embs",
    "roles": "backbone._identity_type_embs",
    "agent": "backbone.agent_emb_layer",
    "fusion": "backbone.fusion_layer",
    "temporal_edge": "backbone.k2k_t_emb_layer",
    "map_edge": "backbone.g2k_emb_layer",
    "social_edge": "backbone.k2k_a_emb_layer",
    "head": "decoder_head",
}
_MAP_MODULES = {
    "kinds": "_polygon_embs",
    "lights": "_traffic_light_type_embs",
    "routes": "_route_embs",
    "segment": "l_emb_layer",
    "element": "g_emb_layer",
    "segment_edge": "l2g_emb_layer",
    "link_edge": "g2g_emb_layer",
    "segment_attention": "l2g_attn_layer",
    "link_attention": "g2g_attn_layer",
}
_UNITS = {"temporal": "k2k_t", "map": "g2k", "social": "k2k_a"}
_LAYERS = {
    "first": "mlp.0",
    "norm": "mlp.1",
    "last": "mlp.3",
    "query": "q",
    "key": "k",
    "value": "v",
    "edge_key": "edge_k",
    "edge_value": "edge_v",
    "ffn_in": "ffn.0",
    "ffn_out": "ffn.3",
    "source_norm": "mha_prenorm_src",
    "target_norm": "mha_prenorm_dst",
    "edge_norm": "mha_prenorm_edge",
    "ffn_norm": "ffn_prenorm",
}


def load(checkpoint: str, vocabulary: str, planner: PlanR1) -> Params:
    """Parameters from a Lightning `.ckpt` and a `.pt` vocabulary. A pretraining checkpoint gives the policy alone."""
    saved = read_tensors(checkpoint, "published.checkpoint")
    if "state_dict" not in saved:
        raise InputError(
            f"{checkpoint} holds {sorted(saved)[:5]}, but must be a Lightning checkpoint with a state_dict."
        )
    params = from_arrays(saved["state_dict"], read_tensors(vocabulary, "published.vocabulary"), planner)
    if saved.get("hyper_parameters", {}).get("mode") == "pred":  # its second network is still untrained
        params["policy"] = params.pop("world")
    return params


def from_arrays(state: Mapping[str, np.ndarray], vocabulary: Mapping[str, np.ndarray], planner: PlanR1) -> Params:
    """The same from their `state_dict` and token tables as NumPy arrays."""
    wanted = traverse_util.flatten_dict(jax.eval_shape(planner.init, jax.random.key(0)))
    tables = [_read(vocabulary, name, (planner.model.tokens, 3)) for name in _CLASSES]
    params: Params = {"vocabulary": np.stack(tables)}
    for part, prefix in (("world", "pred_"), ("policy", "plan_")):
        weights, unread = {}, {name for name in state if name.startswith(prefix)}
        for path, leaf in wanted.items():
            names = [prefix + name for name in _their_names(path)]
            if path[-1] == "kernel":
                weights[path] = _read(state, names[0], leaf.shape[::-1]).T
            else:
                shape = (leaf.shape[0] // len(names), *leaf.shape[1:])
                weights[path] = np.concatenate([_read(state, name, shape) for name in names])
            unread -= set(names)
        if unread:
            raise InputError(f"The checkpoint has {min(unread)}, which this model has not. Use the `paper` model.")
        params[part] = traverse_util.unflatten_dict(weights)
    return params


def _their_names(path: tuple[Any, ...]) -> list[str]:
    match path:
        case ("tokens",):
            return [f"backbone.token_emb_{name.lower()}.weight" for name in _CLASSES]
        case ("blocks", depth, unit, *rest):
            module = f"backbone.{_UNITS[unit]}_attn_layers.{depth}"
        case ("map_encoder", name, *rest):
            module = f"map_encoder.{_MAP_MODULES[name]}"
        case _:
            module, rest = _MODULES[path[0]], list(path[1:])
    layer = f".{_LAYERS[rest[0]]}" if rest else ""
    return [f"{module}{layer}.{'bias' if path[-1] == 'bias' else 'weight'}"]


def _read(arrays: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...]) -> np.ndarray:
    found = f"has the shape {np.shape(arrays[name])}" if name in arrays else "is missing"
    if name not in arrays or np.shape(arrays[name]) != shape:
        raise InputError(
            f"In the published files, {name} {found}, but this model needs {shape}. Use the `paper` model."
        )
    return np.asarray(arrays[name], np.float32)
