import importlib.util

import jax

from validation import collect_garbage_rarely

collect_garbage_rarely()

# Strict modes expose accidental upcasts and broadcasts, and users may have them on.
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

# Looking for doctests imports each module, and these import torch.
collect_ignore = [] if importlib.util.find_spec("torch") else ["jax_ascend/torch_npu"]
