"""The same jobs in torch, torchao and Qwix, for those that are installed.

None of them has Ascend's rules for NaN and subnormals, so they do a little less work.
"""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from validation.benchmark.jobs import FUSED4, FUSED8, INT8, MXFP4, MXFP8
from validation.benchmark.timing import Contender, jitted

COMPILED, EAGER = "torch.compile", "eager torch"


@functools.cache
def torch_beside_jax() -> Any:
    """torch, if it is installed and can use JAX's kind of device."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    backend = jax.default_backend()
    return torch if backend == "cpu" or (backend == "gpu" and torch.cuda.is_available()) else None


def in_torch(function: Callable[..., Any], *arrays: jax.Array) -> Contender:
    torch, on_gpu = torch_beside_jax(), jax.default_backend() == "gpu"
    tensors = [torch.from_dlpack(array).clone() for array in arrays]
    return Contender(lambda: function(*tensors), lambda _: on_gpu and torch.cuda.synchronize())


def peers(job: str, ours: Any, *arrays: jax.Array) -> dict[str, Contender]:
    """The peers of `job`. Plain torch must agree with `ours`, the codes that we give."""
    found = {}
    if torch := torch_beside_jax():
        plain = plain_torch(torch)[job]
        found[COMPILED] = in_torch(torch.compile(plain, dynamic=False), *arrays)
        found[EAGER] = in_torch(plain, *arrays)
        theirs = found[COMPILED].launch()[0].view(torch.uint8).cpu().numpy()
        if np.mean(theirs != np.asarray(ours).view(np.uint8)) > 0.05:
            raise RuntimeError(f"The torch code for {job} does another job than ours.")
        if job in (MXFP8, MXFP4) and importlib.util.find_spec("torchao"):
            from torchao.prototype.mx_formats.mx_tensor import to_mx

            dtype = torch.float8_e4m3fn if job == MXFP8 else torch.float4_e2m1fn_x2
            found["torchao"] = in_torch(lambda x: to_mx(x, dtype, 32), *arrays)
    if job in (INT8, MXFP8, MXFP4) and importlib.util.find_spec("qwix"):
        import qwix

        qtype = {INT8: jax.numpy.int8, MXFP8: "mxfp8", MXFP4: "mxfp4"}[job]
        tiles = {} if job == INT8 else {1: 32}
        quantize = functools.partial(
            qwix.quantize, qtype=qtype, channelwise_axes=[0], tiled_axes=tiles
        )
        found["Qwix"] = jitted(quantize, *arrays)
    return found


def plain_torch(torch: Any) -> dict[str, Callable[..., Any]]:
    def int8(x: Any) -> Any:
        values = x.float()
        scale = values.abs().amax(-1, keepdim=True) / 127
        return (values / scale).round().clamp(-128, 127).to(torch.int8), scale

    def scaled_blocks(x: Any, max_exponent: int) -> Any:
        blocks = x.float().unflatten(-1, (-1, 32))
        field = blocks.abs().amax(-1, keepdim=True).view(torch.int32) >> 23
        code = (field - max_exponent).clamp(min=0)
        return (blocks * ((254 - code) << 23).view(torch.float32)).flatten(-2), code.to(torch.uint8)

    def mxfp8(x: Any) -> Any:
        scaled, scales = scaled_blocks(x, 8)
        return scaled.clamp(-448, 448).to(torch.float8_e4m3fn), scales

    def mxfp4(x: Any) -> Any:
        scaled, scales = scaled_blocks(x, 2)
        size = scaled.abs().clamp(max=6)
        below_four = torch.where(size < 2, (2 * size).round(), size.round() + 2)
        code = torch.where(size < 4, below_four, (size / 2).round() + 4)
        code = code + torch.where(scaled < 0, 8.0, 0.0)
        # Strided slices would make the compiled code up to ten times slower.
        pairs = code.to(torch.uint8).view(torch.int16)
        return (pairs | pairs >> 4).to(torch.uint8), scales

    def after_norm(quantize: Callable[..., Any], x1: Any, x2: Any, gamma: Any) -> Any:
        total = x1.float() + x2.float()
        rstd = torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-6)
        return *quantize((total * rstd * gamma.float()).to(x1.dtype)), total.to(x1.dtype)

    return {
        INT8: int8,
        MXFP8: mxfp8,
        MXFP4: mxfp4,
        FUSED8: lambda *arrays: after_norm(mxfp8, *arrays),
        FUSED4: lambda *arrays: after_norm(mxfp4, *arrays),
    }
