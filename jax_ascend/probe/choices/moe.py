"""The Choices of docs/moe.md."""

import functools

import numpy as np

from jax_ascend.core.soc import FROM_A2, ON_310P, ON_950
from jax_ascend.probe.choices.choice import OUT_OF_BOUNDS, UNWRITTEN, Call, Choice, call

_choice = functools.partial(Choice, "moe.md")
_PICKS = np.array([[5, 0], [2, 7], [3, 1], [6, 4]], np.int32)


def _routing(x: object = "f16[4,64]", **others: object) -> Call:
    counts = {"expert_num": 8, "expert_tokens_num_type": 1, "expert_tokens_num_flag": True}
    return call("moe_init_routing_v2", x=x, expert_idx=_PICKS, **counts, **others)


def _ties(top: int) -> np.ndarray:
    """Halves under a maximum that makes the scale 1."""
    return np.tile(np.append(np.arange(63) % (2 * top) - top + 0.5, top), (4, 1)).astype("f4")


def _with_nan() -> np.ndarray:
    scores = np.tile(np.linspace(-1, 1, 16, dtype=np.float32), (4, 1))
    scores[1, 5] = np.nan
    return scores


CHOICES = [
    _choice(
        "an expert outside `active_expert_range`",
        "Gives it the place -1",
        [_routing(active_expert_range=[2, 6])],
        FROM_A2,
    ),
    _choice(
        "the end of `row_idx_type` 1",
        "Fills it with the other positions",
        [_routing(active_expert_range=[2, 6], row_idx_type=1)],
        FROM_A2,
        whole=("expanded_row_idx",),
    ),
    _choice("a place that names no row", OUT_OF_BOUNDS),
    _choice("an expert outside `bias`", OUT_OF_BOUNDS),
    _choice("a negative group size", OUT_OF_BOUNDS),
    _choice("rows and results that a chip leaves unwritten", UNWRITTEN),
    _choice(
        "a NaN score", "Ranks it first", [call("moe_gating_top_k", x=_with_nan(), k=2, norm_type=1)]
    ),
    _choice(
        "the order of a sum of scores",
        "Sums pairwise",
        [call("moe_gating_top_k_softmax", x="f32[16,256]", k=8)],
        FROM_A2,
    ),
    _choice(
        "ties, where a chip's kernels differ",
        "Rounds them to even",
        [
            _routing(_ties(127), quant_mode=1),
            _routing(_ties(7), quant_mode=13),
            # Each weight is a half, times a factor that lies between two bfloat16 values.
            call(
                "moe_gating_top_k",
                x="bf16[4,16] 0 0",
                k=2,
                norm_type=1,
                routed_scaling_factor=1 + 2**-8,
            ),
        ],
    ),
    _choice(
        "what ascend310p and ascend950 rank",
        "Ranks the float32 probabilities",
        # Those rise with the expert, and in float16 they are all equal.
        [
            call(
                "moe_gating_top_k_softmax",
                x=np.tile(np.arange(12, dtype="f2") / 2**15 / 4, (4, 1)),
                k=2,
            )
        ],
        (*ON_310P, *ON_950),
    ),
    _choice(
        "an empty `active_expert_range` on ascend950",
        "Takes it for all experts",
        [_routing(active_expert_range=[])],
        ON_950,
    ),
    _choice(
        "`padded_mode`, `probs` of another size",
        "Refuses them",
        [
            call(
                "moe_token_unpermute",
                permuted_tokens="f16[8,64]",
                sorted_indices="i32[8]",
                padded_mode=True,
            ),
            call(
                "moe_token_unpermute",
                permuted_tokens="f16[8,64]",
                sorted_indices="i32[8]",
                probs="f16[3,2]",
            ),
            call(
                "moe_finalize_routing",
                expanded_permuted_rows="f16[8,64]",
                **dict.fromkeys(["skip1", "skip2", "export_for_source_row"]),
                bias="f16[4,64]",
                scales="f16[4,2]",
                expanded_src_to_dst_row="i32[8]",
            ),
        ],
        refuses=True,
    ),
]
