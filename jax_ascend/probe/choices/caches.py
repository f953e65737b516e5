"""The Choices of docs/caches.md."""

import functools

import numpy as np

from jax_ascend.core.soc import ON_950, ON_A2
from jax_ascend.probe.choices.choice import (
    EARLY,
    OUT_OF_BOUNDS,
    RACE,
    UNWRITTEN,
    Call,
    Choice,
    call,
)

_choice = functools.partial(Choice, "caches.md")
_TOKENS = dict.fromkeys(["key", "value"], "f16[4,2,32]")
_ROWS, _TILES = "f16[2,16,2,32]", "f16[2,4,16,16]"
_SLOTS = np.array([3, 17, 8, 30, 1], np.int32)


def _mrope(width: int, table: int) -> Call:
    heads = dict.fromkeys(["query", "key"], f"f16[4,{width}]")
    return call("mrope", positions="i64[4]", **heads, cos_sin_cache=f"f16[8,{table}]", head_size=64)


def _latent(cache: str, **scales: str) -> Call:
    return call(
        "kv_rmsnorm_rope_cache",
        kv="f16[2,1,1,576]",
        gamma="f16[512]",
        **dict.fromkeys(["cos", "sin"], "f16[2,1,1,64]"),
        index=np.arange(2),
        k_cache="f16[2,32,1,64]",
        ckv_cache=f"{cache}[2,32,1,512]",
        **scales,
        cache_mode="PA",
    )


def _without_an_order() -> np.ndarray:
    logits = np.tile(np.linspace(-2, 2, 64, dtype=np.float32), (3, 1))
    logits[0, 9], logits[1, 9], logits[2] = np.nan, np.inf, -np.inf
    return logits


CHOICES = [
    _choice(
        "A slot or an index past the end",
        "Skips a tuple with such an index",
        # Unchecked, this tuple lands in the next row, and so still inside the tensor.
        [
            call(
                "scatter_nd_update_",
                input="f16[4,4,32]",
                indices=np.array([[0, 5]], "i4"),
                updates="f16[1,32]",
            )
        ],
        ON_950,
    ),
    _choice("Tokens that share a slot", RACE),
    _choice("A position outside the table", OUT_OF_BOUNDS),
    _choice("`gather_pa_kv_cache` past its table", OUT_OF_BOUNDS),
    _choice(
        "Sizes that disagree",
        "Ignores spare entries of `slot_mapping`",
        [
            call(
                "scatter_pa_kv_cache",
                **_TOKENS,
                key_cache=_ROWS,
                value_cache=_ROWS,
                slot_mapping=_SLOTS,
                cache_mode="Norm",
            )
        ],
        ON_A2,
    ),
    _choice(
        "Two caches of tiles that differ in rank",
        "Refuses them",
        [
            call(
                "scatter_pa_kv_cache",
                **_TOKENS,
                key_cache=_TILES,
                value_cache="f16[2,2,2,16,16]",
                slot_mapping=_SLOTS[:4],
            )
        ],
        refuses=True,
    ),
    _choice(
        "A plain array of tiles",
        "Accepts it",
        [
            call(
                "reshape_and_cache",
                **_TOKENS,
                key_cache=_TILES,
                value_cache=_TILES,
                slot_indices=_SLOTS[:4],
            )
        ],
        EARLY,
    ),
    _choice(
        "`mrope` with a table wider than a head",
        "Refuses it",
        [_mrope(128, 128), _mrope(96, 64)],
        refuses=True,
    ),
    _choice(
        "`rotary_embedding`'s table",
        "Uses the one that is passed",
        # The sample before it has a table of this type, with other values.
        [
            call(
                "rotary_embedding",
                positions="i64[4]",
                **dict.fromkeys(["query", "key"], "bf16[4,128]"),
                head_size=128,
                cos_sin_cache="bf16[11,128] 0.25 0.5",
                is_neox_style=True,
            )
        ],
    ),
    _choice(
        "How many heads fit its buffer",
        "Takes 220 heads for 40 tokens",
        [
            call(
                "apply_rotary_pos_emb",
                **dict.fromkeys(["query", "key"], "f16[1,40,110,128] 0.5 0.5"),
                **dict.fromkeys(["cos", "sin"], "f16[1,40,1,128]"),
            )
        ],
        EARLY,
    ),
    _choice(
        "with a scale but no 8-bit cache",
        "Refuses it",
        [_latent("f16", c_kv_scale="f32[512]"), _latent("i8")],
        refuses=True,
    ),
    _choice("Its tables of one row on A2", OUT_OF_BOUNDS),
    _choice("Its last two results", UNWRITTEN),
    _choice(
        "`top_k_top_p` on a row with NaN",
        "Returns the row as it is",
        [
            call(
                "top_k_top_p",
                logits=_without_an_order(),
                p=np.full(3, 0.5, "f4"),
                k=np.full(3, 8, "i4"),
            )
        ],
        whole=("y",),
    ),
    _choice(
        "Its sums of probabilities",
        "an order shows only in rare entries, which no one call is sure to have",
    ),
]
