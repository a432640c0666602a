"""What FastAPI cannot infer for the OpenAPI document, and what client generators need from it."""

import json
from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from regime_service.api.middleware.auth import get_required_role
from regime_service.api.preconditions import OPENAPI_PARAMETERS
from regime_service.schemas import Problem, PushRequest

_REFERENCE_PREFIX = "#/components/schemas/"


def install_openapi_document(app: FastAPI) -> None:
    generate_document = app.openapi

    def get_document() -> dict[str, Any]:
        document = generate_document()  # FastAPI caches it.
        if "securitySchemes" not in document["components"]:
            _complete_document(document)
        return document

    app.openapi = get_document  # type: ignore[method-assign]


def _complete_document(document: dict[str, Any]) -> None:
    """Add the security scheme, the preconditions, and the schemas that only a `$ref` names."""
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    referenced_models = [(Problem, "serialization"), (PushRequest, "validation")]
    _, referenced = models_json_schema(referenced_models, ref_template=_REFERENCE_PREFIX + "{model}")  # type: ignore[arg-type]
    components["schemas"] = referenced["$defs"] | components["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if get_required_role(path):
                operation["security"] = [{"key": []}]
            if method != "get" and path.startswith("/v1/admin/") and "{" in path:
                operation["parameters"] += OPENAPI_PARAMETERS
    request_bodies = [
        operation.get("requestBody") for path in document["paths"].values() for operation in path.values()
    ]
    _move_defaults_to_descriptions(request_bodies, components["schemas"], set())


def _move_defaults_to_descriptions(node: Any, schemas: dict[str, Any], visited: set[str]) -> None:
    """Rewrite the schemas that `node` refers to, because generators make a property with a `default` required."""
    for name in set(_find_references(node)) - visited:
        visited.add(name)
        for field in schemas[name].get("properties", {}).values():
            if (default := field.pop("default", None)) is not None:
                sentences = field.get("description", "").removesuffix("."), f"Default: `{json.dumps(default)}`"
                field["description"] = ". ".join(filter(None, sentences))
        _move_defaults_to_descriptions(schemas[name], schemas, visited)


def _find_references(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and "$ref" in node:
        yield node["$ref"].removeprefix(_REFERENCE_PREFIX)
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _find_references(child)
