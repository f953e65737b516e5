"""The operators that write their arguments, under torch_npu's names."""

import tracemalloc

import pytest
import torch
import torch_npu

from jax_ascend.calling.call import Call
from jax_ascend.torch_npu import install
from validation import oracle

HALF = {"dtype": torch.float16, "device": "npu"}


def integers(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device="npu")


def tokens():
    return torch.randn(2, 3, 2, 16, **HALF)


def scatter(key, value, key_cache, value_cache, slots):
    return torch_npu.npu_scatter_pa_kv_cache(
        key, value, key_cache, value_cache, slots, cache_mode="Norm"
    )


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("write", [scatter, torch_npu._npu_reshape_and_cache])
def test_tokens_go_into_both_halves_of_one_allocation(write, mode):
    with mode():
        new, cache = tokens(), torch.randn(2, 2, 4, 2, 16, **HALF)
        want = cache.clone()
        want[:, 1, 1], want[:, 0, 0] = new[:, 0], new[:, 2]
        assert write(*new, cache[0], cache[1], integers([5, -1, 0])) is None
    assert torch.equal(cache, want)


def test_the_last_token_for_a_slot_wins_and_one_past_the_end_is_skipped():
    new, cache = tokens(), torch.zeros(2, 2, 4, 2, 16, **HALF)
    scatter(*new, *cache, integers([7, 8, 7]))
    assert torch.equal(cache[:, 1, 3], new[:, 2])
    assert not cache.flatten(1, 2)[:, :7].any()


@pytest.mark.parametrize("tile_shape", [(2, 16, 16), (2, 2, 16, 16)], ids=["rank 4", "rank 5"])
@pytest.mark.parametrize("order", ["contiguous", "blocks apart", "reversed axes"])
def test_tiles_behind_any_strides(order, tile_shape):
    new, slots = torch.randn(3, 2, 16 * (len(tile_shape) - 2), **HALF), integers([21, -1, 2])
    cache = torch.randn(2, *tile_shape, **HALF)
    if order == "blocks apart":
        cache = torch.stack([cache, cache], 1)[:, 1]
    elif order == "reversed axes":
        axes = [*reversed(range(cache.ndim))]
        cache = cache.permute(axes).contiguous().permute(axes)
    given = [x.cpu().numpy() for x in (new, new, cache, cache, slots)]
    torch_npu.npu_scatter_pa_kv_cache(new, new, cache, cache.clone(), slots)
    assert (cache.cpu().numpy() == oracle.scatter_pa_kv_cache(*given)[0]).all()


def test_atb_reads_a_label_and_keeps_it():
    install("ascend910b")
    key, plain = torch.randn(1, 16, 16, **HALF), torch.zeros(1, 16, 16, 16, **HALF)
    caches = [torch_npu.npu_format_cast(plain, 29) for _ in range(2)]
    torch_npu._npu_reshape_and_cache(key, key, *caches, integers([3]))
    assert torch.equal(caches[1][0, :, 3], key[0])
    assert torch_npu.get_npu_format(caches[1]) == 29
    with pytest.raises(
        RuntimeError, match=r"^ReshapeAndCacheOperation failed\n.*setup failed"
    ) as caught:
        torch_npu._npu_reshape_and_cache(key, key, caches[0], plain, integers([3]))
    assert (caught.value.status, caught.value.stage) == (161002, "atb")
    assert not hasattr(torch_npu, "npu_reshape_and_cache")


