"""Sorts a kernel's nodes into passes over a row, each of which becomes one loop.

A pass ends where a later value needs all of an earlier one: at a reduction, and where one value for
each block is spread over its elements. The row is in the cache after its first pass. Most values
are computed again in each pass that needs them, and costly ones are kept in scratch memory.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jax_ascend.native.graph import REDUCTIONS, Graph, Node

LANES = 32  # The elements in one turn of a loop. Every block is a multiple of it.
CACHE_LINE = 64

# Operations that move elements between lanes.
MOVES = ("slice", "interleave", "spread", "row_of", "pack_nibbles", "unpack_nibbles")
# Operations that take no instruction.
RENAMES = ("bitcast_convert_type", "broadcast_in_dim", "reshape", "squeeze", "opaque")

_COSTLY = 5  # So many operations take longer than a store and a load.
_LONGEST_KEPT = 1 << 15  # A longer vector would leave the cache.


class Store(NamedTuple):
    """Writes a node into a result from `offset` on, or with no `result` into its scratch."""

    node: Node
    result: int | None = None
    offset: int = 0


@dataclasses.dataclass
class Pass:
    """One loop over `length` elements, in blocks of `block`."""

    length: int
    block: int
    reductions: list[Node] = dataclasses.field(default_factory=list)
    stores: list[Store] = dataclasses.field(default_factory=list)

    @property
    def roots(self) -> list[Node]:
        """The vectors that the loop computes."""
        return [node.operands[0] for node in self.reductions] + [s.node for s in self.stores]


class Schedule(NamedTuple):
    passes: list[Pass]
    scratch: dict[Node, int]  # Where each stored node starts, in bytes.
    scratch_bytes: int


def schedule(graph: Graph) -> Schedule:
    stores = [store for index, result in enumerate(graph.results) for store in _of(result, index)]
    nodes = list(upstream(store.node for store in stores))
    spread = dict.fromkeys(node.operands[0] for node in nodes if node.op == "spread")

    @functools.cache
    def stage(node: Node) -> int:
        """How many passes must end before the node can be computed."""
        ends_a_pass = node.op in (*REDUCTIONS, "spread")
        return max(map(stage, node.operands), default=0) + ends_a_pass

    by_place: dict[tuple[int, int, int], Pass] = {}

    def pass_of(node: Node, block: int = LANES) -> Pass:
        length = packed_length(node)
        return by_place.setdefault((stage(node), length, block), Pass(length, block))

    for node in nodes:
        if node.op in REDUCTIONS:
            pass_of(node.operands[0], node.params.get("size", LANES)).reductions.append(node)
    for store in [*map(Store, spread), *stores]:
        pass_of(store.node).stores.append(store)
    passes = [by_place[place] for place in sorted(by_place)]

    kept = _keep_costly_values(passes, nodes)
    scratch, total = {}, 0
    for node in dict.fromkeys([*spread, *kept, *(n for n in nodes if n.op == "block_max")]):
        scratch[node] = total
        total += node.type.bytes + -node.type.bytes % CACHE_LINE
    return Schedule(passes, scratch, total)


def packed_length(node: Node) -> int:
    """The elements that a node stands for, which are more than its size if it packs them."""
    return node.operands[0].size if node.op == "pack_nibbles" else node.size


def upstream(roots: Iterable[Node], stops: Iterable[str] = ()) -> Iterator[Node]:
    """The roots and all that they need, operands first. It looks behind no op in `stops`."""
    seen: set[Node] = set()

    def visit(node: Node) -> Iterator[Node]:
        if node not in seen:
            seen.add(node)
            for operand in () if node.op in stops else node.operands:
                yield from visit(operand)
            yield node

    for root in roots:
        yield from visit(root)


def _of(result: Node, index: int) -> Iterator[Store]:
    """A result that joins several pieces has a store for each."""
    offset = 0
    for piece in result.operands if result.op == "concatenate" else [result]:
        yield Store(piece, index, offset)
        offset += piece.size


def _keep_costly_values(passes: list[Pass], nodes: list[Node]) -> list[Node]:
    """Adds a store for each costly value at which a later pass would take over from an earlier."""
    first_pass: dict[Node, Pass] = {}
    handed_over: set[Node] = set()
    for each in passes:
        needed = list(upstream(each.roots, stops=(*REDUCTIONS, "spread")))
        used = [x for node in needed if node not in first_pass for x in node.operands]
        handed_over.update(x for x in [*used, *each.roots] if x in first_pass)
        for node in upstream(each.roots, stops=(*REDUCTIONS, *MOVES)):
            if 1 < node.size == each.length <= _LONGEST_KEPT:
                first_pass.setdefault(node, each)

    kept: list[Node] = []
    work: dict[Node, frozenset[Node]] = {}  # The operations that computing a node again repeats.
    for node in nodes:
        is_at_hand = node.size == 1 or node.op in (*REDUCTIONS, "input", "spread", "row_of")
        own = frozenset() if node.op in (*RENAMES, "slice") else frozenset([node])
        work[node] = frozenset() if is_at_hand else own.union(*(work[x] for x in node.operands))
        if node in handed_over and len(work[node]) >= _COSTLY:
            first_pass[node].stores.append(Store(node))
            kept.append(node)
            work[node] = frozenset()
    return kept
