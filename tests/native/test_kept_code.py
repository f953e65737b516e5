"""Machine code on disk."""

from unittest import mock

import jax
import pytest

from jax_ascend.native.kept_code import recalled


@pytest.fixture
def compilations(monkeypatch):
    """How many of two requests for one piece of code compile it."""

    def count(folder, is_on=True):
        config = mock.Mock(jax_enable_compilation_cache=is_on, jax_compilation_cache_dir=folder)
        compile = mock.Mock(return_value=b"code")
        with monkeypatch.context() as patched:
            patched.setattr(jax, "config", config)
            assert [recalled("name", compile) for _ in range(2)] == [b"code"] * 2
        return compile.call_count

    return count


def test_code_is_compiled_once_unless_its_file_is_damaged(compilations, tmp_path):
    assert [compilations(str(tmp_path)) for _ in range(2)] == [1, 0]
    (file,) = tmp_path.glob("*/name")
    for damaged in (b"", file.read_bytes()[:-1], file.read_bytes()[:-1] + b"!"):
        file.write_bytes(damaged)
        assert compilations(str(tmp_path)) == 1


def test_without_a_usable_folder_it_is_compiled_each_time(compilations, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert compilations(None) == compilations("file") == compilations("remote://cache") == 2
    assert compilations("folder", is_on=False) == 2
    assert [each.name for each in tmp_path.iterdir()] == ["file"]
