"""What `run.py` wrote down on the card."""

import contextlib
import dataclasses
import json
from typing import Any

from jax_ascend.core.errors import UserValueError
from jax_ascend.probe.kit import RESULTS, SCRIPT, Kit, read_file


@dataclasses.dataclass(frozen=True)
class Card:
    """All its text is a stranger's."""

    chip: str
    versions: str
    is_stand_in: bool


@dataclasses.dataclass(frozen=True)
class Records:
    """`cards` has one entry unless the runs differed. `calls` has each call's last line."""

    cards: tuple[Card, ...]
    calls: dict[int, dict[str, Any]]

    @classmethod
    def read(cls, kit: Kit) -> "Records":
        path = kit.folder / RESULTS
        if not path.exists():
            raise UserValueError(
                f"{kit.folder} has no {RESULTS}. Run its {SCRIPT} on the card, and copy that file "
                "back into it."
            )
        cards, calls, kits = [], {}, set()
        for line in read_file(path).splitlines():
            # A crash can cut a line short. Its call then has no outcome, which is no agreement.
            with contextlib.suppress(
                ValueError, LookupError, TypeError, AttributeError, RecursionError
            ):
                fields = json.loads(line)
                if "call" in fields:
                    calls[fields.pop("call")] = fields
                    continue
                kits.add(fields["kit"])
                versions = ", ".join(f"{name} {v}" for name, v in fields["versions"].items())
                cards.append(Card(str(fields["chip"]), versions, fields["stand_in"] is not False))
        if not cards or kits != {kit.id}:
            raise UserValueError(
                f"{path} {'comes from another kit' if cards else f'was not written by {SCRIPT}'}. "
                "Copy it again, into the kit that was run."
            )
        return cls(tuple(dict.fromkeys(cards)), calls)
