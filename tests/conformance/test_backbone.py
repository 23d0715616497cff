"""The backbone against `transformers`, in float32. Run with -s to see the gaps."""

import functools

import chex
import jax
import numpy as np
import pytest

from common.nn.blueprint import Blueprint
from common.nn.decoder import Decoder
from common.nn.huggingface import embed_texts, load_decoder, load_vit
from common.nn.vit import ViT

torch = pytest.importorskip("torch", reason="the comparison needs the export extra")
transformers = pytest.importorskip("transformers")

SMOLLM, DINO = "HuggingFaceTB/SmolLM2-135M-Instruct", "facebook/dinov2-small"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
from_the_hub = pytest.mark.usefixtures("outside_data")


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def assert_matches(ours, theirs):
    print(f"gap {np.abs(ours - theirs.numpy()).max():.1e} in values up to {theirs.abs().max():.0f}")
    np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-4, rtol=1e-5)  # rounding in large values varies by CPU


def randomised(model):
    """Fresh models have zero biases and unit scales, which would hide mistakes."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.normal_(0, 0.3)
    return model.eval()


def compare_decoder(name, reference, x, prefix):
    """A causal pass over all of x, then its tail as a bidirectional block after a cached prefix."""
    settings, weights = load_decoder(name)
    blueprint = Blueprint(functools.partial(Decoder, settings))
    chex.assert_trees_all_equal_shapes_and_dtypes(weights, blueprint.shapes())

    @jax.jit
    def run(weights, x):
        decoder = blueprint.bind(weights)
        return decoder.prefill(x)[0], decoder.extend(x[None, prefix:], decoder.cache(x[:prefix]), expert=False)[0]

    causal, block = run(weights, x)
    embeddings, mask = torch.tensor(x)[None], torch.full((len(x), len(x)), -torch.inf).triu(1)
    mask[prefix:] = 0
    assert_matches(causal, reference(inputs_embeds=embeddings).last_hidden_state[0])
    assert_matches(block, reference(inputs_embeds=embeddings, attention_mask=mask[None, None])[0][0, prefix:])


def compare_vit(name, reference, shape, statistics, **options):
    settings, weights = load_vit(name, shape)
    blueprint = Blueprint(functools.partial(ViT, settings, shape))
    chex.assert_trees_all_equal_shapes_and_dtypes(weights, blueprint.shapes())
    images = np.random.default_rng(0).integers(0, 256, (1, *shape, 3), np.uint8)
    pixels = torch.tensor((images / 255 - statistics[0]) / statistics[1]).float().permute(0, 3, 1, 2)
    ours = jax.jit(lambda weights, images: blueprint.bind(weights).tokens(images))(weights, images)
    assert_matches(ours, reference(pixels, **options).last_hidden_state)


def test_random_qwen2_in_bfloat16_shards(tmp_path):
    rope = {"rope_type": "default", "rope_theta": 1e6}
    config = transformers.Qwen2Config(
        **SIZES, num_key_value_heads=2, intermediate_size=48, vocab_size=50, rope_parameters=rope
    )
    randomised(transformers.Qwen2ForCausalLM(config)).bfloat16().save_pretrained(tmp_path, max_shard_size="20KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    reference = transformers.Qwen2Model.from_pretrained(tmp_path, dtype=torch.float32)
    compare_decoder(str(tmp_path), reference, np.random.default_rng(0).normal(size=(20, 32)).astype(np.float32), 14)


def test_random_plain_vit(tmp_path):
    config = transformers.ViTConfig(**SIZES, intermediate_size=48, image_size=20, patch_size=4)
    model = randomised(transformers.ViTForImageClassification(config))
    model.save_pretrained(tmp_path)
    compare_vit(str(tmp_path), model.vit, (12, 32), (0.5, 0.5), interpolate_pos_encoding=True)


def test_random_dinov2_at_its_native_size(tmp_path):
    model = randomised(transformers.Dinov2Model(transformers.Dinov2Config(**SIZES, image_size=20, patch_size=4)))
    model.save_pretrained(tmp_path)
    compare_vit(str(tmp_path), model, (20, 20), IMAGENET)


@from_the_hub
def test_smollm2():
    texts = ["Go straight.", "Turn left at the next junction, and give way to the cyclist."]
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM, padding_side="left")
    tokens = tokenizer(texts, padding="max_length", max_length=16, return_tensors="pt").input_ids
    reference = transformers.AutoModel.from_pretrained(SMOLLM, dtype=torch.float32)
    embedded = embed_texts(SMOLLM, texts, 16)
    np.testing.assert_array_equal(embedded, reference.embed_tokens(tokens).numpy())
    compare_decoder(SMOLLM, reference, embedded[1], 10)


@from_the_hub
@pytest.mark.parametrize("shape", [(518, 518), (112, 252)])
def test_dinov2_small(shape):
    compare_vit(DINO, transformers.AutoModel.from_pretrained(DINO), shape, IMAGENET)
