"""Makes the calls of kit.json on an Ascend card, and appends what happens to results.jsonl.

It needs Python 3.9, torch and torch_npu. It records results, errors, the chip and the versions. It
uses no network and writes no other file. If a call kills it, run it again: it skips that call.
"""

from __future__ import annotations

import base64
import contextlib
import ctypes
import json
import os
import platform
import re
import sys
import zlib
from pathlib import Path
from typing import Any, TextIO

os.environ["ASCEND_LAUNCH_BLOCKING"] = "1"  # So that an error comes from the call that caused it.

import torch
import torch_npu

KIT = Path(__file__).parent
NZ = 29
OWN_FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("exp", "addcdiv", "roll")},
    **{name: getattr(torch.Tensor, name) for name in ("exp_", "addcdiv_")},
}
# Paths, process ids, dates and addresses, which CANN puts in its errors.
ABOUT_THE_HOST = re.compile(r"\S*/\w\S*|[PT]ID\W*\d+|\d{4}-\d\d-\d\d\S*|\d+(\.\d+){3}")


def function(name: str) -> Any:
    return getattr(torch_npu, name) if re.match("_?npu_", name) else OWN_FUNCTIONS[name]


def argument(given: Any, inputs: bytes) -> Any:
    if isinstance(given, list):
        return [argument(item, inputs) for item in given]
    if not isinstance(given, dict):
        return given
    dtype = getattr(torch, given["dtype"])
    if "shape" not in given:
        return dtype
    tensor = torch.empty(given["shape"], dtype=dtype)
    if data := bytearray(zlib.decompress(inputs[slice(*given["bytes"])])):
        tensor = torch.frombuffer(data, dtype=dtype).clone().reshape(tensor.shape)
    layout = given.get("layout")
    if isinstance(layout, int):  # This axis and the next change places in memory.
        return (
            tensor.transpose(layout, layout + 1)
            .contiguous()
            .to("npu")
            .transpose(layout, layout + 1)
        )
    if layout == "NZ":
        torch_npu.npu.config.allow_internal_format = True
        return torch_npu.npu_format_cast(tensor.to("npu"), NZ)
    return tensor if layout == "host" else tensor.to("npu")


def recorded(value: Any, with_data: bool) -> Any:
    if isinstance(value, (list, tuple)):
        return [recorded(item, with_data) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    record = {"dtype": str(value.dtype).replace("torch.", ""), "shape": list(value.shape)}
    if with_data:
        host = value.cpu().contiguous()
        data = ctypes.string_at(host.data_ptr(), host.numel() * host.element_size())
        record["data"] = base64.b64encode(zlib.compress(data)).decode()
    return record


def outcome(call: dict[str, Any], inputs: bytes) -> dict[str, Any]:
    stage = "unable"
    try:
        operator = function(call["function"])
        given = {name: argument(value, inputs) for name, value in call["arguments"].items()}
        keywords = {name: given[name] for name in given if name not in call["positional"]}
        stage = "refused"
        returned = operator(*[given[name] for name in call["positional"]], **keywords)
        stage = "failed"
        torch_npu.npu.synchronize()
        results = [returned, [given[name] for name in call["written"]]]
        return {"results": recorded(results, with_data=call["purpose"] != "limit")}
    except Exception as error:
        text = ABOUT_THE_HOST.sub("...", " ".join(str(error).splitlines()[:2]))
        return {stage if card_works() else "broke": f"{type(error).__name__}: {text[:300]}"}


def card_works() -> bool:
    with contextlib.suppress(Exception):
        return (torch.ones(2).to("npu") + 1).cpu().tolist() == [2, 2]
    return False


def card() -> dict[str, Any]:
    versions = {"Python": platform.python_version(), "torch": torch.__version__}
    with contextlib.suppress(Exception):  # Older releases do not know CANN's.
        versions["torch_npu"] = torch_npu.__version__
        versions["CANN"] = torch_npu.npu.utils.get_cann_version("CANN")
    is_stand_in = getattr(torch_npu.__spec__, "origin", None) == "jax_ascend"
    return {"chip": torch_npu.npu.get_device_name(0), "versions": versions, "stand_in": is_stand_in}


def note(log: TextIO, **fields: Any) -> None:
    """The newline comes first, to end a line that a crash cut short."""
    log.write("\n" + json.dumps(fields))
    log.flush()


def main() -> int | str:
    kit, inputs = json.loads((KIT / "kit.json").read_bytes()), (KIT / "inputs.bin").read_bytes()
    if not card_works():
        return "The card cannot add two numbers. Check that it is free, and that CANN is set up."
    with open(KIT / "results.jsonl", "a+", encoding="ascii") as log:
        log.seek(0)
        begun = set(map(int, re.findall(r'^\{"call": (\d+)\}', log.read(), re.MULTILINE)))
        note(log, kit=kit["id"], **card())
        for number, call in enumerate(kit["calls"]):
            if number in begun:
                continue
            print(f"{number + 1}/{len(kit['calls'])} {call['function']}", flush=True)
            before = log.tell()
            try:
                note(log, call=number)
                found = outcome(call, inputs)
                note(log, call=number, **found)
            except KeyboardInterrupt:  # That is not the call's doing, so it gets another turn.
                log.truncate(before)
                return 130
            if "broke" in found:
                return "That call left the card unusable in this process. Run this again to go on."
    print("Done. Copy results.jsonl back into the kit, and run `jax-ascend probe report` on it.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
