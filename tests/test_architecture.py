import ast
import dataclasses
import re
import types

import pytest
from support import ROOT, finish, start_python

import jax_ascend
from jax_ascend.calling import OPERATORS
from validation.docs import doc_examples, support_table

# Each may import only from those before it. The tools come last.
LAYERS = [
    "core",
    "numerics",
    "native",
    "kernels",
    "calling",
    "ops",
    "formats",
    "nn",
    "extras",
    "files",
]
LAYERS += [
    "comparison",
    "probe",
    "llm",
    "torch_npu",
    "pytest_plugin",
    "plots",
    "_startup",
    "cli",
    "__main__",
]
# The same within `llm`, whose first three modules serve all of its folders.
LLM_LAYERS = ["display", "progress", "problems", "model", "checkpoint", "evaluation", "deployment"]
LLM_LAYERS += ["quantising"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def modules():
    package = ROOT / "jax_ascend"
    return [path for path in sorted(package.rglob("*.py")) if path != package / "__init__.py"]


def test_imports_point_one_way():
    for path in modules():
        layer = LAYERS.index(path.relative_to(ROOT).parts[1].removesuffix(".py"))
        for name in imports(path):
            top, second, *_ = [*name.split("."), ""]
            assert top != "validation", path
            if top == "jax_ascend":
                # The top-level names are the operators, which come with `formats`.
                needed = LAYERS.index(second if second in LAYERS else "formats")
                assert needed <= layer, f"{path} imports {name}"


def test_imports_point_one_way_inside_llm():
    package = ROOT / "jax_ascend" / "llm"
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        layer = LLM_LAYERS.index(path.relative_to(package).parts[0].removesuffix(".py"))
        for name in imports(path):
            if f"{name}.".startswith("jax_ascend.llm."):
                assert [*name.split("."), ""][2] in LLM_LAYERS[: layer + 1], f"{path}: {name}"


def chip_comparisons(source):
    """The lines that ask which chip it is, and not what a table or a named list says of it."""

    def names_chips(node):
        text = ast.unparse(node)
        return re.search(r"\bArch\.|\b(ON|FROM)_(310P|A2|950)\b", text) is not None

    def is_literal(node):
        return all(isinstance(item, ast.Constant) for item in getattr(node, "elts", [node]))

    def is_chip(node):
        return re.search(r"(\barch|\bcurrent_arch\(\)|\.family)$", ast.unparse(node)) is not None

    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            if any(map(names_chips, sides)) or (
                any(map(is_chip, sides)) and any(map(is_literal, sides))
            ):
                yield node.lineno
        elif isinstance(node, ast.Match) and is_chip(node.subject):
            yield node.lineno


def test_what_differs_between_chips_is_in_tables():
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for path in modules()
        for line in chip_comparisons(path.read_text("utf-8"))
    ]
    assert not found, "Give each chip a row that says what differs, as ops/math/roll.py does."


@pytest.mark.parametrize(
    ("source", "is_comparison"),
    [
        ("soc.arch == Arch.A2", True),
        ("Arch.A2 <= arch", True),
        ("arch in (Arch.A2, Arch.ASCEND950)", True),
        ("current_arch() not in FROM_A2", True),
        ("soc.arch > 2201", True),
        ("soc.family == 'ascend950'", True),
        ("match soc.arch:\n  case Arch.A2: pass", True),
        ("_CHIPS[soc.arch].most_groups > 8", False),
        ("arch in form.chips", False),
        ("soc.arch in _TAKING_NZ_BYTES", False),
    ],
)
def test_comparisons_with_a_chip_are_noticed(source, is_comparison):
    assert bool(list(chip_comparisons(source))) == is_comparison


def test_the_oracle_stands_apart():
    for path in (ROOT / "validation" / "oracle").rglob("*.py"):
        assert not [name for name in imports(path) if name.startswith("jax")], path


def test_importing_has_no_side_effects():
    script = """
import os, sys, jax, chex
before = dict(os.environ), dict(jax.config.values)
import jax_ascend
assert before == (dict(os.environ), dict(jax.config.values))
assert not {"torch", "llvmlite", "matplotlib", "tokenizers", "jax_ascend.llm"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # This fails once a back end has started.
print(jax.device_count())
"""
    assert finish(start_python("-c", script, JAX_PLATFORMS="cpu")).split()[-1] == "3"


def test_the_table_of_operators_is_current():
    if support_table.current_page() != support_table.PAGE.read_text("utf-8"):
        pytest.fail("Run `python -m validation.docs.support_table`.")


def test_the_site_notices_a_public_name_that_its_reference_lacks():
    pytest.importorskip("mkdocstrings")
    from validation.docs import site_reference

    assert {jax_ascend, jax_ascend.nn, jax_ascend.llm} < set(site_reference.public_modules())
    module = types.ModuleType("toy")
    module.__all__ = ["shown", "absent", "bare", "Record"]
    module.shown = module.absent = jax_ascend.exp
    module.bare, module.Record = lambda: None, dataclasses.make_dataclass("Record", ["field"])
    html = '<h3 id="toy.shown"> <h3 id="toy.absent_not"> <h3 id="toy.bare"> <h3 id="toy.Record">'
    assert list(site_reference.omissions(html, module)) == [
        "The reference has no entry for `toy.absent`.",
        "`toy.bare` has no docstring.",
        "`toy.Record` has no docstring.",
    ]


def test_no_operator_imports_another():
    homes = {operator.function.__module__ for operator in OPERATORS.values()}
    for path in (ROOT / "jax_ascend" / "ops").rglob("*.py"):
        for name in imports(path):
            assert not homes & {name, name.rpartition(".")[0]}, f"{path} imports {name}"


def test_every_operator_is_exported():
    assert set(OPERATORS) <= set(jax_ascend.__all__)


def test_the_docs_checker_reads_console_output(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```console\n$ echo one; echo two\none\n...\n$ echo three\n```\n")
    assert doc_examples.run_page(page) == 1
    page.write_text("```console\n$ echo one\ntwo\n```\n")
    with pytest.raises(AssertionError, match="but the page shows"):
        doc_examples.run_page(page)
