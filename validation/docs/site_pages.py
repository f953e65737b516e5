"""A MkDocs hook that lays the site out like the repository, so that one link works in both."""

from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from nbconvert import MarkdownExporter

_SOURCES = ("README.md", "CHANGELOG.md", "docs/**/*.*", "notebooks/*.md")


class _Notebook(File):
    """A page that keeps its notebook's name, which is what links give."""

    def is_documentation_page(self) -> bool:
        return True


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.config_file_path).parent
    site = [file for file in files if file.src_dir != config.docs_dir]  # The theme's.
    for pattern in _SOURCES:
        for path in sorted(root.glob(pattern)):
            name = path.relative_to(root).as_posix()
            site.append(File(name, str(root), config.site_dir, config.use_directory_urls))
    for path in sorted(root.glob("notebooks/*.ipynb")):
        site += _render(path, config)
    return Files(site)


def _render(notebook: Path, config: MkDocsConfig) -> Iterator[File]:
    """The page and its pictures, from the outputs that the notebook holds. Nothing is run."""
    text, resources = MarkdownExporter().from_filename(str(notebook), {"unique_key": notebook.stem})
    place = None, config.site_dir, config.use_directory_urls
    page = _Notebook(f"notebooks/{notebook.name}", *place)
    page.content_string = text
    yield page
    for name, content in resources["outputs"].items():
        picture = File(f"notebooks/{name}", *place)
        picture.content_bytes = content
        yield picture
