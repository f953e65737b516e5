"""The checkpoints on which `check-model`'s own rules are held to the real server."""

import dataclasses
import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from jax_ascend.llm.checkpoint.contents import DESCRIPTION, INDEX, USUAL_WEIGHTS
from validation.suites.vllm import family_configs

P310, A2, A3, A5 = CHIPS = ("ascend310p", "ascend910b", "ascend910_93", "ascend950")
WRONG_OUTPUT = "it starts, but its output is wrong, which a run without values cannot show"
_NO_MLA = "vllm-ascend has no MLA for this chip, and fails with a TypeError, which counts as a gap"
_ON_310P = {
    **dict.fromkeys(["qwen2-mixed", "qwen3-v0-w8a8-m4", "qwen3-w8a8-static"], WRONG_OUTPUT),
    "qwen3-moe-w8a8": WRONG_OUTPUT,
    **dict.fromkeys(["made-mla", "made-mla-w8a8", "no label for DeepSeek's router"], _NO_MLA),
    **{f"latent {scheme} tp=16 expert_parallel=True": _NO_MLA for scheme in ("bf16", "w8a8")},
}

Change = Callable[[Path], object]


@dataclasses.dataclass(frozen=True)
class Case:
    """A sample's name or a config.json, what is done to a copy of it, and how it is served."""

    name: str
    source: str | Mapping[str, Any]
    changes: tuple[Change, ...] = ()
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    chips: tuple[str, ...] = CHIPS
    cause: str = ""

    def cause_on(self, soc: str) -> str:
        """Why the server may fail to refuse what the rules do, if it may."""
        return _ON_310P.get(self.name, self.cause) if soc == P310 else self.cause

    def write(self, folder: Path, samples: Path | None) -> None:
        from validation.suites.vllm import made_models  # It can be imported only under a launch.

        folder.mkdir()
        if isinstance(self.source, str) and self.source in made_models.MAKERS:
            made_models.MAKERS[self.source](folder)
        elif isinstance(self.source, str):
            assert samples is not None
            for path in filter(Path.is_file, (samples / self.source).iterdir()):
                shutil.copyfile(path, folder / path.name)
        else:
            (folder / "config.json").write_text(json.dumps(self.source))
        for change in self.changes:
            change(folder)


