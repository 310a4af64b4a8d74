"""Hugging Face's architectures, tiny and with random parameters."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from yoto_engine import condition
from yoto_engine.nn.layouts import MixedWeightsError

pytestmark = pytest.mark.filterwarnings("ignore")
transformers = pytest.importorskip("transformers")

RANGES = {"a": (0.1, 10)}
WEIGHTS = [0.1, 10, 2]
IDS = torch.tensor([[5, 9, 2], [7, 7, 1], [3, 8, 4]])


def gpt2():
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        n_embd=32, n_layer=1, n_head=2, vocab_size=50, bos_token_id=0, eos_token_id=None, pad_token_id=0
    )
    return transformers.GPT2LMHeadModel(config).eval()


def trained(module):
    network = condition(module, RANGES)
    for name, parameter in network.named_parameters():
        if ".film." in name or "lora_B" in name:
            nn.init.normal_(parameter, std=0.2)
    return network


def count(module):
    return sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)


@torch.no_grad()
def test_a_language_model_generates_each_row_at_its_own_weight():
    network = trained(gpt2())
    assert "transformer.h.0.attn.c_attn\n" in network.summary()
    assert "lm_head: it shares its weight with an embedding" in network.summary()
    with network.at({"a": WEIGHTS}):
        together = network.generate(IDS, max_new_tokens=4)
        with pytest.raises(MixedWeightsError, match="give a weight for each row"):
            network.generate(IDS, max_new_tokens=4, num_beams=2)
    for row, weight in enumerate(WEIGHTS):
        plain = network.fold({"a": weight}, input_ids=IDS)
        assert plain.state_dict().keys() == gpt2().state_dict().keys()
        assert torch.equal(together[row], plain.generate(IDS, max_new_tokens=4)[row])
    with network.at({"a": weight}):
        beams = network.generate(IDS, max_new_tokens=4, num_beams=2)
    assert torch.equal(beams, plain.generate(IDS, max_new_tokens=4, num_beams=2))


def test_its_own_gradient_checkpointing_changes_no_gradient():
    found = []
    for recomputes in (False, True):
        network = trained(gpt2()).train()
        if recomputes:
            network.gradient_checkpointing_enable()
        network(input_ids=IDS, labels=IDS, use_cache=False, weights={"a": WEIGHTS}).loss.backward()
        found.append([parameter.grad for parameter in network.parameters()])
    assert_close(*found)


@torch.no_grad()
def test_lora_is_conditioned_inside_its_adapters_alone():
    peft = pytest.importorskip("peft")
    module = peft.get_peft_model(gpt2(), peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))
    network, base = trained(module), gpt2()(IDS).logits
    assert count(network) - count(module) == 2 * 32 + count(network.conditioner)
    low, high = (network(input_ids=IDS, weights={"a": weight}).logits for weight in (0.1, 10))
    assert not torch.allclose(low, high, atol=1e-3)
    with network.disable_adapter():
        assert torch.equal(network(input_ids=IDS, weights={"a": 10}).logits, base)
    assert_close(network.fold({"a": 10}, input_ids=IDS).merge_and_unload()(IDS).logits, high)


@torch.no_grad()
def test_swin_gives_each_window_the_weight_of_its_picture():
    torch.manual_seed(0)
    config = transformers.SwinConfig(
        image_size=16, patch_size=2, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=2
    )
    network, pictures = trained(transformers.SwinModel(config).eval()), torch.randn(3, 3, 16, 16)
    together = network(pixel_values=pictures, weights={"a": WEIGHTS}).pooler_output
    assert "Layers idle: 0" in network.summary()
    for row, weight in enumerate(WEIGHTS):
        plain = network.fold({"a": weight}, pixel_values=pictures)
        assert_close(together[row], plain(pictures).pooler_output[row], atol=1e-4, rtol=1e-4)


def test_conditioning_adds_at_most_two_percent_to_minilm():
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    with torch.device("meta"):
        module = transformers.BertForSequenceClassification(config)
    assert count(module) < count(condition(module, RANGES)) <= 1.02 * count(module)
