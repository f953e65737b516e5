"""Writes docs/api.md from the docstrings of the public names."""

import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

from validation.docs.markdown import DOCS

PAGE = DOCS / "api.md"
MODULES = ["", ".formats", ".nn", ".files", ".comparison", ".llm", ".plots", ".torch_npu"]
_SECTION = re.compile(r"(Args|Attributes|Returns|Raises):\n")


def signature(function: Any) -> str:
    """Without annotations, which the prose says better."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def _markdown(docstring: str) -> Iterator[str]:
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif section := _SECTION.match(paragraph):
            entries = re.split(r"\n(?=  \S)", paragraph[section.end() :])
            items = [" ".join(entry.split()) for entry in entries]
            if section[1] == "Returns":
                yield f"**Returns** {' '.join(items)}"
            else:
                listed = [re.sub(r"^([\w*]+):", r"- `\1`:", item) for item in items]
                yield "\n".join([f"**{section[1]}**\n", *listed])
        else:
            yield paragraph


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if inspect.isfunction(value) or (inspect.isclass(value) and "Args:" in (value.__doc__ or "")):
        yield f"```text\n{name}{signature(value)}\n```"
    if not callable(value):
        yield f"Holds {', '.join(f'`{key}`' for key in value)}."
        return
    yield from _markdown(inspect.cleandoc(value.__doc__ or ""))
    if members := list(_members(value)):
        yield "\n".join(["**Members**\n", *members])


def _members(value: Any) -> Iterator[str]:
    for name, member in vars(value).items() if inspect.isclass(value) else ():
        is_method = inspect.isfunction(member)
        if name.startswith(("_", "tree_")) or not (is_method or isinstance(member, property)):
            continue
        arguments = re.sub(r"self(, )?", "", signature(member)) if is_method else ""
        summary = " ".join((member.__doc__ or "").split("\n\n")[0].split())
        yield f"- `{name}{arguments}`" + (f": {summary}" if summary else "")


def current_page() -> str:
    parts = [
        "# API reference",
        "`python -m validation.docs.api_reference` writes this from the docstrings.",
    ]
    described: list[Any] = []
    for suffix in MODULES:
        module = importlib.import_module(f"jax_ascend{suffix}")
        parts += [f"## `{module.__name__}`", *_markdown(inspect.cleandoc(module.__doc__ or ""))]
        for name in module.__all__:
            value = getattr(module, name)
            if not inspect.ismodule(value) and not any(value is known for known in described):
                described.append(value)
                parts += _entry(name, value)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
