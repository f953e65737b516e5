"""What vLLM and vllm-ascend need beyond `torch_npu`, and what they must not do to this host.

Neither is imported here or changed on disk. Each module of theirs is adjusted as it loads.
"""


def prepare() -> None:
    """Call it once, after `install` and before vLLM is imported."""
    from jax_ascend.torch_npu.vllm import (
        build,
        guards,
        host_costs,
        importing,
        new_memory,
        settings,
        triton,
    )

    for part in (build, guards, settings, host_costs, new_memory, triton):
        part.prepare()
    importing.watch()
