"""Bundling of the dashboard's scripts and stylesheets, since a browser loads one file much faster than sixty."""

import json
import posixpath
import re
from pathlib import Path

from regime_service.spec import ModelSettings
from regimes.constants import NAMED_INPUTS
from regimes.models import MODEL_TYPES
from regimes.models.criteria import CRITERIA

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_MODEL_TYPE_TITLES = [(name, model_type.declaration.title) for name, model_type in MODEL_TYPES.items()]
_JS_CONSTANTS = {
    "KINDS": f"new Map({json.dumps(_MODEL_TYPE_TITLES)})",
    "KIND_RULES": json.dumps(
        {
            name: {
                "fields": [*model_type.model_fields],
                "sorts_by": model_type.declaration.criteria,
                "fixed_fields": {
                    by: [*variant.fixed_fields] for by, variant in model_type.declaration.variants.items()
                },
            }
            for name, model_type in MODEL_TYPES.items()
        }
    ),
    "DEFAULT_KINDS": json.dumps({by: ModelSettings(by=by).kind for by in CRITERIA}),
    "PANEL_CRITERIA": json.dumps([by for by, criterion in CRITERIA.items() if not criterion.needs_price]),
    "DEFAULTS": ModelSettings().model_dump_json(),
    "NAMED_INPUTS": json.dumps([*NAMED_INPUTS]),
}
# Generated from the library's definitions, so that the dashboard stays consistent with them.
_GENERATED_MODULES = {
    "ui/kinds.js": "".join(f"export const {name} = {value};\n" for name, value in _JS_CONSTANTS.items())
}
_IMPORT_PATTERN = re.compile(r'^import (\{[^}]*\}) from "(.+)";$', re.MULTILINE)
_EXPORT_PATTERN = re.compile(r"^export (?=(?:async )?(?:const|function|class) (\w+))", re.MULTILINE)

PAGE_STYLES = ("theme.css", "layout.css", "panels.css", "pages.css", "board.css", "questions.css", "research.css")


def read_assets(*names: str) -> str:
    """Concatenate the named static files or generated modules."""
    return "\n".join(
        _GENERATED_MODULES.get(name) or (_STATIC_DIRECTORY / name).read_text(encoding="utf-8") for name in names
    )


def bundle_script(entry: str) -> str:
    """Bundle the ES module `entry` after its dependencies, each in its own scope. Only named imports are supported."""
    bundled_modules: dict[str, str] = {}

    def bundle_module(name: str) -> str:
        """Add the module `name` to the bundle, and return the JavaScript expression for its exports."""

        def replace_import(match: re.Match[str]) -> str:
            return f"const {match[1]} = {bundle_module(posixpath.normpath(f'{name}/../{match[2]}'))};"

        if name not in bundled_modules:
            source = _IMPORT_PATTERN.sub(replace_import, read_assets(name))
            exported = ", ".join(_EXPORT_PATTERN.findall(source))
            body = _EXPORT_PATTERN.sub("", source)
            bundled_modules[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {exported} }};\n}})();'
        return f'modules["{name}"]'

    bundle_module(entry)
    return "\n".join(["const modules = {};", *bundled_modules.values()])
