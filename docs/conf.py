"""Sphinx configuration. The source directory is the repository root, so Markdown links resolve as they do on GitHub."""

import re
import shutil
from importlib.metadata import version as get_version

from pydantic import BaseModel
from sphinx.application import Sphinx

project = "regimes"
release = get_version("regimes")

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["*.md", "docs/**"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3

default_role = "code"
autodoc_default_options = {"members": True, "exclude-members": "model_config, model_post_init"}
# Reading type comments rewrites the annotations of pydantic's BaseModel, which breaks the models imported afterwards.
autodoc_use_type_comments = False
autodoc_member_order = "bysource"
autodoc_typehints = "signature"
autodoc_preserve_defaults = True
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
python_maximum_signature_line_length = 100

html_theme = "furo"
html_title = f"regimes {release}"
html_show_copyright = False
html_copy_source = False

# Appended to README.md during the build, because GitHub would display the directives as code.
_NAVIGATION = """
```{toctree}
:hidden:
:caption: Manual

docs/glossary
docs/research
docs/trading
docs/monitoring
docs/configuration
docs/client
docs/dashboard
docs/data
docs/files
docs/providers
docs/models
docs/evaluation
docs/baskets
docs/panels
docs/intraday
docs/estimators
docs/performance
docs/chains
docs/operations
CHANGELOG
```

```{toctree}
:hidden:
:caption: API reference
:glob:

docs/reference/*
```

```{toctree}
:hidden:
:caption: Development

docs/architecture
CONTRIBUTING
```
"""


def append_navigation(_app: Sphinx, document_name: str, source: list[str]) -> None:
    if document_name == root_doc:
        source[0] += _NAVIGATION


def skip_third_party_member(
    _app: Sphinx, _scope: str, _name: str, member: object, _skip: bool, _options: object
) -> bool | None:
    """Skip inherited methods of other libraries, whose docstrings link to their own manuals."""
    module_name = getattr(member, "__module__", None) or ""
    return True if module_name.startswith(("sklearn.", "hmmlearn.", "pydantic.")) else None


def append_model_fields(
    _app: Sphinx, object_type: str, _name: str, model: object, _options: object, lines: list[str]
) -> None:
    """List the fields of a pydantic model, whose descriptions are not in its docstring."""
    if object_type != "class" or not issubclass(model, BaseModel):
        return
    if not model.__doc__:
        lines.clear()
    lines.append("")
    for name, field in model.model_fields.items():
        if any(line.startswith((f":ivar {name}:", f":param {name}:")) for line in lines):
            continue
        # A backtick that a letter follows does not close reStructuredText markup.
        description = re.sub(r"(`[^`]+`)(?=\w)", r"\1\\ ", field.description or "")
        lines.append(f":ivar {name}: {description}")


def copy_front_page_to_index(app: Sphinx, error: Exception | None) -> None:
    if error is None and app.builder.name == "html":
        shutil.copyfile(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_navigation)
    app.connect("build-finished", copy_front_page_to_index)
    app.connect("autodoc-skip-member", skip_third_party_member)
    app.connect("autodoc-process-docstring", append_model_fields, priority=600)  # After napoleon.
