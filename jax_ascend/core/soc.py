"""The chips, their names, and the choice of the current one."""

import contextlib
import dataclasses
import enum
import re

import jax

from jax_ascend.core.errors import UserTypeError, UserValueError


class Arch(enum.IntEnum):
    """An NPU architecture, by the vendor's number.

    It is the key of tables, and is never compared. What differs for one operator is a row beside
    its contract, and what holds for all operators is a field of `Soc`.
    """

    ASCEND910 = 1001
    ASCEND310P = 2002
    A2 = 2201
    ASCEND950 = 3510


# For the tables' columns that list chips.
ON_310P, ON_A2, ON_950 = (Arch.ASCEND310P,), (Arch.A2,), (Arch.ASCEND950,)
FROM_A2 = ON_A2 + ON_950
FROM_310P = ON_310P + FROM_A2


@dataclasses.dataclass(frozen=True)
class Soc:
    """A family of chips, or one member of it when `name` differs from `family`."""

    name: str
    family: str
    arch: Arch
    vector_cores: int
    ub_bytes: int  # The on-chip buffer of one vector core.
    has_bfloat16: bool = True
    # Whether float32 subnormals count as zero in divisions, roots and exponentials.
    divider_flushes: bool = False

    @property
    def half_floats(self) -> tuple[str, ...]:
        return ("float16", "bfloat16") if self.has_bfloat16 else ("float16",)

    @property
    def floats(self) -> tuple[str, ...]:
        return (*self.half_floats, "float32")

    @property
    def gigabytes(self) -> int:
        """The memory that a card is sold with, for each rank."""
        return _GIGABYTES.get(self.name, _GIGABYTES[self.family])

    def agrees_with(self, other: "Soc") -> bool:
        """Whether both can mean one device. A family's name covers all its members."""
        return self.family == other.family and (
            self.name == other.name or self.family in (self.name, other.name)
        )


def _family(name: str, arch: Arch, vector_cores: int, ub_kib: int, **facts: bool) -> Soc:
    return Soc(name, name, arch, vector_cores, ub_kib * 1024, **facts)


FAMILIES = {
    soc.family: soc
    for soc in (
        _family("ascend310p", Arch.ASCEND310P, 8, 256, has_bfloat16=False),
        _family("ascend910", Arch.ASCEND910, 32, 256, has_bfloat16=False),
        _family("ascend910b", Arch.A2, 48, 192),
        _family("ascend910_93", Arch.A2, 48, 192),
        _family("ascend950", Arch.ASCEND950, 64, 248, divider_flushes=True),
    )
}
DEFAULT_SOC = FAMILIES["ascend950"]

# Patterns over names in lower case, without spaces.
_PRODUCTS = {
    "ascend310p": r"atlas(inference(series)?|300i)",
    "ascend910": r"atlastraining(series)?",
    "ascend910b": r"(atlas)?a2",
    "ascend910_93": r"(atlas)?a3|(ascend)?910c",
    "ascend950": r"(atlas)?a5|(ascend)?(910_95|950pr|950dt)",
}
_MEMBERS = {
    "ascend310p": r"310p([12457]|3(vir0[1248])?)",
    "ascend910": r"910(a|proa|prob|premiuma)",
    "ascend910b": r"910b(1|2|2c|3|4|4-1)",
    "ascend910_93": r"910_93(62|63|72|81|82|91|92)",
    "ascend950": r"950\w+|910_95\d+",
}
# Members whose published core count is not their family's.
_VECTOR_CORES = {"910b3": 40, "910b4": 40, "910_9362": 40, "950pr_9579": 56, "950pr_9599": 72}
# What one rank has, on the family's usual card, and on members that differ from it.
_GIGABYTES = {
    "ascend310p": 48,
    "ascend910": 32,
    "ascend910b": 64,
    "Ascend910B4": 32,
    "ascend910_93": 64,
    "ascend950": 128,
}


def resolve_soc(name: str | Soc) -> Soc:
    """Returns the chip that a family, product or chip name stands for, in any case."""
    if isinstance(name, Soc):
        return name
    if not isinstance(name, str):
        raise UserTypeError(f"`soc` must be a chip's name such as 'ascend910b', but is {name!r}.")
    spelling = name.lower().replace(" ", "")
    model = spelling.removeprefix("ascend")
    for family, soc in FAMILIES.items():
        if f"ascend{model}" == family or re.fullmatch(_PRODUCTS[family], spelling):
            return soc
        if re.fullmatch(_MEMBERS[family], model):
            cores = _VECTOR_CORES.get(model, soc.vector_cores)
            return dataclasses.replace(soc, name=f"Ascend{model.upper()}", vector_cores=cores)
    raise UserValueError(
        f"`soc` is {name!r}, which is no chip that jax_ascend knows. Name a family "
        f"({', '.join(FAMILIES)}), a product such as 'Atlas A2', or a chip such as 'Ascend910B3'."
    )


# A user context is local to its thread and part of jit's cache key.
_ambient = jax.make_user_context(default_value=None)


def use_soc(soc: str) -> contextlib.AbstractContextManager[None]:
    """Sets the chip for the calls in a `with` block that name none themselves.

    The setting is local to the thread. A jitted function is traced again for each chip.

    >>> import jax.numpy as jnp, jax_ascend as ja
    >>> with ja.use_soc("Atlas A2"):
    ...     ja.plan(ja.exp, jnp.ones(3)).soc
    'ascend910b'
    """
    return _ambient(resolve_soc(soc))


def ambient_soc() -> Soc | None:
    """The chip of the innermost `use_soc`, if any."""
    return _ambient.value
