import os

import pytest

from jax_ascend.files import atomic_write


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "old"
    path.write_bytes(b"old")
    return path


def write(path, **options):
    with atomic_write(path, **options) as stream:
        stream.write(b"new")


@pytest.mark.parametrize("name", ["old", "fresh"])
def test_an_interrupted_write_leaves_nothing(old, name):
    def interrupted():
        with atomic_write(old.with_name(name)) as stream:
            stream.write(b"half")
            stream.flush()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert {path.name: path.read_bytes() for path in old.parent.iterdir()} == {"old": b"old"}


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_never_replaced(old, link):
    alias = old.with_name("alias")
    link(old, alias)
    for output, source in [(old, old), (alias, old), (old, alias)]:
        with pytest.raises(ValueError, match="would replace the input"):
            write(output, inputs=[source])
    assert old.read_bytes() == b"old"


def test_a_link_and_the_permissions_survive(old):
    old.chmod(0o640)
    alias = old.with_name("alias")
    alias.symlink_to(old)
    write(alias)
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o640)


def test_a_read_only_file_needs_force(old):
    old.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        write(old)
    assert old.read_bytes() == b"old"
    write(old, force=True)
    assert old.read_bytes() == b"new"


def test_errors_name_the_target_and_not_the_draft(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/out'"):
        write(tmp_path / "absent" / "out")
    with pytest.raises(ValueError, match="not a regular file"):
        write(tmp_path)
