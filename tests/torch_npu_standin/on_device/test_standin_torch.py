"""The rest of torch on the device: it works as on the CPU, or it raises by name."""

import copy
from unittest import mock

import pytest
import torch
import torch_npu
from torch import nn
from torch.utils import _pytree as pytree

from jax_ascend.torch_npu import install


def test_operators_registered_for_the_device_run_on_it():
    def doubled(x):
        assert x.is_npu
        return torch_npu.npu_format_cast(x * 2, 29)

    library = torch.library.Library("standin_test", "DEF")
    library.define("doubled(Tensor x) -> Tensor")
    library.impl("doubled", doubled, "PrivateUse1")
    y = torch.ops.standin_test.doubled(torch.ones(2, 2).npu())
    assert (y.sum().item(), torch_npu.get_npu_format(y)) == (8, 29)

    @torch.library.custom_op("standin_test::fill", mutates_args=["x"], device_types="npu")
    def fill(x: torch.Tensor) -> None:
        x.fill_(x.is_npu)

    fill(y)
    assert y.sum().item() == 4


def test_parameters_keep_their_class_and_identity():
    class Weight(nn.Parameter):
        pass

    assert type(Weight(torch.ones(2).npu())) is Weight
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = model[1].weight = model[0].weight
    model.npu()
    assert model[0].weight is model[1].weight is weight
    assert weight.is_npu


def test_a_tensor_from_device_scalars():
    x = torch.tensor([1.0, 2.0]).npu()
    assert torch.tensor([x[1], x[0]]).tolist() == [2, 1]


def test_histc_counts_integers():
    ids = torch.tensor([0, 2, 2, 3], dtype=torch.int32).npu()
    for options in ({}, {"out": ids.new_empty(0)}):
        counts = torch.histc(ids, bins=3, min=0, max=2, **options)
        assert (counts.dtype, counts.tolist()) == (torch.int32, [1, 0, 2])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoderLayer(32, 2, 64, dropout=0).bfloat16(),
        lambda: nn.LSTM(32, 8),
        lambda: nn.RNN(32, 8),
        lambda: nn.Sequential(nn.Conv1d(2, 2, 3), nn.LayerNorm(30), nn.BatchNorm1d(2)),
    ],
    ids=["attention", "lstm", "rnn", "generic kernels"],
)
def test_layers_and_their_gradients_have_the_cpus_bits(make):
    def run(layer):
        y = pytree.tree_leaves(layer(x.to(next(layer.parameters()))))[0]
        y.square().sum().backward()
        return [each.cpu() for each in (y, *[p.grad for p in layer.parameters()])]

    x, layer = torch.randn(9, 2, 32), make()
    torch.testing.assert_close(run(copy.deepcopy(layer).npu()), run(layer), rtol=0, atol=0)


def test_packed_sequences_keep_their_sizes_on_the_cpu():
    packed = nn.utils.rnn.pack_padded_sequence(torch.ones(2, 2, 3).npu(), [2, 1])
    y, lengths = nn.utils.rnn.pad_packed_sequence(nn.GRU(3, 1).npu()(packed)[0])
    assert (y.is_npu, lengths.tolist()) == (True, [2, 1])


def test_lazy_results_get_memory_of_their_own():
    x = torch.ones(2).npu()
    twin = torch._lazy_clone(x)
    x.zero_()
    assert twin.tolist() == [1, 1]
    assert torch.func.jvp(lambda a: a * twin + twin, (x,), (twin,))[1].tolist() == [1, 1]


def test_a_hook_that_raises_does_not_abort():
    x = torch.ones(2, device="npu", requires_grad=True)
    x.register_hook(lambda gradient: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (x * 2).sum().backward()


def test_accelerator_calls():
    torch.accelerator.synchronize()
    torch.accelerator.empty_cache()
    assert torch.accelerator.get_memory_info() == torch.npu.mem_get_info()


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: x.to_sparse(), "_to_sparse makes a sparse"),
        (lambda x: torch.npu.NPUGraph(), "torch.npu.NPUGraph is not implemented"),
        (lambda x: torch.npu.graph_pool_handle(), "torch.npu.graph_pool_handle is not"),
        (lambda x: torch.func.jvp(torch_npu.npu_swiglu, (x,), (x,)), "npu_swiglu.*forward-mode"),
        (lambda x: torch.func.grad(torch_npu.npu_swiglu)(x), "npu_swiglu.*torch.func"),
    ],
)
def test_what_cannot_work_raises_by_name(call, name):
    with pytest.raises(NotImplementedError, match=name):
        call(torch.ones(2).npu())


@pytest.mark.slow
def test_transformers_runs_and_saves_a_mixture_of_experts(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 32, "hidden_size": 32, "moe_intermediate_size": 16, "num_experts": 8}
    heads = {"num_attention_heads": 4, "num_experts_per_tok": 2, "tie_word_embeddings": True}
    config = transformers.Qwen3MoeConfig(num_hidden_layers=1, **sizes, **heads)
    model, tokens = transformers.Qwen3MoeForCausalLM(config).bfloat16(), torch.arange(8)[None]
    expected = model(tokens).logits
    assert torch.equal(model.npu()(tokens.npu()).logits.cpu(), expected)
    model.save_pretrained(tmp_path)
    saved = type(model).from_pretrained(tmp_path).npu()
    torch.testing.assert_close(saved.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("padding", [0, 3])
def test_transformers_takes_its_own_path_for_ascend(padding, monkeypatch):
    """It calls `npu_fusion_attention`: in BSND, or in TND for a padded batch."""
    transformers = pytest.importorskip("transformers")
    from transformers.integrations import npu_flash_attention

    install("ascend910b")
    spy = mock.Mock(wraps=npu_flash_attention.npu_fusion_attention)
    monkeypatch.setattr(npu_flash_attention, "npu_fusion_attention", spy)
    sizes = {"vocab_size": 32, "hidden_size": 128, "intermediate_size": 32, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads))
    tokens, mask = torch.randint(32, (2, 9)), torch.ones(2, 9, dtype=torch.long)
    mask[0, :padding] = 0

    def run(model):
        ids, seen = tokens.to(model.device), mask.to(model.device)
        cache = transformers.DynamicCache()  # By position, since its keyword differs by release.
        logits = model(ids[:, :-1], seen[:, :-1], None, cache).logits[:, padding:]
        (gradient,) = torch.autograd.grad(logits.sum(), model.model.embed_tokens.weight)
        step = model(ids[:, -1:], seen, None, cache)
        return [each.float().cpu() for each in (logits, gradient, step.logits)]

    expected = run(model)
    model.half().npu().set_attn_implementation("flash_attention_2")
    for got, wanted in zip(run(model), expected, strict=True):
        assert (got - wanted).norm() < 0.005 * wanted.norm()
    layouts = [call.kwargs.get("input_layout") or call.args[4] for call in spy.call_args_list]
    assert layouts == ["TND" if padding else "BSND"] * 2
