"""One trial: vLLM's own engine, from its configuration to a decode step."""

import json
import math
import os
from collections.abc import Callable
from typing import Any

import torch
from transformers import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from vllm import EngineArgs, SamplingParams
from vllm.config import VllmConfig
from vllm.model_executor.models import registry
from vllm.multimodal.registry import MultiModalRegistry
from vllm.platforms import current_platform
from vllm.transformers_utils.config import _CONFIG_REGISTRY
from vllm.usage.usage_lib import UsageContext
from vllm.v1.core.kv_cache_utils import max_memory_usage_bytes
from vllm.v1.engine.llm_engine import LLMEngine
from vllm.v1.executor.uniproc_executor import ExecutorWithExternalLauncher as Executor
from vllm_ascend.worker.model_runner_v1 import NPUModelRunner

from jax_ascend.llm.checkpoint.repository import CONFIG
from jax_ascend.llm.deployment.trials import Outcome, Stage, Trial
from jax_ascend.llm.problems import TRY_IT, Problem
from jax_ascend.torch_npu import backend, chip, dry_run, hollow
from jax_ascend.torch_npu.vllm.trial import failures, gaps, labels, one_rank, weights

_PROMPT_TOKENS = 9
# vLLM keeps host buffers for the longest requests, and an object for each block of the cache.
_MOST_CONTEXT = 1 << 18
_MOST_BLOCKS = 1 << 16


class _Stopped(Exception):
    """The outcome already says why."""


