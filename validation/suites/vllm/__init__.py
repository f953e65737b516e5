"""The real vLLM under `jax-ascend launch`. These run in the environment that `make vllm` makes."""
