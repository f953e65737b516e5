"""A MkDocs hook that adds the docstrings to docs/api.md, and checks that none is left out."""

import inspect
import logging
import pkgutil
import re
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import griffe
from mkdocs.structure.pages import Page

import jax_ascend

_PAGE = "docs/api.md"
_DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
_log = logging.getLogger("mkdocs.hooks.reference")


def public_modules() -> list[ModuleType]:
    """The package, and the modules that it offers."""
    offered = (getattr(jax_ascend, name) for name in dir(jax_ascend))
    return [jax_ascend, *filter(inspect.ismodule, offered)]


def omissions(html: str, module: ModuleType) -> Iterator[str]:
    """Says which of the names in `__all__` have no entry in the page, or no docstring."""
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if f'id="{path}"' not in html:
            yield f"The reference has no entry for `{path}`."
        # A dataclass without a docstring is given its signature as one.
        elif callable(value) and (value.__doc__ or f"{name}(").startswith(f"{name}("):
            yield f"`{path}` has no docstring."


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    if page.file.src_uri != _PAGE:
        return markdown
    return "\n\n".join([markdown, *(f"::: {module.__name__}" for module in public_modules())])


def on_page_content(html: str, page: Page, **_: Any) -> None:
    if page.file.src_uri == _PAGE:
        for module in public_modules():
            for omission in omissions(html, module):
                _log.warning(omission)  # The build is strict, so it fails.


class AsHelpShowsIt(griffe.Extension):
    """Puts what Python holds in place of the source text, which is written for a type checker."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _DOCTEST.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        pkg.exports = list(
            vars(jax_ascend)["__all__"]
        )  # It is computed, so the source does not show it.
        entries = {
            (entry := pkg.modules_collection[f"{module.__name__}.{name}"]).canonical_path: entry
            for module in public_modules()
            for name in module.__all__
        }
        for path, entry in entries.items():
            if not entry.is_module:
                _tidy(pkg.modules_collection[path], pkgutil.resolve_name(entry.path))


def _tidy(entry: griffe.Object, value: Any) -> None:
    if isinstance(entry, griffe.Function) and callable(value):
        actual = inspect.signature(value).parameters
        entry.returns = None
        for parameter in entry.parameters:
            parameter.annotation = None
            if (held := actual.get(parameter.name)) and held.default is not held.empty:
                parameter.default = repr(held.default)
    elif isinstance(entry, griffe.Attribute) and isinstance(value, Mapping):
        entry.value = "{" + ", ".join(f"{key!r}: ..." for key in value) + "}"
    elif isinstance(entry, griffe.Class):
        for name, member in list(entry.members.items()):
            if _is_noise(member):
                del entry.members[name]
            elif isinstance(member, griffe.Object):
                _tidy(member, getattr(value, name, None))


def _is_noise(member: griffe.Object | griffe.Alias) -> bool:
    """A field, which its class's docstring explains, or a constructor that users cannot call."""
    if isinstance(member, griffe.Function):
        return any(parameter.name.startswith("_") for parameter in member.parameters)
    return member.is_attribute and not member.docstring and "property" not in member.labels
