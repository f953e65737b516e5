"""`check`, `golden`, `run` and `compare` on the operators of a serving step."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from jax_ascend.cli import main

ROWS, TOKENS = "bf16[3,16,2,32]", "bf16[5,2,32]"
HEADS, ANGLES = "f16[1,3,2,64]", "f16[1,3,1,64]"
LATENT = "f16[3,1,1,576] f16[512] f16[3,1,1,64] f16[3,1,1,64] i64[3]"
QKV, PADDED = f"{TOKENS} {TOKENS} {TOKENS}", f"{HEADS} {HEADS} {HEADS}"
PAGED = f"bf16[2,4,32] {ROWS} {ROWS} 2 4 0.2 i32[2,2] i32[2] bf16[2,4,32]"
CALLS = {
    "scatter_pa_kv_cache": f"{TOKENS} {TOKENS} {ROWS} {ROWS} i32[5] cache_mode=Norm",
    "_npu_reshape_and_cache": f"{TOKENS} {TOKENS} {ROWS} {ROWS} i32[5]",
    "gather_pa_kv_cache": f"{ROWS} {ROWS} i32[2,2] i32[2] {TOKENS} {TOKENS} seq_offset=i32[2]",
    "scatter_nd_update_": f"{ROWS} i64[5,2] {TOKENS}",
    "kv_rmsnorm_rope_cache": f"{LATENT} f16[2,32,1,64] i8[2,32,1,512] c_kv_scale=f32[512] "
    "cache_mode=PA_NZ is_output_kv=true",
    "mrope": "i64[3,5] f16[5,128] f16[5,64] f16[9,64] 64 mrope_section=[8,12,12]",
    "rotary_embedding": "i32[5] f16[5,128] f16[5,64] 64 f16[9,64] true",
    "apply_rotary_pos_emb": f"{HEADS} {HEADS} {ANGLES} {ANGLES}",
    "interleave_rope": "f16[2,3,1,64] f16[2,1,1,64] f16[2,1,1,64]",
    "transpose_batchmatmul": "f16[4,3,32] f16[4,32,16] perm_y=[1,0,2]",
    "top_k_top_p": "f32[4,50] p=f32[4] k=i32[4]",
    "gemma_rms_norm": "bf16[4,64] bf16[64]",
    "fast_gelu": "bf16[4,64]",
    "fused_infer_attention_score": f"{TOKENS} bf16[3,16,64] bf16[3,16,64] input_layout=TND "
    "num_heads=2 block_table=i32[2,2] block_size=16 actual_seq_lengths=i32[2] "
    "actual_seq_lengths_kv=[20,9] atten_mask=bool[2048,2048] sparse_mode=3 softmax_lse_flag=true",
    "fused_infer_attention_score_v2": f"{PADDED} input_layout=BSND num_query_heads=2",
    "prompt_flash_attention": f"{PADDED} input_layout=BSND num_heads=2",
    "incre_flash_attention": "f16[2,1,64] f16[2,9,64] f16[2,9,64] actual_seq_lengths=i32[2]",
    "fusion_attention": f"{QKV} 2 TND actual_seq_qlen=i32[2] actual_seq_kvlen=i32[2]",
    "attention_update": "[f32[4],f32[4]] [f16[4,8],f16[4,8]] 1",
    "paged_attention": PAGED,
    "flash_attention_unpad": f"{QKV} i32[2] 0.2 2 2 {TOKENS}",
    "flash_attention": f"{QKV} bf16[5,5] i32[2] 0.2 2 2 {TOKENS}",
}
CASES = [
    pytest.param(op, marks=[pytest.mark.slow] * ("scatter_pa" not in op and "gather" not in op))
    for op in CALLS
]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main([*line.split(), "--soc", "a2"]), "".join(capsys.readouterr()))


def spelled(call):
    return re.sub(r"(\w+=)", r"--set \1", call)


def as_text(given):
    if isinstance(given, list):
        return f"[{','.join(map(as_text, given))}]"
    return given if isinstance(given, str) else f"case/{given['file']}:{given['type']}"


@pytest.mark.parametrize("op", CALLS)
def test_check(cli, op):
    assert cli(f"check {op} {spelled(CALLS[op])}")[0] == 0


@pytest.mark.parametrize("op", CASES)
def test_a_golden_case_runs_again_and_a_wrong_dump_fails(cli, op):
    status, output = cli(f"golden {op} {spelled(CALLS[op])} -o case")
    assert (status, "undefined" in output) == (0, False)
    manifest = json.loads(Path("case/manifest.json").read_text())
    arguments = {name: as_text(given) for name, given in manifest["arguments"].items()}
    settings = " ".join(f"--set {name}={text.replace(' ', '')}" for name, text in arguments.items())
    assert cli(f"run {op} {settings} -o ran.safetensors")[0] == 0
    assert cli("compare case --actual ran.safetensors --exact")[0] == 0

    for name, result in manifest["results"].items():
        if (words := np.fromfile(f"case/{result['file']}", np.uint8)).size == 0:
            continue
        (words ^ np.uint8(np.arange(words.size) % 8 == 3) << 6).tofile("wrong.bin")
        assert cli(f"compare case --actual {name}=wrong.bin")[0] == 1
