"""`OUT` stands for a schema outside the repository. It refuses all values, so a render that passes has not read it."""

import gzip
import io
import json
import tarfile

import pytest

from reconciler.model.errors import RenderError
from tests.support.chartservers import chart_files, tar_of

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
WEB = "https://127.0.0.1:1/schemas/top.json"
REFUSED = "outside the repository; bundle that schema"


@pytest.fixture
def spelled(repo, binaries, tmp_path):
    repo.write({f"app/{name}": text for name, text in chart_files("app").items()})
    (outside := tmp_path / "outside.json").write_text('{"required": ["from-outside"]}')
    return lambda schema: json.dumps(schema).replace("OUT", str(outside))


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "file://OUT"},
        {"$ref": "FILE://OUT"},
        {"$ref": "OUT"},
        {"$ref": "..OUT"},
        {"$schema": "file://OUT"},
        {"allOf": [{"$dynamicRef": "file://OUT#a"}]},
        {"$ref": "#/default", "default": {"$ref": "OUT"}},
        {"$id": WEB, "allOf": [{"$id": "file:///a.json", "$ref": "OUT"}]},
        {"$schema": DRAFT_7, "$id": WEB, "$ref": "OUT"},
        {"$schema": DRAFT_7, "allOf": [{"$ref": "OUT"}], "$defs": {"a": {"$id": "OUT"}}},
        {"$ref": "OUT", "default": {"$id": "OUT"}},
    ],
)
async def test_a_reference_to_a_file_is_refused(repo, spelled, schema):
    repo.write({"app/values.schema.json": "\ufeff" + spelled(schema)})
    with pytest.raises(RenderError, match=f"^values.schema.json: .*{REFUSED}"):
        await repo.render()


@pytest.mark.parametrize(
    "schema",
    [
        {"$schema": DRAFT_7, "$ref": "#/definitions/a", "definitions": {"a": {"type": "object"}}},
        {"properties": {"$ref": {"type": "string"}, "id": {"type": "string"}}},
        {"$ref": "OUT", "$defs": {"a": {"$id": "OUT"}}},
        {"$schema": DRAFT_7, "$ref": "OUT", "definitions": {"a": {"$id": "OUT"}}},
        {"$id": WEB, "$ref": "a.json", "$defs": {"a": {"$id": "a.json", "$ref": "b.json"}, "b": {"$id": "b.json"}}},
    ],
)
async def test_references_within_the_schema_work(repo, spelled, schema):
    repo.write({"app/values.schema.json": spelled(schema)})
    assert await repo.names() == ["app"]


@pytest.mark.parametrize("form", ["folder", "archive", "archive within an archive", "file:// dependency"])
async def test_the_schemas_of_subcharts_are_checked_unless_validation_is_off(repo, spelled, form):
    files = chart_files("sub") | {"values.schema.json": spelled({"$ref": "file://OUT"})}
    archive = tar_of({f"sub/{name}": text for name, text in files.items()})
    if form == "folder":
        repo.write({f"app/charts/sub/{name}": text for name, text in files.items()})
    elif form == "archive":
        repo.write({"app/charts/sub-1.0.0.tgz": archive})
    elif form == "file:// dependency":
        chart = chart_files("app", dependencies=[{"name": "sub", "version": "*", "repository": "file://../sub"}])
        repo.write({f"sub/{name}": text for name, text in files.items()} | {"app/Chart.yaml": chart["Chart.yaml"]})
    else:
        outer = io.BytesIO(tar_of({"outer/Chart.yaml": chart_files("outer")["Chart.yaml"]}, mode="w"))
        with tarfile.open(fileobj=outer, mode="a") as tar:
            (inner := tarfile.TarInfo("outer/charts/sub-1.0.0.tgz")).size = len(archive)
            tar.addfile(inner, io.BytesIO(archive))
        repo.write({"app/charts/outer-1.0.0.tgz": gzip.compress(outer.getvalue())})
    with pytest.raises(RenderError, match=f"^charts/.*values.schema.json: .*{REFUSED}"):
        await repo.render()
    assert await repo.names(helm={"skipSchemaValidation": True}) == ["sub", "app"]
