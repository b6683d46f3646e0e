"""What the real tools say about a value never reaches an error, and everyday mistakes can still be read."""

import base64
import json
import re

import pytest

from reconciler.model.errors import RenderError
from reconciler.sources.options import RenderOptions
from reconciler.sources.tools.manifests import objects_from_output
from reconciler.sources.tools.vocabulary import WORDS
from tests.support.chartservers import tar_of

CHART = {"app/Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.0.0"}}
# As in a large chart, nearly every plain word is part of some value.
PROSE = {"notes": " ".join(sorted(WORDS | {"db", "host", "port"}, key=lambda word: word[::-1]))}
FORMS = "$p (quote $p) (upper $p) (b64enc $p) (splitList `` $p) (substr 1 5 $p) (printf `%x` $p) (toJson .Values.db)"
HINT = " (`lockstep render` shows what is masked)"


@pytest.fixture
def failure(repo, binaries):
    async def failure(files, **source):
        repo.write(files)
        with pytest.raises(RenderError) as caught:
            await repo.render(**source)
        return str(caught.value)

    return failure


@pytest.mark.parametrize("password", ["hunter2", "directory", 731904, "no such file or directory", "db", "-.-:/"])
async def test_no_form_of_a_value_is_shown(failure, password):
    template = '{{ $p := toString .Values.db.pw }}{{ fail (printf "refused: %s" (list FORMS | join " ")) }}'
    files = {"app/values.yaml": {"db": {"pw": password}}, "app/templates/a.yaml": template.replace("FORMS", FORMS)}
    message = await failure(CHART | files)
    assert re.fullmatch(r".*\(shop/templates/a\.yaml:1:\d+\): refused: \*\*\*", message.removesuffix(HINT))


@pytest.mark.parametrize(
    ("files", "helm"),
    [
        ({}, {"valuesObject": {"pw": "directory"}}),
        ({}, {"parameters": [{"name": "pw", "value": "directory"}]}),
        ({"pw.txt": "directory"}, {"fileParameters": [{"name": "pw", "path": "/pw.txt"}]}),
        ({"app/values.yaml": {"encoded": base64.b64encode(b"directory").decode()}}, {}),
    ],
)
async def test_a_plain_word_is_masked_wherever_the_value_comes_from(failure, files, helm):
    template = "{{ range (.Values.pw | default (b64dec (toString .Values.encoded))) }}{{ end }}"
    message = await failure(CHART | files | {"app/templates/a.yaml": template}, helm=helm)
    assert message.endswith(f"range can't iterate over ***{HINT}")


async def test_a_number_cannot_pass_for_a_line(failure):
    files = {"app/values.yaml": {"pin": "7319"}, "app/templates/a.yaml": '{{ fail (print "Chart.yaml:" .Values.pin) }}'}
    assert (await failure(CHART | files)).endswith(f"a.yaml:1:3): ***{HINT}")


async def test_a_packed_subchart_has_its_place_shown_and_its_values_masked(failure):
    packed = {
        "db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}",
        "db/values.yaml": "pw: directory",
        "db/templates/b.yaml": "{{ range .Values.pw }}{{ end }}",
    }
    message = await failure(CHART | {"app/charts/db-1.0.0.tgz": tar_of(packed)})
    assert "shop/charts/db/templates/b.yaml:1:16" in message
    assert message.endswith(f"at <.Values.pw>: range can't iterate over ***{HINT}")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"app/templates/a.yaml": '{{ required "set the db host" .Values.host }}'}, ["a.yaml:1:3): set the db host"]),
        (
            {"app/templates/a.yaml": "\n{{ .Values.db.host }}"},
            ["shop/templates/a.yaml:2:10", "at <.Values.db.host>: nil pointer evaluating interface {}.host"],
        ),
        ({"app/templates/a.yaml": "a: b\n c: d: e"}, ["shop/templates/a.yaml", "line 2: mapping values are not"]),
        (
            {"app/values.schema.json": json.dumps({"required": ["host"], "properties": {"notes": {"type": "array"}}})},
            ["missing property 'host'", "at '/notes': got string, want array"],
        ),
        ({"app/kustomization.yaml": {"resources": ["absent.yaml"]}}, ["app/absent.yaml: no such file or directory"]),
        (
            {
                "app/kustomization.yaml": {"patches": [{"path": "p.yaml"}]},
                "app/p.yaml": {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}} | PROSE,
            },
            ["no matches for Id Deployment.v1.apps/web.[noNs]"],
        ),
    ],
)
async def test_everyday_mistakes_are_readable(failure, files, expected):
    message = await failure(CHART | {"app/values.yaml": PROSE} | files)
    assert [part for part in expected if part not in message] == []


async def test_a_malformed_line_of_an_env_file_is_masked(failure):
    kustomization = {"secretGenerator": [{"name": "s", "envs": ["db.env"]}]}
    message = await failure({"app/kustomization.yaml": kustomization, "app/db.env": b"PW=directory\xff 731904\n"})
    assert message.endswith(f"env source files: [db.env]: line *** has invalid utf8 bytes ***{HINT}")


async def test_jsonnet_shows_its_own_message_and_no_value(failure):
    program = "local pw = 'directory';\nerror 'refused: %s %s' % [pw, std.extVar('pin')]"
    variables = {"jsonnet": {"extVars": [{"name": "pin", "value": "731904"}]}}
    message = await failure({"app/main.jsonnet": program}, directory=variables)
    assert "RUNTIME ERROR: refused: *** ./app/main.jsonnet:2:1" in message


async def test_a_plugin_shows_no_word_on_its_own_since_its_values_come_from_anywhere(repo, failure):
    generate = {"command": ["sh", "-c", "echo directory 731904 $PWD/a.txt: permission denied >&2; exit 1"]}
    config = {"kind": "ConfigManagementPlugin", "metadata": {"name": "p"}, "spec": {"generate": generate}}
    repo.options = RenderOptions(plugins=repo.root.parent / "plugins")
    message = await failure({"../plugins/p/plugin.yaml": config, "app/a.txt": ""}, plugin={"name": "p"})
    assert message == f"plugin p: generate failed: *** app/a.txt: permission denied{HINT}"


@pytest.mark.parametrize(
    "output",
    [
        "{apiVersion: v1, kind: PW}",
        "{apiVersion: v1, kind: PW, metadata: {}}",
        "{apiVersion: v1, kind: PW, metadata: {name: 1}}",
        "{apiVersion: v1, kind: PW, metadata: {name: PW, labels: PW}}",
        "{kind: List, items: [{apiVersion: v1, kind: PW, metadata: {name: PW, annotations: {PW: 1}}}]}",
        "# Source: PW\na: *PW",
        *("a: !!int PW", "a: !PW!PW b", "%PW\n---", 'a: "\\UPW"', "a: @PW", '{"a": "\\PW"}', "PW"),
    ],
)
async def test_an_error_about_output_quotes_none_of_it(output):
    with pytest.raises(RenderError) as caught:
        await objects_from_output(output.replace("PW", "hunter2").encode(), "tool")
    assert "hunter2" not in repr(caught.value)


async def test_an_error_about_output_shows_known_names_and_locally_everything(repo, failure):
    files = {"app/main.jsonnet": "{apiVersion: 'v1', kind: 'Pod', metadata: {name: 'hunter2', labels: {canary: 1}}}"}
    assert (await failure(files)).endswith(f"canary in metadata.labels of *** is not a string; quote it{HINT}")
    repo.options = RenderOptions(mask_messages=False)
    assert (await failure(files)).endswith("canary in metadata.labels of Pod hunter2 is not a string; quote it")
