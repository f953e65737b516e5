"""Takes real weights through `jax-ascend run`, and compares the files with the oracle.

    python -m validation.suites.real_tensors

It needs the `llm` extra, and downloads SmolLM2-135M (270 MB) from the Hugging Face Hub.
"""

import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import ml_dtypes  # noqa: F401  It gives NumPy the bfloat16 that safetensors asks for.
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

from validation import oracle

_MODEL = "HuggingFaceTB/SmolLM2-135M"
_EMBEDDING, _NORM = "model.embed_tokens.weight", "model.layers.0.input_layernorm.weight"
_EPSILON = 1e-5  # The model's own.
_RSTD_TOLERANCE = 1e-6
_ORACLE_ROWS = 4096  # Rows are independent, and the oracle's temporaries are large.

Finding = tuple[str, bool]


def run_command(folder: Path, *arguments: str) -> dict[str, bytes]:
    """Each result's bytes, as the safetensors library reads them."""
    output = folder / "out.safetensors"
    command = Path(sysconfig.get_path("scripts"), "jax-ascend")
    subprocess.run([command, "run", *arguments, "-o", output], check=True)
    return {name: bytes(t["data"]) for name, t in safetensors.deserialize(output.read_bytes())}


def same_bytes(saved: Mapping[str, bytes], **expected: np.ndarray) -> Iterator[Finding]:
    for name, array in expected.items():
        ours, theirs = (np.frombuffer(data, np.uint8) for data in (saved[name], array.tobytes()))
        differing = np.count_nonzero(ours != theirs) if ours.size == theirs.size else theirs.size
        yield f"{name}: {differing} of {theirs.size} bytes differ", differing == 0


def check_dynamic_quant(folder: Path, checkpoint: str, soc: str) -> Iterator[Finding]:
    saved = run_command(folder, "dynamic_quant", f"{checkpoint}:{_EMBEDDING}", "--soc", soc)
    y, scale = oracle.dynamic_quant(_weight(checkpoint, _EMBEDDING), soc=soc)
    yield from same_bytes(saved, y=y, scale=scale)


def check_fused_norm(folder: Path, checkpoint: str, dst_type: str) -> Iterator[Finding]:
    x1, gamma = _weight(checkpoint, _EMBEDDING), _weight(checkpoint, _NORM)
    x2 = np.roll(x1, 1, axis=0)  # Another token's embedding, so that the sum has to round.
    np.save(folder / "x2.npy", x2)
    saved = run_command(
        folder,
        "add_rms_norm_dynamic_mx_quant",
        *(f"{checkpoint}:{_EMBEDDING}", str(folder / "x2.npy"), f"{checkpoint}:{_NORM}"),
        *(f"--set=dst_type={dst_type}", f"--set=epsilon={_EPSILON}", "--set=output_rstd=True"),
    )
    rstd = np.frombuffer(saved["rstd"], np.float32).reshape(-1, 1)
    blocks = [slice(row, row + _ORACLE_ROWS) for row in range(0, len(x1), _ORACLE_ROWS)]
    # The order of the sum is free, so the oracle takes our rstd, which float64 then judges.
    parts = [
        oracle.add_rms_norm_dynamic_mx_quant(x1[b], x2[b], gamma, dst_type=dst_type, rstd=rstd[b])
        for b in blocks
    ]
    y, x, mxscale, _ = map(np.concatenate, zip(*parts, strict=True))
    yield from same_bytes(saved, y=y, x=x, mxscale=mxscale)
    total = x1.astype(np.float32) + x2.astype(np.float32)
    mean_square = np.square(total, dtype=np.float64).mean(axis=-1, keepdims=True)
    error = np.abs(rstd * np.sqrt(mean_square + _EPSILON) - 1).max()
    yield f"rstd: largest relative error {error:.1e}", bool(error <= _RSTD_TOLERANCE)


def _weight(checkpoint: str, name: str) -> np.ndarray:
    with safetensors.safe_open(checkpoint, "numpy") as weights:
        return weights.get_tensor(name)


def main() -> int:
    checkpoint = hf_hub_download(_MODEL, "model.safetensors")
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for check, option in (
            (check_dynamic_quant, "ascend950"),
            (check_dynamic_quant, "ascend910b"),
            (check_fused_norm, "float8_e4m3fn"),
            (check_fused_norm, "float4_e2m1fn"),
        ):
            for text, passed in check(Path(folder), checkpoint, option):
                print(f"{'ok  ' if passed else 'FAIL'} {text}", flush=True)
                failures += not passed
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