@pytest.mark.parametrize("is_labelled", [False, True])
def test_a_cache_is_neither_copied_nor_given_to_jax(is_labelled, monkeypatch):
    install("ascend910b")
    cache = torch.zeros((4096, 2, 16, 16) if is_labelled else (4096, 16, 2, 16), **HALF)
    cache = torch_npu.npu_format_cast(cache, 29) if is_labelled else cache
    arguments, sizes, run = (*tokens(), cache, cache, integers([5, -1, 0])), [], Call.run

    def measured(call, given):
        results = run(call, given)
        sizes.extend(x.size for x in call._storages(given) if x is not None)
        sizes.extend(update.parts.size for update in results)
        return results

    torch_npu._npu_reshape_and_cache(*arguments)
    monkeypatch.setattr(Call, "run", measured)
    tracemalloc.start()
    torch_npu._npu_reshape_and_cache(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(sizes) == 3 * 2 * 16
    assert peak < cache.nbytes / 10


def test_a_write_is_known_to_autograd():
    x = torch.ones(4, 2, device="npu", requires_grad=True).clone()
    earlier = x.sin()
    with torch.no_grad():
        torch_npu.npu_scatter_nd_update_(x, integers([[1]]), torch.zeros(1, 2, device="npu"))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.sum().backward()


def test_scatter_nd_update_writes_or_returns_a_copy():
    x, arguments = (
        torch.zeros(3, dtype=torch.bool).npu(),
        (integers([[2]]), integers([1], torch.bool)),
    )
    copy = torch_npu.npu_scatter_nd_update(x, *arguments)
    assert (copy.tolist(), x.tolist()) == ([False, False, True], [False] * 3)
    assert torch_npu.npu_scatter_nd_update_(x, *arguments) is x
    assert torch.equal(x, copy)
    assert torch_npu.npu_scatter_nd_update_(x, *(each[:0] for each in arguments)) is x
    assert torch.equal(x, copy)


def test_the_functional_names_write_nothing():
    new, empty, out = tokens(), torch.zeros(2, 4, 2, 16, **HALF), torch.zeros(3, 2, 16, **HALF)
    caches = torch_npu.npu_scatter_pa_kv_cache_functional(
        *new, empty, empty, integers([4, 5, 6]), cache_mode="Norm"
    )
    sequence = integers([[1]]), integers([3])
    back = torch_npu.npu_gather_pa_kv_cache_functional(*caches, *sequence, out, out)
    assert torch.equal(torch.stack(back), new)
    assert (empty.any().item(), out.any().item()) == (False, False)
    assert torch_npu.npu_gather_pa_kv_cache(*caches, *sequence, out.clone(), out) is None
    assert torch.equal(out, new[1])


def test_rotations_write_their_arguments_or_not():
    qkv, table = torch.randn(2, 3 * 64, **HALF), torch.randn(4, 64, **HALF)
    before, at = qkv.clone(), integers([3, 1], torch.int64)
    query, key, _ = qkv.chunk(3, -1)
    want = torch_npu.npu_mrope(at, query, key, table, 64, mrope_section=[0, 0, 0])
    assert torch.equal(qkv, before)
    with pytest.raises(RuntimeError, match="`query` is written, but is not contiguous"):
        torch_npu._npu_rotary_embedding(at, query, key, 64, table, True)
    copies = query.contiguous(), key.contiguous()
    assert torch_npu._npu_rotary_embedding(at, *copies, 64, table, True) is None
    torch.testing.assert_close(copies, want, rtol=0, atol=0)

    views = query[:, None], key[:, None]
    tables = [half.repeat(1, 2)[:, None] for half in table[at].chunk(2, -1)]
    returned = torch_npu.npu_apply_rotary_pos_emb(*views, *tables, "TND")
    assert [a is b for a, b in zip(returned, views, strict=True)] == [True, True]
    assert torch.equal(qkv, torch.cat([*want, before[:, 128:]], -1))


def test_the_latent_caches_come_back_as_themselves():
    kv, one = torch.randn(1, 1, 1, 32, **HALF), torch.ones(1, 1, 1, 16, **HALF)
    caches = torch.zeros(2, 1, 16, 1, 16, **HALF).unbind()
    results = torch_npu.npu_kv_rmsnorm_rope_cache(
        *(kv, one.ravel(), one, one, integers([2], torch.int64), *caches),
        cache_mode="PA",
        is_output_kv=True,
    )
    for cache, returned, token in zip(caches, results, results[2:], strict=False):
        assert returned is cache
        assert torch.equal(cache[0, 2].ravel(), token.ravel())


def test_a_rotation_in_place_has_a_gradient():
    leaves = [torch.randn(2, 1, 8, device="npu", requires_grad=True) for _ in range(2)]
    cos, sin = torch.randn(2, 2, 1, 8, device="npu")
    query, key = torch_npu.npu_apply_rotary_pos_emb(*(x.clone() for x in leaves), cos, sin, "TND")
    turned = [x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin for x in leaves]
    gradients = [torch.autograd.grad((q * k).sum(), leaves) for q, k in ((query, key), turned)]
    torch.testing.assert_close(*gradients)
