"""Tells a refusal, by the chip or the server, from a gap of the stand-in's, and words either.

An error is a refusal only if a card is sure to raise it too. That is decided by its type and by
where it was raised.
"""

import ast
import dis
import functools
import linecache
import re
from collections.abc import Iterator
from types import FrameType, TracebackType

import torch

from jax_ascend.core.errors import UnimplementedError
from jax_ascend.core.soc import resolve_soc
from jax_ascend.llm.deployment.servers import WITHOUT_FUSION
from jax_ascend.llm.deployment.trials import Stage, Trial
from jax_ascend.llm.problems import TRY_IT, Problem
from jax_ascend.torch_npu.missing import MissingError
from jax_ascend.torch_npu.refusals import RefusedError

_SERVER = ("vllm", "vllm_ascend")
_HELPERS = ("vllm.utils", "vllm.distributed.utils")
_LOADER = "vllm.model_executor.model_loader.weight_utils"
_READING_CONFIGS = ("transformers", "huggingface_hub")
_QUANTISING = ("vllm_ascend.quantization", "vllm_ascend._310p.quantization")
_WORKERS = ("vllm_ascend.worker", "vllm_ascend._310p")
_BORROWED = ("jax_ascend.torch_npu.vllm.custom_operators",)
_CHECKS_OF_THE_SPLIT = ("verify_with_parallel_config", "_verify_with_expert_parallelism")
# A trial has none of the repository's files for these, nor Triton or another optional package.
_LACKING = (
    *("vllm.tokenizers", "vllm.multimodal", "vllm.transformers_utils.processor"),
    *("vllm.transformers_utils.dynamic_module", "transformers.dynamic_module_utils"),
)
_NEVER_REFUSALS = (UnimplementedError, ImportError, OSError, MemoryError, NameError)
_NO_MEMORY = "DefaultCPUAllocator"  # torch has no type for a host that is out of memory.
_ANOTHER_SPLIT = "another split (--tp, --dp, --expert-parallel)"
_REASON_CHARACTERS = 400


class Failure:
    """An error in `trial` after the stage `reached`.

    It may have come while `tensor` was being loaded, or once there was a `model`.
    """

    def __init__(
        self,
        error: BaseException,
        trial: Trial,
        reached: Stage,
        tensor: str | None = None,
        model: torch.nn.Module | None = None,
    ) -> None:
        self._chain = list(_causes(error))
        refused = [each for each in self._chain if isinstance(each, RefusedError)]
        worded = [each for each in self._chain if not hasattr(each, "errors")]
        self._error = (refused or worded or self._chain)[0]
        self._steps = list(_steps(self._error.__traceback__))
        self._trial, self._reached, self._tensor = trial, reached, tensor
        self._model = model or torch.nn.Module()

    @property
    def is_refusal(self) -> bool:
        error, last = self._error, self._steps[-1]
        if isinstance(error, FileNotFoundError) and _is_in(last, _LOADER):
            return True
        if any(isinstance(each, _NEVER_REFUSALS) for each in self._chain):
            return False
        is_outside_the_model = self._reached >= Stage.LOADING and not self._passes(*_WORKERS)
        if is_outside_the_model or self._passes(*_LACKING, *_BORROWED):
            return False
        if isinstance(error, RefusedError) or self._is_fused_wrongly() or self._lacks_a_member():
            return True
        packages = _SERVER + _READING_CONFIGS if self._reached == Stage.NOTHING else _SERVER
        is_meant = _is_raise(last) or isinstance(error, KeyError | ZeroDivisionError)
        if is_meant and _is_in(last, *packages):
            return True
        return self._is_about_the_weights()

    @property
    def problem(self) -> Problem:
        reason, way_out = self._as_refusal() if self.is_refusal else (self._as_gap(), TRY_IT)
        reason = re.sub(rf"{re.escape(str(self._trial.folder))}/?", "", reason)
        return Problem(reason, way_out, self._layers())

    def _as_gap(self) -> str:
        if isinstance(self._error, MissingError):
            return f"{self._error.operator} is not implemented by the stand-in."
        if isinstance(self._error, UnimplementedError):
            return self._words()
        if isinstance(self._error, RefusedError):
            return f"{self._words()} vllm-ascend has its own operator here, which may take it."
        return f"The stand-in could not run {self._place()}: {self._words()}"

    def _as_refusal(self) -> tuple[str, str]:
        """The reason, and the way out."""
        error, function = self._error, self._steps[-1].tb_frame.f_code.co_name
        stops = f"The server stops in {self._place()}: {self._words()}"
        or_split = f", or {_ANOTHER_SPLIT}" * (self._trial.split.all_cards > 1)
        is_quantised = self._passes(*_QUANTISING)
        if self._is_fused_wrongly():
            return "vllm-ascend's fused call for these experts has wrong arguments.", WITHOUT_FUSION
        if isinstance(error, RefusedError) and self._lacks_the_type():
            return self._words(), "Serve it with --dtype float16, since this chip has no bfloat16."
        if isinstance(error, RefusedError):
            other = (
                "another label for this layer, or another chip" if is_quantised else "another chip"
            )
            return self._words(), f"Use {other}{or_split if error.argument else ''}."
        if isinstance(error, FileNotFoundError):
            return stops, "Fetch those files. If the index is another model's, delete it."
        if self._tensor:
            is_spare = isinstance(error, KeyError) or self._lacks_a_member()
            if is_spare or (function == "_load_module" and isinstance(error, ValueError)):
                stops = f"The server's model has no place for the tensor {self._tensor}."
            return stops, "Make config.json and the description agree with the stored tensors."
        if self._reached == Stage.CONFIGURATION and _is_in(self._steps[-1], *_QUANTISING):
            if isinstance(error, KeyError):
                reason = f"The description has no label for {error.args[0]}."
                return reason, "Add it. A layer that is not quantised is FLOAT."
            if isinstance(error, NotImplementedError):
                return stops, "Use another label for this layer, or none."
        if function in _CHECKS_OF_THE_SPLIT:
            return stops, f"Use {_ANOTHER_SPLIT}."
        if self._reached == Stage.NOTHING:
            return stops, "Change config.json or --dtype to suit, or use another chip."
        if is_quantised:
            return stops, f"Use another label for this layer, or none{or_split}."
        return stops, f"Use {_ANOTHER_SPLIT}." if or_split else "Check config.json and the files."

    def _is_about_the_weights(self) -> bool:
        """No size depends on a value while they are loaded and arranged, so torch's errors hold."""
        error, last = self._error, self._steps[-1]
        is_ours = _is_in(last, "jax_ascend") and _is_raise(last)
        if type(error) not in (RuntimeError, IndexError) or is_ours or _NO_MEMORY in str(error):
            return False
        has_weights = bool(self._tensor) or self._passes(*_QUANTISING)
        return has_weights and self._reached == Stage.CONFIGURATION

    def _lacks_the_type(self) -> bool:
        is_bfloat16 = any(each.dtype == torch.bfloat16 for each in self._model.parameters())
        return is_bfloat16 and not resolve_soc(self._trial.soc).has_bfloat16

    def _lacks_a_member(self) -> bool:
        """Whether the server asked one of its own layers for something that it does not have."""
        *_, asking, last = self._steps[0], *self._steps
        is_of_a_layer = last.tb_frame.f_code is torch.nn.Module.__getattr__.__code__
        return is_of_a_layer and _is_in(asking, *_SERVER)

    def _is_fused_wrongly(self) -> bool:
        """The one call known not to fit torch_npu's signature. For any other, ours may be short."""
        called = self._steps[-1].tb_frame.f_locals.get("self")
        return called is torch.ops.npu.npu_grouped_matmul_swiglu_quant_v2

    def _passes(self, *packages: str) -> bool:
        return any(_is_in(step, *packages) for step in self._steps)

    def _place(self) -> str:
        """The innermost of the server's functions."""
        own = [s for s in self._steps if _is_in(s, *_SERVER) and not _is_in(s, *_HELPERS)]
        return (own or self._steps)[-1].tb_frame.f_code.co_qualname.removesuffix(".__init__")

    def _words(self) -> str:
        error = self._error
        if isinstance(error, RefusedError):
            return f"{error.operator}: {error.rule} (status {error.status})."
        if isinstance(error, AssertionError) and not str(error):
            return _condition(self._steps[-1])
        if isinstance(error, KeyError) and not _is_raise(self._steps[-1]):
            return f"there is no {error}."
        return _one_line(error)

    def _layers(self) -> tuple[str, ...]:
        paths = {id(layer): path for path, layer in self._model.named_modules()}
        frames = (step.tb_frame for step in self._steps[::-1] if _is_in(step, *_SERVER))
        names = (_layer_in(frame) or paths.get(id(frame.f_locals.get("self"))) for frame in frames)
        name = self._tensor or next(filter(None, names), None)
        return (name,) if name else ()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """pydantic, which checks vLLM's configuration, keeps the cause in a list of its own."""
    while error is not None:
        yield error
        kept = [each.get("ctx", {}).get("error") for each in getattr(error, "errors", list)()]
        behind = (*kept, error.__cause__, error.__context__)
        error = next((each for each in behind if isinstance(each, BaseException)), None)


