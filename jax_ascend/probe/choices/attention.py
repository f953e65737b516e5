"""The Choices of docs/attention.md."""

import functools

import numpy as np

from jax_ascend.core.soc import FROM_A2, ON_950, ON_A2
from jax_ascend.probe.choices.choice import EARLY, OUT_OF_BOUNDS, UNWRITTEN, Call, Choice, call

_choice = functools.partial(Choice, "attention.md")
_HEADS = dict.fromkeys(["query", "key", "value"], "f16[1,2,16,128]")
_FOURTH_ROW = np.broadcast_to(np.arange(16)[:, None] == 3, (1, 1, 16, 16))


def _inference(**others: object) -> Call:
    options = {"num_heads": 2, "scale": 2**-4, "input_layout": "BNSD"}
    return call("fused_infer_attention_score", **_HEADS | options | others)


def _training(**others: object) -> Call:
    return call(
        "fusion_attention", **_HEADS, head_num=2, input_layout="BNSD", scale=2**-4, **others
    )


def _atb(op: str, dtype: str, lengths: list[int], **mask: object) -> Call:
    tensors = dict.fromkeys(["query", "key", "value", "out"], f"{dtype}[16,2,64]")
    options = {"scale_value": 2**-4, "num_heads": 2, "num_kv_heads": 2}
    return call(op, **tensors, **mask, seq_len=np.array(lengths, np.int32), **options)


def _blind_query(dtype: str, hidden: float) -> Call:
    mask = np.where(_FOURTH_ROW[0, 0], hidden, 0).astype(dtype)
    return _atb("flash_attention", dtype, [16], mask=mask)


def _tied_mean() -> Call:
    """All keys weigh the same, and the mean of their values lies between two float16 numbers."""
    value = np.ones((1, 2, 16, 128), np.float16)
    value[:, :, ::2] += 2**-10
    return _inference(query="f16[1,2,16,128] 0 0", value=value)


_LARGE = dict.fromkeys(["query", "key"], "f16[1,2,16,128] 31 33")  # Their products pass 65504.

CHOICES = [
    _choice(
        "Most of A2's kernels round ties away from zero",
        "Rounds ties to even, and keeps scores in float32",
        [_tied_mean(), _inference(**_LARGE, scale=2**-12, inner_precise=1)],
        FROM_A2,
    ),
    _choice(
        "A2 splits queries and weights into int8 terms",
        "Dequantises in float32",
        [
            _inference(
                query="f16[1,2,1,128]",
                **dict.fromkeys(["key", "value"], "i8[1,2,64,128]"),
                antiquant_scale="f16[2,2,1,128] 0.01 0.02",
            )
        ],
        ON_A2,
    ),
    _choice("The backward pass", "it takes a second call, on the results of the first"),
    _choice(
        "A mask in mode 0 that shows keys outside the band",
        "Hides them",
        [_inference(atten_mask=np.zeros((1, 1, 16, 16), bool), pre_tokens=4, next_tokens=0)],
        FROM_A2,
    ),
    _choice("A mask in modes 2 to 4 with other contents", "jax_ascend has no result to compare"),
    _choice("NaN or infinity in a hidden value", "jax_ascend allows either answer"),
    _choice(
        "A query that a full mask leaves no key",
        "Gives zeros, and an `lse` of plus infinity",
        [_inference(atten_mask=_FOURTH_ROW, softmax_lse_flag=True)],
        FROM_A2,
        whole=("out", "lse"),
    ),
    _choice(
        "The same query in `fusion_attention`",
        "Averages the values in the band",
        [_training(atten_mask=_FOURTH_ROW), _training(atten_mask=_FOURTH_ROW, next_tockens=0)],
        FROM_A2,
        whole=("out",),
    ),
    _choice("`fusion_attention`'s rows outside every sequence", UNWRITTEN),
    _choice(
        "Whether its statistics include the sink",
        "Includes it",
        [_training(sink="f32[2] 4 5")],
        ON_A2,
    ),
    _choice(
        "Its checks of the band on ascend950",
        "Makes those of A2",
        [
            _training(atten_mask=_FOURTH_ROW, pre_tockens=before, next_tockens=after)
            for before, after in [(2, -3), (-16, 20)]
        ],
        ON_950,
        refuses=True,
    ),
    _choice("A block number outside the cache", OUT_OF_BOUNDS),
    _choice("Sizes that disagree, and bad totals", OUT_OF_BOUNDS),
    _choice(
        "ATB's lengths",
        "Accepts them",
        [_atb("flash_attention_unpad", "f16", lengths) for lengths in ([0, 16], [4, 8])],
        (*EARLY, *ON_950),
    ),
    _choice(
        "`flash_attention` with no visible key",
        "Gives zeros in float16, and the mean of the values in bfloat16",
        [_blind_query("float16", -np.inf), _blind_query("bfloat16", 1)],
        ON_A2,
        whole=("out",),
    ),
    _choice(
        "Latent decode with heads that are no power of two",
        "Accepts it",
        [
            _inference(
                query="f16[1,6,1,512]",
                **dict.fromkeys(["key", "value"], "f16[1,1,32,512]"),
                query_rope="f16[1,6,1,64]",
                key_rope="f16[1,1,32,64]",
                num_heads=6,
                num_key_value_heads=1,
            )
        ],
        FROM_A2,
    ),
    _choice(
        "`attention_update` on a row that is empty in every part",
        "Gives NaN",
        [
            call(
                "attention_update",
                lse=[np.array([0, np.inf], np.float32)] * 2,
                local_out=["f32[2,64]"] * 2,
                update_type=1,
            )
        ],
        FROM_A2,
        whole=("out", "lse_out"),
    ),
    _choice(
        "Its parts of mixed dtypes",
        "Refuses them",
        [
            call(
                "attention_update",
                lse=["f32[2]"] * 2,
                local_out=["f32[2,64]", "f16[2,64]"],
                update_type=0,
            )
        ],
        ON_A2,
        refuses=True,
    ),
    _choice("A workspace", "no size is wrong"),
]
