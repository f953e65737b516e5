"""What a user's editor, type checker and `help` see."""

import pydoc
import textwrap

import jax.numpy as jnp
import pytest
from support import ROOT, assert_same, normal

import jax_ascend as ja


def test_help_shows_plain_arguments():
    assert "swiglu(input, dim=-1, *, soc=None)" in pydoc.render_doc(
        ja.swiglu, renderer=pydoc.plaintext
    )


def test_tab_completion_offers_the_public_names():
    assert {"dynamic_quant", "files", "llm", "nn", "plots", "torch_npu"} <= set(dir(ja))
    assert not hasattr(ja, "importlib")


def test_anything_with_jax_array_is_an_operand():
    class Parameter:
        def __init__(self, value):
            self.value = value

        def __jax_array__(self):
            return self.value

    x, gamma = jnp.asarray(normal((4, 8))), jnp.asarray(normal(8))
    assert_same(ja.rms_norm(Parameter(x), Parameter(gamma)), ja.rms_norm(x, gamma))
    assert ja.Tensor(Parameter(x)).storage is x


@pytest.mark.slow
def test_a_type_checker_knows_the_results(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    program = """
        from typing import assert_type
        import jax, numpy as np, jax_ascend as ja

        def use(x: jax.Array, array: np.ndarray, tensor: ja.Tensor) -> None:
            assert_type(ja.exp(x), jax.Array)
            assert_type(ja.dynamic_quant(array), tuple[jax.Array, jax.Array])
            assert_type(ja.rms_norm(x, tensor), tuple[ja.Tensor, ja.Tensor])
            assert_type(ja.grouped_matmul([x], [x]), list[jax.Array])
            assert_type(ja.grouped_matmul([x], [tensor]), list[ja.Tensor])
            ja.llm.load_model("folder")
            ja.exp(x).no_such_method()
            ja.no_such_operator(x)
    """
    monkeypatch.chdir(ROOT)
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    report, *_ = api.run(["--follow-imports=silent", str(tmp_path / "program.py")])
    errors = [line for line in report.splitlines() if ": error:" in line]
    assert len(errors) == 2, report
    assert "no_such_method" in errors[0]
    assert "no_such_operator" in errors[1]
