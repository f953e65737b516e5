"""Attention under torch_npu's names, in the forms that vllm-ascend and transformers use."""

import pytest
import torch
import torch_npu
from torch.nn.functional import scaled_dot_product_attention

from jax_ascend.ops.attention import sparse_modes
from jax_ascend.torch_npu import install

HALF = {"dtype": torch.float16, "device": "npu"}
CLOSE = {"rtol": 2e-3, "atol": 2e-3}
VERSIONS = {
    "npu_fused_infer_attention_score": (
        *("actual_seq_lengths", "actual_seq_lengths_kv", "num_heads", "softmax_lse_flag"),
    ),
    "npu_fused_infer_attention_score_v2": (
        *("actual_seq_qlen", "actual_seq_kvlen", "num_query_heads", "return_softmax_lse"),
    ),
}
EACH_VERSION = ["npu_fused_infer_attention_score"]
EACH_VERSION += [pytest.param("npu_fused_infer_attention_score_v2", marks=pytest.mark.slow)]


def causal_mask():
    return torch.ones(2048, 2048, dtype=torch.bool).triu(1).npu()


def in_torch(query, key, value, **options):
    """On `[tokens, heads, size]`."""
    heads_first = (x.cpu().float().transpose(0, 1) for x in (query, key, value))
    return scaled_dot_product_attention(*heads_first, **options).transpose(0, 1)


def packed_call(name, wants_lse=False, ends=(5,)):
    tensors = dict(
        zip(("query", "key", "value"), torch.randn(3, 5, 2, 64, **HALF) / 2, strict=True)
    )
    named = zip(VERSIONS[name], (list(ends), list(ends), 2, wants_lse), strict=True)
    return tensors | dict(named) | {"input_layout": "TND"}


@pytest.mark.parametrize("name", EACH_VERSION)
def test_out_writes_in_place_and_leaves_a_dummy_alone(name):
    call, whole, dummy = packed_call(name), torch.zeros(8, 2, 64, **HALF), torch.ones(1, **HALF)
    workspace = getattr(torch_npu, f"_{name}_get_max_workspace")(**call)
    assert (workspace.ndim, workspace.dtype, workspace.device.type) == (1, torch.float16, "npu")
    targets = [whole[:5], dummy]
    returned = getattr(torch_npu, name).out(**call, workspace=workspace, out=targets)
    assert [x.data_ptr() for x in returned] == [x.data_ptr() for x in targets]
    want = in_torch(call["query"], call["key"], call["value"], scale=1.0)
    torch.testing.assert_close(whole[:5].cpu().float(), want, **CLOSE)
    assert (whole[5:].any().item(), dummy.item()) == (False, 1)


@pytest.mark.parametrize("name", EACH_VERSION)
def test_out_resizes_nothing_and_writes_nothing_when_it_refuses(name):
    call, op = packed_call(name, wants_lse=True), getattr(torch_npu, name)
    out, lse = torch.zeros(5, 2, 64, **HALF), torch.zeros(5, 2, 1, device="npu")
    for targets, blamed in (([out[:4], lse], "attention_out"), ([out, lse.half()], "softmax_lse")):
        with pytest.raises(RuntimeError, match=f"`{blamed}` is"):
            op.out(**call, out=targets)
    assert not out.any()
    op.out(**call, attention_out=out, softmax_lse=lse)
    assert all(map(torch.equal, (out, lse), op(**call)))


@pytest.mark.parametrize("name", VERSIONS)
def test_a_workspace_makes_the_checks_that_need_no_lengths(name):
    sizing, call = getattr(torch_npu, f"_{name}_get_max_workspace"), packed_call(name, ends=[99])
    sizing(**call)
    with pytest.raises(RuntimeError, match="ends at 99"):
        getattr(torch_npu, name)(**call)
    with pytest.raises(RuntimeError, match="`inner_precise`"):
        sizing(**call, inner_precise=4)


def test_lengths_may_be_cpu_tensors():
    name = "npu_fused_infer_attention_score"
    call, op = packed_call(name), getattr(torch_npu, name)
    given = call | {"actual_seq_lengths_kv": torch.tensor([5], dtype=torch.int32)}
    assert torch.equal(op(**given)[0], op(**call)[0])


