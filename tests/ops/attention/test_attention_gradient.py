"""The gradient of `fusion_attention`, against torch's of the plain formula."""

import jax
import numpy as np
import pytest
from ops.checked_calls import slow
from support import BF16, F32, assert_same, normal, shaped

import jax_ascend as ja
from validation.catalogue.attention.calls import CAUSAL

SCALE, CLOSE = 0.3, {"rtol": 1e-4, "atol": 1e-4}


def formula(query, key, value, pse=0, sink=None, *, hidden):
    """On torch tensors in BNSD."""
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = ((query @ key.mT + pse) * SCALE).masked_fill(query.new_tensor(hidden) > 0, -np.inf)
    total = scores.logsumexp(-1, keepdim=True)
    total = total if sink is None else total.logaddexp(sink[:, None, None])
    return (scores - total).exp() @ value


def assert_gradients_agree(ours, theirs, arrays, rule=CLOSE):
    torch = pytest.importorskip("torch")
    out, pull_back = jax.vjp(ours, *arrays)
    upstream = normal(out.shape, out.dtype, 9)
    tensors = [torch.tensor(F32(array), requires_grad=True) for array in arrays]
    wanted = torch.autograd.grad(theirs(*tensors), tensors, torch.tensor(F32(upstream)))
    for got, want, array in zip(pull_back(upstream), wanted, arrays, strict=True):
        assert_same(got, want.numpy().astype(array.dtype), rule)


@pytest.mark.parametrize("dtype", [F32, pytest.param(BF16, marks=slow)])
def test_with_a_bias_a_mask_and_a_sink(dtype):
    shapes = [(2, 4, 5, 16), (2, 2, 300, 16), (2, 2, 300, 8), (1, 4, 1, 300)]
    arrays = [
        *(normal(shape, dtype, seed) for seed, shape in enumerate(shapes)),
        normal(4, F32) + 4,
    ]
    hidden = normal((5, 300), F32) > 0

    def ours(query, key, value, pse, sink):
        options = {"atten_mask": hidden, "scale": SCALE, "sink": sink, "soc": "A2"}
        return ja.fusion_attention(query, key, value, 4, "BNSD", pse, **options)[0]

    rule = CLOSE if dtype == F32 else {"rtol": 2**-6, "atol": 2**-7}
    assert_gradients_agree(ours, lambda *x: formula(*x, hidden=hidden), arrays, rule)


@slow
def test_packed_causal_sequences_with_rows_to_spare():
    ends = {"actual_seq_qlen": [270, 300], "actual_seq_kvlen": [270, 300]}
    hidden = CAUSAL[:300, :300].copy()
    hidden[270:, :270] = True

    def ours(*arrays):
        options = {"atten_mask": CAUSAL, "sparse_mode": 3, "scale": SCALE}
        return ja.fusion_attention(*arrays, 2, "TND", **ends, **options)[0][:300]

    def theirs(*tensors):
        padded = (x[:300].transpose(0, 1)[None] for x in tensors)
        return formula(*padded, hidden=hidden)[0].transpose(0, 1)

    arrays = normal((3, 310, 2, 16), F32)
    arrays[:, 300:] = np.nan
    assert_gradients_agree(ours, theirs, list(arrays))


@slow
def test_its_memory_is_linear_in_the_length():
    """At this size `numels` needs 64 bits, which the caller has not turned on."""

    def loss(*arrays):
        return ja.fusion_attention(*arrays, 4, "BSND", atten_mask=CAUSAL, sparse_mode=2)[0].sum()

    x = shaped(F32, 1, 2**15, 4, 64)
    compiled = jax.jit(jax.grad(loss, (0, 1, 2))).lower(x, x, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10 * 4 * x.size


def test_the_operators_for_inference_have_none():
    x = normal((1, 2, 64), np.float16)
    with pytest.raises(NotImplementedError, match="has no gradient"):
        jax.eval_shape(jax.grad(lambda x: ja.fused_infer_attention_score(x, x, x)[0].sum()), x)
