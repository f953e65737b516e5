"""Whether a chip can serve a model in the 16-bit type that is asked for."""

from jax_ascend.core.errors import UserValueError
from jax_ascend.core.soc import Soc
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.deployment import servers
from jax_ascend.llm.deployment.tensor_rules import StoredModel
from jax_ascend.llm.problems import Problems

_SPELLINGS = {
    "auto": None,
    **dict.fromkeys(("float16", "half", "fp16"), "float16"),
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
}
_DEQ_SCALES = {"bfloat16": "float32", "float16": "int64"}
_QUANTISE_AGAIN = "Quantise a float16 copy of the model."


def read_dtype(dtype: object) -> str | None:
    """Takes a server's spellings, and types. `None` stands for the model's own."""
    name = str(getattr(dtype, "__name__", dtype or "auto")).lower().removeprefix("torch.")
    if name not in _SPELLINGS:
        raise UserValueError(f"`dtype` is {dtype!r}, but must be float16, bfloat16 or auto.")
    return _SPELLINGS[name]


def find_in_dtype(
    plan: StoragePlan, stored: StoredModel | None, chip: Soc, problems: Problems
) -> None:
    """`stored` is `None` for a model that is yet to be quantised."""
    labels = {part.layout.label for *_, parts in plan for part in parts}
    is_cast_down = stored is not None and stored.made_in == "bfloat16"
    takes_float16 = not is_cast_down or labels <= set(servers.SERVERS[chip.arch].casts_down)
    if plan.dtype not in chip.half_floats:
        way_out = "Serve it with --dtype float16." if takes_float16 else _QUANTISE_AGAIN
        problems.add(f"The model is {plan.dtype}, which {chip.name} lacks.", way_out)
    elif plan.dtype == "float16" and not takes_float16:
        problems.add(
            "The model was quantised in bfloat16, but is served as float16.",
            "Serve it with --dtype bfloat16." if chip.has_bfloat16 else _QUANTISE_AGAIN,
        )
    elif stored:
        wanted = _DEQ_SCALES[plan.dtype]
        others = [dtype for dtype in chip.half_floats if dtype != plan.dtype]
        for name, entry in stored.tensors.items():
            if name.endswith(".deq_scale") and entry.word.name != wanted:
                problems.add(
                    f"`deq_scale` is {entry.word}, but a {plan.dtype} model needs {wanted}.",
                    f"Serve it with --dtype {others[0]}." if others else _QUANTISE_AGAIN,
                    [name],
                )