def test_paged_attention_writes_out_and_wants_its_lengths_on_the_host():
    install("ascend910b")
    query, cache = torch.randn(1, 2, 64, **HALF), torch.randn(2, 3, 16, 2, 64, **HALF)
    table, lengths = torch.tensor([[2, 0]], dtype=torch.int32).npu(), torch.tensor([20]).int()
    out, arguments = torch.zeros(1, 2, 64, **HALF), (query, *cache, 2, 2, 0.125, table)
    workspace = torch_npu._npu_paged_attention_get_workspace(*arguments, lengths, out)
    assert (workspace.dtype, out.any().item()) == (torch.uint8, False)
    assert torch_npu._npu_paged_attention(*arguments, lengths, out, workspace=workspace) is None
    want = in_torch(query, *cache[:, [2, 0]].flatten(1, 2)[:, :20])
    torch.testing.assert_close(out.cpu().float(), want, **CLOSE)
    with pytest.raises(RuntimeError, match="`context_lens` must be a CPU tensor"):
        torch_npu._npu_paged_attention(*arguments, lengths.npu(), out)


@pytest.mark.slow
def test_both_flash_forms_write_out():
    install("ascend910b")
    *arrays, out = torch.randn(4, 5, 2, 64, **HALF)
    rest = torch.tensor([5]).int(), 0.125, 2, 2, out
    assert torch_npu._npu_flash_attention_unpad(*arrays, *rest) is None
    torch.testing.assert_close(out.cpu().float(), in_torch(*arrays), **CLOSE)
    torch_npu._npu_flash_attention(*arrays, torch.full((5, 5), -torch.inf, **HALF).triu(1), *rest)
    torch.testing.assert_close(out.cpu().float(), in_torch(*arrays, is_causal=True), **CLOSE)


def test_fusion_attention_has_a_backward_pass_and_returns_python_integers():
    arrays = [torch.randn(5, 2, 16).npu().requires_grad_() for _ in range(3)]
    options = {"atten_mask": causal_mask(), "sparse_mode": 3, "scale": 0.25, "seed": 7}
    ends = {"actual_seq_qlen": (5,), "actual_seq_kvlen": (5,)}
    out, maxima, _, _, *numbers = torch_npu.npu_fusion_attention(
        *arrays, 2, "TND", **options, **ends
    )
    assert [(type(n), n) for n in numbers] == [(int, 7), (int, 0), (int, 50)]
    assert not maxima.requires_grad
    upstream = torch.randn(5, 2, 16)
    got = torch.autograd.grad(out, arrays, upstream.npu())
    want = torch.autograd.grad(in_torch(*arrays, is_causal=True), arrays, upstream)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


def test_attention_update_returns_none_for_an_lse_that_is_not_wanted():
    lses, parts = [torch.zeros(1).npu()] * 2, [torch.zeros(1, 8).npu(), torch.ones(1, 8).npu()]
    out, lse = torch_npu.npu_attention_update(lses, parts, 0)
    assert (out.tolist(), lse) == ([[0.5] * 8], None)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda mask: mask[0, :1].fill_(1),
        lambda mask: mask.t_(),
        lambda mask: torch_npu.npu_scatter_nd_update_(
            mask, torch.zeros(1, 2).int().npu(), torch.ones(1, dtype=torch.int8).npu()
        ),
    ],
)
def test_a_mask_is_inspected_again_only_after_a_change(spoil, monkeypatch):
    install("ascend910b")
    with torch.inference_mode():  # So torch counts no versions.
        mask = causal_mask().to(torch.int8)
        call = packed_call(EACH_VERSION[0]) | {"atten_mask": mask, "sparse_mode": 3}
        for _ in range(2):
            first, _ = torch_npu.npu_fused_infer_attention_score(**call)
        with monkeypatch.context() as patched:
            patched.delattr(sparse_modes, "_above_diagonal")
            assert torch.equal(torch_npu.npu_fused_infer_attention_score(**call)[0], first)
        spoil(mask)
        with pytest.raises(NotImplementedError, match="keys above its diagonal"):
            torch_npu.npu_fused_infer_attention_score(**call)