def _steps(step: TracebackType | None) -> Iterator[TracebackType]:
    while step is not None:
        yield step
        step = step.tb_next


def _is_in(step: TracebackType, *packages: str) -> bool:
    module = f"{step.tb_frame.f_globals.get('__name__')}."
    return module.startswith(tuple(f"{package}." for package in packages))


def _is_raise(step: TracebackType) -> bool:
    """Whether a `raise` or an `assert` made the error, and so somebody meant it."""
    return dis.opname[step.tb_frame.f_code.co_code[step.tb_lasti]] == "RAISE_VARARGS"


def _layer_in(frame: FrameType) -> str | None:
    """vLLM's layers are told their names as `prefix`, and many keep it."""
    layers = [frame.f_locals.get(name) for name in ("layer", "self")]
    kept = [vars(each) for each in layers if isinstance(each, torch.nn.Module)]
    names = (own.get(key) for own in (*kept, frame.f_locals) for key in ("prefix", "layer_name"))
    return next((name for name in names if name and isinstance(name, str)), None)


def _condition(step: TracebackType) -> str:
    """What a bare `assert` wanted, with the integers in it."""
    frame = step.tb_frame
    source = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    tests = (
        node.test
        for node in ast.walk(source)
        if isinstance(node, ast.Assert) and node.lineno <= step.tb_lineno <= (node.end_lineno or 0)
    )
    if (test := next(tests, None)) is None:
        return "an assertion fails."
    text, values = ast.unparse(test), {}
    for name in re.findall(r"[A-Za-z_][\w.]*", text):
        first, *rest = name.split(".")
        value = functools.reduce(lambda o, a: getattr(o, a, None), rest, frame.f_locals.get(first))
        if isinstance(value, int | torch.Size):
            values[name] = value if isinstance(value, int) else list(value)
    known = " and ".join(f"{name} is {value}" for name, value in values.items())
    return f"it needs `{text}`{f', but {known}' * bool(known)}.".replace("self.", "")


def _one_line(error: BaseException) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    if len(text) > _REASON_CHARACTERS:
        return f"{text[:_REASON_CHARACTERS].rpartition(' ')[0]} ..."
    return text if text.endswith(".") else f"{text}."