class StartUp:
    """`save` gets the outcome after each stage."""

    def __init__(self, trial: Trial, save: Callable[[Outcome], None]) -> None:
        self._trial, self._save, self._outcome = trial, save, Outcome()
        self._headers = weights.Headers()
        self._labeller: labels.Labeller | None = None
        self._model: torch.nn.Module | None = None
        self._import_error: Exception | None = None
        self._share_of_cache = 1.0

    def run(self) -> None:
        hollow.enable()
        gaps.bridge()
        one_rank.keep_vllm_from_waiting()
        backend.wrap(registry, "_run_in_subprocess", self._import_model)
        # Images and sound need the repository's processor. Their encoders are still built.
        backend.wrap(MultiModalRegistry, "supports_multimodal_inputs", lambda *_: False)
        backend.wrap(Executor, "determine_available_memory", self._size_cache)
        backend.wrap(Executor, "initialize_from_config", self._make_cache)
        backend.wrap(NPUModelRunner, "load_model", self._load)
        backend.wrap(NPUModelRunner, "profile_run", self._profile)
        try:
            with dry_run.skipping_arithmetic():
                self._generate(LLMEngine(self._configure(), Executor, log_stats=False))
        except _Stopped:
            pass
        except Exception as error:
            self._record(error)
        self._reach(self._outcome.reached)

    def _configure(self) -> VllmConfig:
        trial, outcome = self._trial, self._outcome
        config = json.loads((trial.folder / CONFIG).read_text())
        has_headers = any(trial.folder.glob("*.safetensors"))
        arguments = EngineArgs(
            str(trial.folder),
            dtype=trial.dtype or "auto",
            tensor_parallel_size=trial.split.cards,
            enable_expert_parallel=trial.split.expert_parallel,
            distributed_executor_backend="external_launcher",
            load_format="safetensors" if has_headers else "dummy",
            trust_remote_code=False,
            skip_tokenizer_init=True,
            enforce_eager=True,
            async_scheduling=False,
            seed=0,
            hf_overrides=self._with_architecture(config),
        )
        current_platform.pre_register_and_update()
        try:
            model = arguments.create_model_config()
        except Exception:
            outcome.needs_own_code = _needs_own_code(config)
            if self._import_error:
                raise ImportError(str(self._import_error)) from None
            raise
        outcome.context, outcome.is_multimodal = model.max_model_len, model.is_multimodal_model
        arguments.max_model_len = min(model.max_model_len, _MOST_CONTEXT)
        # The copies of a model without experts are servers that have nothing to do with each other.
        arguments.data_parallel_size = trial.split.copies if model.is_moe else 1
        if trial.labelling:
            self._labeller = labels.Labeller(trial.labelling, model.is_moe)
        card_bytes = math.ceil(trial.memory / arguments.gpu_memory_utilization)
        backend.wrap(chip, "memory_bytes", lambda _: card_bytes)
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        one_rank.join(trial.split.cards * arguments.data_parallel_size)
        complete = arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)
        self._reach(Stage.CONFIGURATION)
        return complete

    def _import_model(self, original: object, inspect: Callable[[], object]) -> object:
        """vLLM would start another Python for this, and then report a failure as the model's."""
        try:
            return inspect()
        except Exception as error:
            self._import_error = error
            raise

    def _with_architecture(self, config: dict[str, Any]) -> dict[str, Any]:
        name = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(str(config.get("model_type")))
        if config.get("architectures") or name is None:
            return {}
        reason = "config.json has no `architectures`, so a server would not generate text with it."
        way_out = f'Add "architectures": ["{name}"] to it, as this check did.'
        self._outcome.warnings += (Problem(reason, way_out),)
        return {"architectures": [name]}

    def _load(self, original: Callable[[NPUModelRunner], None], runner: NPUModelRunner) -> None:
        original(runner)
        self._model, self._outcome.weight_bytes = runner.model, int(runner.model_memory_usage)
        if self._labeller:
            self._outcome.unused_patterns = tuple(self._labeller.unused)
            self._outcome.warnings += tuple(self._labeller.warnings)
        self._reach(Stage.LOADING)

    def _profile(self, original: Callable[[NPUModelRunner], None], runner: NPUModelRunner) -> None:
        """If the largest batch fails, the cache is still sized, by the activations until then."""
        try:
            original(runner)
        except Exception as error:
            self._record(error)

    def _size_cache(self, original: object, executor: Executor) -> list[int]:
        """Notes the card's room, and gives a cache that holds one request but is quick to make."""
        (room,), (specs,) = (
            executor.collective_rpc(name)
            for name in ("determine_available_memory", "get_kv_cache_spec")
        )
        config, outcome = executor.vllm_config, self._outcome
        request = max_memory_usage_bytes(config, specs.values())
        outcome.holds_context = (
            request * outcome.context <= room * config.model_config.max_model_len
        )
        most = _MOST_BLOCKS * sum(spec.page_size_bytes for spec in specs.values())
        given = max(min(room, most), 2 * request)
        outcome.cache_bytes, self._share_of_cache = room, max(room, 0) / given
        return [given]

    def _make_cache(self, original: Callable[..., None], executor: Executor, caches: Any) -> None:
        outcome = self._outcome
        if tokens := executor.vllm_config.cache_config.kv_cache_size_tokens:
            outcome.cache_tokens = int(tokens * self._share_of_cache)
        if not outcome.refusal:
            self._reach(Stage.CACHE_SIZING)
        model = executor.vllm_config.model_config
        if (model.runner_type != "generate" or model.is_encoder_decoder) and not outcome.gap:
            outcome.gap = Problem("A trial runs only models that continue a text.", TRY_IT)
        if outcome.refusal or outcome.gap:
            raise _Stopped
        original(executor, caches)

    def _generate(self, engine: LLMEngine) -> None:
        prompt = {"prompt_token_ids": [0] * min(_PROMPT_TOKENS, self._outcome.context - 2)}
        greedy = SamplingParams(temperature=0, max_tokens=2, ignore_eos=True, detokenize=False)
        engine.add_request("trial", prompt, greedy)
        for stage in (Stage.PREFILL, Stage.DECODE):
            while not engine.step():
                assert engine.has_unfinished_requests()
            self._reach(stage)

    def _record(self, error: Exception) -> None:
        outcome = self._outcome
        if not (outcome.refusal or outcome.gap):
            failure = failures.Failure(
                error, self._trial, outcome.reached, self._headers.current, self._model
            )
            if failure.is_refusal:
                outcome.refusal = failure.problem
            else:
                outcome.gap = failure.problem

    def _reach(self, stage: Stage) -> None:
        self._outcome.reached, self._outcome.unchecked = stage, tuple(gaps.met)
        self._save(self._outcome)


def _needs_own_code(config: dict[str, Any]) -> bool:
    """Whether it points to the repository's code, and vLLM has none of its own for it."""
    is_read = config.get("model_type") in [*CONFIG_MAPPING.keys(), *_CONFIG_REGISTRY]
    named = config.get("architectures") or []
    is_built = any(name in named for name in registry.ModelRegistry.get_supported_archs())
    return bool(config.get("auto_map")) and not (is_read and is_built)