def _merged(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A value of `...` removes the key."""
    assert all(key in values for key, value in changes.items() if value is ...), changes
    return {key: value for key, value in {**values, **changes}.items() if value is not ...}


def _in_json(filename: str, changes: Mapping[str, Any]) -> Change:
    def change(folder: Path) -> None:
        path = folder / filename
        path.write_text(json.dumps(_merged(json.loads(path.read_text()), changes)))

    return change


def config(**changes: Any) -> Change:
    return _in_json("config.json", changes)


def labels(changes: Mapping[str, Any]) -> Change:
    return _in_json(DESCRIPTION, changes)


def tensors(changes: Mapping[str, Any]) -> Change:
    def change(folder: Path) -> None:
        (path,) = folder.glob("*.safetensors")
        changed = _merged(safetensors.torch.load(path.read_bytes()), changes)
        safetensors.torch.save_file(changed, path)
        for index in folder.glob(f"*{INDEX}"):
            index.write_text(json.dumps({"weight_map": dict.fromkeys(changed, path.name)}))

    return change


def _relabel(old: str, new: str) -> Change:
    return lambda f: (f / DESCRIPTION).write_text((f / DESCRIPTION).read_text().replace(old, new))


def _leave_float_index(folder: Path) -> None:
    (folder / (USUAL_WEIGHTS + INDEX)).write_text(
        json.dumps({"weight_map": {_HEAD: USUAL_WEIGHTS}})
    )


def _leave_float_weights(folder: Path) -> None:
    safetensors.torch.save_file({f"{_UP}.weight": _ones(192, 64)}, folder / USUAL_WEIGHTS)


def _as_block_fp8(folder: Path) -> None:
    changes: dict[str, torch.Tensor] = {}
    for name, weight in safetensors.torch.load_file(folder / USUAL_WEIGHTS).items():
        if name.endswith("_proj.weight"):
            scales = torch.ones([size // 128 for size in weight.shape])
            changes |= {name: weight.to(torch.float8_e4m3fn), f"{name}_scale_inv": scales}
    tensors(changes)(folder)
    fp8 = {"quant_method": "fp8", "weight_block_size": [128, 128], "activation_scheme": "dynamic"}
    config(quantization_config=fp8)(folder)


def _ones(*shape: int) -> torch.Tensor:
    return torch.ones(shape, dtype=torch.bfloat16)


_FLOAT, _INT8, _STATIC = "float-qwen3", "qwen3-w8a8-dynamic", "qwen3-w8a8-static"
_HEAD, _EMBEDDING, _LAYER = "lm_head.weight", "model.embed_tokens.weight", "model.layers.0"
_UP, _ROUTER = f"{_LAYER}.mlp.up_proj", f"{_LAYER}.mlp.gate.weight"
_WINDOW = {"use_sliding_window": True, "sliding_window": 128, "layer_types": ...}


def _broken(name: str, sample: str, *changes: Change, cause: str = "", **options: Any) -> Case:
    return Case(name, sample, changes, options, cause=cause)


_BROKEN = [
    _broken("a spare tensor", _INT8, tensors({"v_head.weight": _ones(1, 64)})),
    _broken("a spare bias", _INT8, tensors({f"{_UP}.bias": _ones(192)})),
    _broken("a spare rotary table", _FLOAT, tensors({"model.rotary_emb.inv_freq": _ones(16)})),
    _broken("a spare layer", _FLOAT, config(num_hidden_layers=1, layer_types=...)),
    _broken("a missing norm", _FLOAT, tensors({"model.norm.weight": ...})),
    _broken("a missing matrix", _FLOAT, tensors({f"{_UP}.weight": ...}), cause=WRONG_OUTPUT),
    _broken("a missing scale", _INT8, tensors({f"{_UP}.weight_scale": ...}), cause=WRONG_OUTPUT),
    _broken(
        "a tied table as the head",
        "float-qwen2",
        tensors({_EMBEDDING: ..., _HEAD: _ones(320, 128)}),
        cause=WRONG_OUTPUT,
    ),
    _broken("a matrix too narrow", _FLOAT, tensors({f"{_UP}.weight": _ones(192, 32)})),
    _broken("another MLP width", _INT8, config(intermediate_size=256)),
    _broken("another vocabulary", _FLOAT, config(vocab_size=384)),
    _broken("no count of KV heads", _FLOAT, config(num_key_value_heads=...)),
    _broken("no architectures", _FLOAT, config(architectures=...)),
    _broken("windows in some layers", _FLOAT, config(**_WINDOW, max_window_layers=1)),
    _broken("windows in all layers", _FLOAT, config(**_WINDOW, max_window_layers=0)),
    _broken("no description", _INT8, lambda folder: (folder / DESCRIPTION).unlink()),
    _broken("a hidden description", _INT8, config(quantization_config={"quant_method": "awq"})),
    _broken("no label for a layer", _INT8, labels({f"{_UP}.weight": ...})),
    _broken("no label for the head", _INT8, labels({_HEAD: ...})),
    _broken("no label for a tied head", "qwen2-w8a8-dynamic", labels({_HEAD: ...})),
    _broken("no label for the embedding", _INT8, labels({_EMBEDDING: ...})),
    _broken("no label for Llama's embedding", "llama-f16-w8a8-static", labels({_EMBEDDING: ...})),
    _broken("no label for the router", "qwen3-moe-w8a8", labels({_ROUTER: ...})),
    _broken("joined layers that differ", _INT8, labels({f"{_UP}.weight": "FLOAT"})),
    _broken("an unknown label", _INT8, _relabel("W8A8_DYNAMIC", "NF4")),
    _broken("FP8 under the server's name", "qwen3-wfp8afp8", _relabel("WFP8AFP8", "W8A8FP8")),
    _broken("MX with no group size", "qwen3-w8a8-mxfp8", labels({"group_size": ...})),
    _broken("MX in groups of 0", "qwen3-w8a8-mxfp8", labels({"group_size": 0})),
    _broken("MX in groups of 64", "qwen3-w8a8-mxfp8", labels({"group_size": 64})),
    _broken("W4A8 experts in groups", "qwen3-moe-w4a8", labels({"group_size": 32})),
    _broken("KV scales with no type", "qwen3-w8a8-c8", labels({"kv_cache_type": ...})),
    _broken("the float model's index", _INT8, _leave_float_index),
    _broken("the float model's weights", _INT8, _leave_float_weights, cause=WRONG_OUTPUT),
    _broken("dynamic as float16", _INT8, dtype="float16"),
    _broken("static as float16", _STATIC, dtype="float16", cause=WRONG_OUTPUT),
    _broken("floats as bfloat16", _FLOAT, dtype="bfloat16"),
    _broken("float16 as bfloat16", "llama-f16-w8a8-static", dtype="bfloat16", cause=WRONG_OUTPUT),
]

_MLA, _SHARED = "made-mla-w8a8", "model.layers.1.mlp.shared_experts"
_SHARED_AS_W8A16 = {f"{_SHARED}.{part}_proj.weight": "W8A16" for part in ("gate", "up", "down")}
_MADE = [
    *(Case(name, name) for name in ("made-dense", "made-c8", "made-mla", _MLA)),
    _broken("no topk_method", "made-mla", config(topk_method=...)),
    _broken("no scoring_func", "made-mla", config(scoring_func=...), cause=WRONG_OUTPUT),
    _broken(
        "no label for DeepSeek's router", _MLA, labels({"model.layers.1.mlp.gate.weight": ...})
    ),
    _broken("shared experts as W8A16", _MLA, labels(_SHARED_AS_W8A16)),
    _broken(
        "C8 with no scales",
        "made-c8",
        tensors({f"{_LAYER}.self_attn.k_proj.kv_cache_scale": ...}),
        cause=WRONG_OUTPUT,
    ),
    _broken("block FP8", "made-dense", _as_block_fp8),
]

# Real widths, with few layers.
_DENSE = family_configs.sizes("Qwen3ForCausalLM", "qwen3", 2, 5120, 25600, 151936, 4096)
_DENSE |= family_configs.heads(64, 8, 128)
_BIASED = _DENSE | {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"}
_BIASED |= family_configs.heads(40, 8, 128)
_MIXTURE = _DENSE | {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe"}
_MIXTURE |= {"num_experts": 32, "num_experts_per_tok": 8, "moe_intermediate_size": 1536}
_LATENT = family_configs.sizes("DeepseekV3ForCausalLM", "deepseek_v3", 2, 7168, 18432, 129280, 4096)
_LATENT |= family_configs.latent(128, 1536, 128, 128) | family_configs.routed(256, 2048, 1, 8)


def _split(
    name: str, model: Mapping[str, Any], chips: tuple[str, ...], scheme: str, **options: Any
) -> Case:
    cause = options.pop("cause", "")
    how = " ".join([scheme, *(f"{key}={value}" for key, value in options.items())])
    return Case(f"{name} {how}", model, (), {"scheme": scheme, **options}, chips, cause)


_SPLITS = [
    *(_split("dense", _DENSE, (A2,), "bf16", tp=tp) for tp in (3, 8, 64, 128)),
    *(_split("dense", _DENSE, CHIPS, scheme, tp=2) for scheme in ("w8a8", "w8a8-static", "w8a16")),
    *(_split("dense", _DENSE, (A2, A5), name, tp=2) for name in ("w4a4", "w4a8", "fp8", "hif8")),
    _split("dense", _DENSE, (A5,), "mxfp8", tp=32),
    _split("dense", _DENSE, (A5,), "mxfp8", tp=64, cause="only the last ranks run out of scales"),
    *(_split("dense", _DENSE, (A5,), "w4a8-mx", tp=tp) for tp in (16, 32)),
    *(_split("dense", _DENSE, (A2,), "bf16", dp=2, memory=memory) for memory in (5, 7)),
    _split("dense", _DENSE, (A2,), "bf16", tp=2, expert_parallel=True),
    _split("dense", _DENSE, (A2,), "w8a8", skip="k_proj,layers.1.mlp.*"),
    *(
        _split("12 heads", _DENSE | family_configs.heads(12, 6, 128), (A2,), "bf16", tp=tp)
        for tp in (2, 4)
    ),
    *(_split("wide", _DENSE | {"intermediate_size": 73728}, (A2,), "w8a8", tp=tp) for tp in (1, 4)),
    *(_split("biased", _BIASED, (A2, A5), scheme) for scheme in ("w8a8", "w8a16", "w4a8-mx")),
    *(_split("mixture", _MIXTURE, CHIPS, scheme, tp=4) for scheme in ("bf16", "w8a8")),
    *(_split("mixture", _MIXTURE, (A2,), "bf16", tp=tp) for tp in (32, 64)),
    *(
        _split("mixture", _MIXTURE, (A2, A3), "w8a8", tp=2, dp=dp, expert_parallel=True)
        for dp in (3, 8)
    ),
    *(_split("mixture", _MIXTURE, (A2,), "w4a8", tp=tp) for tp in (8, 16)),
    *(_split("mixture", _MIXTURE, (A5,), "mxfp8", tp=tp) for tp in (8, 16)),
    *(
        _split("mixture", _MIXTURE, (A5,), name, tp=16, expert_parallel=True)
        for name in ("mxfp8", "mxfp4", "w4a8-mx", "fp8")
    ),
    *(
        _split("latent", _LATENT, CHIPS, scheme, tp=16, expert_parallel=True)
        for scheme in ("bf16", "w8a8")
    ),
    _split("latent", _LATENT, (A2, A3), "w4a8", tp=4, dp=4, expert_parallel=True),
    _split("latent", _LATENT, (A2,), "w4a8", tp=32),
    _split("latent", _LATENT, (A2,), "w4a8", dp=32, cause=WRONG_OUTPUT),
    _split("mixture", _MIXTURE, (A2,), "bf16", tp=2, dp=32),
    Case(
        "Qwen2 with wider heads",
        _BIASED | {"head_dim": 256},
        (),
        {"scheme": "bf16"},
        (A2,),
        cause="torch finds two sizes that differ, which in a forward pass counts as a gap",
    ),
    *(_split("mixture", _MIXTURE, (A5,), "fp8", tp=tp, expert_parallel=True) for tp in (8, 32)),
    *(_split("latent", _LATENT, (A5,), "mxfp8", tp=tp) for tp in (32, 64)),
]


def cases(samples: Path | None) -> Iterator[Case]:
    """Without the folder of the samples, there are only those that need none."""
    if samples:
        yield from (
            Case(p.parent.name, p.parent.name) for p in sorted(samples.glob("*/config.json"))
        )
        yield from _BROKEN
    yield from (*_MADE, *_SPLITS)
