"""Whether vllm-ascend would start a model on a chip."""
