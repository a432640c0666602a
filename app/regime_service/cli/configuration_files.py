"""Reading the YAML and JSON files that declare models and webhooks."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import Any, get_args

import yaml

from regime_service import limits
from regime_service.cli.read import read_file_bytes
from regime_service.schemas.configuration import Section
from regimes.errors import RegimesError

_SUFFIXES = (".yaml", ".yml", ".json")
_MAX_DEPTH = 20


class _SpecLoader(yaml.CSafeLoader):
    """Reads keys as text, so that `NO` and `0700` stay names, and rejects a repeated key rather than keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen_keys:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` appears twice", problem_mark=key.start_mark)
                key.tag = self.DEFAULT_SCALAR_TAG
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


@dataclass
class ConfigurationFiles:
    """The merged sections of several files, and the file that declares each (section, name)."""

    sections: dict[str, dict[str, Any]] = field(default_factory=dict)
    origins: dict[tuple[str, str], Path] = field(default_factory=dict)

    def add_document(self, path: Path, document: object) -> None:
        if not isinstance(document, dict):
            raise _make_error(path, "expected `models:` or `webhooks:`", "not_a_mapping")
        for section, specs in document.items():
            if section not in get_args(Section):
                raise _make_error(path, f"`{section}` is neither `models` nor `webhooks`", "unknown_section")
            if not isinstance(specs, dict | None):
                raise _make_error(path, f"`{section}` must map each name to a spec", "not_a_mapping")
            merged = self.sections.setdefault(section, {})
            for name, spec in (specs or {}).items():
                if other_path := self.origins.get((section, name)):
                    raise _make_error(path, f"`{section}.{name}` is also declared in {other_path}", "duplicate_name")
                merged[name] = _expand_url(path, name, spec) if section == "webhooks" else spec
                self.origins[section, name] = path


def read_configuration_files(paths: Iterable[Path]) -> ConfigurationFiles:
    """Read each of `paths`, or the YAML and JSON files under it if it is a directory."""
    files = ConfigurationFiles()
    for root in paths:
        file_paths = _list_files(root) if root.is_dir() else [root]
        if not file_paths:
            raise _make_error(root, f"the directory has no {', '.join(_SUFFIXES)} file", "no_files")
        for path in file_paths:
            for document in _parse_documents(path):
                files.add_document(path, document)
    return files


def _list_files(directory: Path) -> list[Path]:
    """Omit hidden files and directories, such as a repository's `.github`."""
    paths = (path for path in directory.rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file())
    return sorted(path for path in paths if not any(part.startswith(".") for part in path.relative_to(directory).parts))


def _parse_documents(path: Path) -> list[object]:
    content = read_file_bytes(path, limits.MAX_JSON_BODY_BYTES)
    try:
        _check_size(content)
        return [document for document in yaml.load_all(content, _SpecLoader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _make_error(path, f"line {line}: {error.problem}", "invalid_yaml") from None
    except (yaml.YAMLError, ValueError) as error:
        raise _make_error(path, str(error).splitlines()[0], "invalid_yaml") from None


def _check_size(content: bytes) -> None:
    """Reject deep nesting, which would overflow the parser's stack, and aliases that expand to too many values."""
    value_count, open_collections, anchor_sizes = 0, list[tuple[str | None, int]](), dict[str | None, int]()
    for event in yaml.parse(content, _SpecLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
            anchor_sizes[event.anchor] = limits.MAX_JSON_CELLS  # An alias inside its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            anchor_sizes[anchor] = value_count - start_count
        value_count += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > _MAX_DEPTH or value_count > limits.MAX_JSON_CELLS:
            problem = f"a file is limited to {_MAX_DEPTH} levels and {limits.MAX_JSON_CELLS:,} values"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def _expand_url(path: Path, name: str, spec: object) -> object:
    """Replace each `${VARIABLE}` in a webhook's URL, which is often a secret, with its value in the environment."""
    if not (isinstance(spec, dict) and isinstance(url := spec.get("url"), str) and "${" in url):
        return spec
    template = Template(url)
    if unset := [variable for variable in template.get_identifiers() if not os.environ.get(variable)]:
        raise _make_error(path, f"`webhooks.{name}.url`: the variable {unset[0]} is not set", "unset_variable")
    return spec | {"url": template.safe_substitute(os.environ)}


def _make_error(path: Path, problem: str, reason: str) -> RegimesError:
    return RegimesError(f"{path}: {problem}. Nothing was changed.", reason=reason, path=str(path))
