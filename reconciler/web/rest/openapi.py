"""The OpenAPI description, made from the endpoints and their types."""

import inspect
from typing import Any, get_args

import msgspec

from reconciler import installed_version
from reconciler.model.objects import Obj
from reconciler.web.rest.endpoints import ENDPOINTS, Endpoint
from reconciler.web.rest.messages import Problem

JSON, JSON_LINES = "application/json", "application/x-ndjson"
_PARAMETERS = {
    "name": "The name of the Application or ApplicationSet",
    "namespace": "Its namespace; by default the controller's, and for a list all",
    "labelSelector": "Only the apps with these labels, as for kubectl",
    "watch": "With `false`, the stream ends once it is complete",
    "children": "With `false`, a diff at another revision leaves out the child apps",
    "resource": "KIND/NAME of a Pod, workload or hook of the app; by default all",
    "container": "Only the containers of this name",
    "tail": "How many of each container's last lines; by default 200",
    "previous": "With `true`, the run before the last restart",
    "follow": "With `true`, the stream goes on until the containers end",
    "revision": "A branch, tag, commit or chart version, in place of targetRevision",
}


def describe() -> Obj:
    types = [Problem, *map(_reply_type, ENDPOINTS), *(each.types["body"] for each in ENDPOINTS if "body" in each.types)]
    references, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(types, references, strict=True))
    return {
        "openapi": "3.1.0",
        "info": {"title": "Lockstep", "version": installed_version()},
        "servers": [{"url": "/api/v1"}],
        "security": [{"kubernetesToken": []}],
        "paths": {each.path: {each.method.lower(): _operation(each, schema_of)} for each in ENDPOINTS},
        "components": {
            "schemas": schemas,
            "securitySchemes": {"kubernetesToken": {"type": "http", "scheme": "bearer"}},
        },
    }


def _reply_type(endpoint: Endpoint) -> Any:
    returned = endpoint.types["return"]
    return get_args(returned)[0] | Problem if endpoint.cost == "streams" else returned


def _operation(endpoint: Endpoint, schema_of: dict[Any, Obj]) -> Obj:
    def content(kind: Any, media_type: str = JSON) -> Obj:
        return {"content": {media_type: {"schema": schema_of[kind]}}}

    reply = {"description": "Done"} | content(_reply_type(endpoint))
    if endpoint.cost == "streams":
        reply = {"description": "One such message on each line"} | content(_reply_type(endpoint), JSON_LINES)
    in_path = [_parameter("name", "path")] if "{name}" in endpoint.path else []
    body = {"requestBody": content(endpoint.types["body"])} if "body" in endpoint.types else {}
    return body | {
        "operationId": endpoint.handler.__name__,
        "summary": inspect.getdoc(endpoint.handler),
        "parameters": in_path + [_parameter(name, "query") for name in endpoint.parameters],
        "responses": {"200": reply, "default": {"description": "Refused or failed"} | content(Problem)},
    }


def _parameter(name: str, place: str) -> Obj:
    described = {"description": _PARAMETERS[name], "schema": {"type": "string"}}
    return {"name": name, "in": place, "required": place == "path"} | described
