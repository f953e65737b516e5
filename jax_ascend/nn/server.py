"""Making a layer's calls exactly as a server does, to learn whether a model would start.

A server casts some weights to NZ. That changes no value, but a chip then refuses more sizes. By
default the layers leave their weights plain, and work round some other refusals too, so that any
model can be studied.
"""

from collections.abc import Callable

import jax

import jax_ascend as ja
from jax_ascend.core.soc import Arch
from jax_ascend.nn.operands import current_arch

_TAKING_ONLY_TRANSPOSED_NZ = (Arch.ASCEND310P,)

# Within `with like_a_server(True)`, a layer raises each refusal that a server would meet.
like_a_server = jax.make_user_context(default_value=False)


def check_in_nz(
    call: Callable[[ja.Tensor], object], weight: jax.Array, is_transposed: bool
) -> None:
    """Within `like_a_server`, traces `call` on the weight in NZ, which is cast as `[N, K]` if
    `is_transposed`."""
    if not like_a_server.value:
        return
    if is_transposed or current_arch() in _TAKING_ONLY_TRANSPOSED_NZ:
        call(ja.format_cast(weight.mT, "FRACTAL_NZ").mT)
    else:
        call(ja.format_cast(weight, "FRACTAL_NZ"))
