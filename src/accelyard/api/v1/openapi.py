"""The OpenAPI document, made from the route table."""

import re
from collections import defaultdict
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import msgspec

from accelyard.api.route import AGENT, Route
from accelyard.api.v1.lists import DEFAULT_LIMIT, MAX_LIMIT, Page
from accelyard.api.v1.schema_names import SCHEMA_NAMES
from accelyard.api.v1.schemas import Error

_REF = "#/components/schemas/"
_WINDOW = {
    "limit": {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT},
    "marker": {"type": "integer", "minimum": 0},
}
_PATH_PARTS = {
    "device": "A UUID, host:address, or a card's serial or UUID.",
    "claim": "A UUID, or its first six characters or more.",
    "loan": "A UUID, or its first six characters or more.",
    "name": "A device profile's name or UUID.",
}
_SIGN_IN = {
    "token": {"type": "apiKey", "in": "header", "name": "X-Auth-Token"},
    "bearer": {"type": "http", "scheme": "bearer"},
}
_TOO_MANY_CALLS = {
    "description": "The caller is over their rate. Nothing was done.",
    "headers": {
        "Retry-After": {
            "description": "After how many seconds the call may be repeated.",
            "schema": {"type": "integer", "minimum": 1},
        }
    },
}


def document(routes: Iterable[Route]) -> dict[str, object]:
    documented = [route for route in routes if route.path.startswith("/api/v1")]
    types = {kind for route in documented for kind in (route.takes, route.gives, route.query)}
    known, components = _schemas(types - {None, bytes})
    paths: dict[str, dict[str, object]] = defaultdict(dict)
    for route in documented:
        paths[route.path][route.method.lower()] = _operation(route, known, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Accelyard", "version": version("accelyard")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": _SIGN_IN},
        "security": [{name: []} for name in _SIGN_IN],
    }


def _schemas(types: Iterable[Any]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """Return the schema of each type, and the components that they refer to, by fixed names."""
    order = list(dict.fromkeys([*SCHEMA_NAMES, *types]))
    schemas, components = msgspec.json.schema_components(order, ref_template="{name}")
    by_type = dict(zip(order, schemas, strict=True))
    names = {by_type[kind]["$ref"]: name for kind, name in SCHEMA_NAMES.items()}
    if unnamed := sorted(components.keys() - names.keys()):
        raise LookupError(f"SCHEMA_NAMES has no name for {', '.join(unnamed)}.")

    def rename(node: Any) -> Any:
        if isinstance(node, list):
            return [rename(item) for item in node]
        if not isinstance(node, dict):
            return node
        return {
            key: _REF + names[value] if key == "$ref" else rename(value)
            for key, value in node.items()
        }

    return rename(by_type), {
        name: rename(components[generated]) | {"title": name.rpartition(".")[2]}
        for generated, name in sorted(names.items(), key=lambda pair: pair[1])
    }


def _operation(route: Route, known: dict[Any, Any], components: dict[str, Any]) -> object:
    query = dict(_WINDOW) if route.gives in Page.__subclasses__() else {}
    if route.query:
        query |= components[known[route.query]["$ref"].rpartition("/")[2]]["properties"]
    answer = known.get(route.gives)
    who = "an agent's credential" if route.access == AGENT else f"the policy rule `{route.access}`"
    operation = {
        "operationId": route.operation_id,
        "summary": (route.handler.__doc__ or "").strip(),
        "description": f"It needs {who}.",
        "parameters": [
            *(_in_path(name) for name in re.findall(r"{(\w+)}", route.path)),
            *(
                {"name": name, "in": "query", "schema": _without_null(kind)}
                for name, kind in query.items()
            ),
        ],
        "responses": {
            str(route.status): {"description": "Done.", **_content(answer, route.gives)},
            "429": {**_TOO_MANY_CALLS, **_content(known[Error], Error)},
            "default": {"description": "Refused, with the cause.", **_content(known[Error], Error)},
        },
    }
    if route.takes:
        operation["requestBody"] = _content(known.get(route.takes), route.takes)
    return operation


def _in_path(name: str) -> dict[str, object]:
    about = {"description": _PATH_PARTS[name]} if name in _PATH_PARTS else {}
    return {"name": name, "in": "path", "required": True, "schema": {"type": "string"}, **about}


def _without_null(schema: dict[str, Any]) -> object:
    """Drop null from a parameter's schema, since a query leaves the parameter out instead."""
    return next((kind for kind in schema.get("anyOf", ()) if kind.get("type") != "null"), schema)


def _content(schema: object, kind: object) -> dict[str, Any]:
    if kind is bytes:
        return {
            "content": {
                "application/octet-stream": {"schema": {"type": "string", "format": "binary"}}
            }
        }
    return {"content": {"application/json": {"schema": schema}}} if schema else {}
