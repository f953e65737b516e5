import ast
import dataclasses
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
