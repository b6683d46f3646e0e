"""Go templates, evaluated by the real Helm. Each table takes one run."""

import pytest

from reconciler.generators.templates import StringList, StringMap, Syntax, TemplateError, expand, expand_known
from reconciler.model.errors import RepositoryUnavailableError
from reconciler.sources.options import RenderOptions
from tests.support.engine import open_renderer

GO, ZERO, STRICT = (Syntax(True, options) for options in ((), ("missingkey=zero",), ("missingkey=error",)))
PARAMS = {
    "name": "Shop_Web",
    "branch": "Feature/ADD--the.new_checkout-page",
    "empty": "",
    "off": False,
    "null": None,
    "count": 3,
    "million": 1000000,
    "items": [{"id": "a", "port": 80}, {"id": "b"}],
    "config": {"image": {"tag": "1.10"}, "debug": True},
    "path": {"segments": StringList(["apps", "web"])},
    "metadata": {"labels": StringMap({"env": "prod", "blank": "", "a/b": " \x85\u2028\x7f😀\n"})},
}
ALWAYS = {
    "{{ .name | lower | quote }}": '"shop_web"',
    "  a \n{{- .name -}}\n b\n\n": "  aShop_Webb\n\n",
    "\ufeff<no value>\n---\n{{ .count }}{": "\ufeff<no value>\n---\n3{",
    '{{/* {{ end }} */}}{{ "}}" }}{{ `{{ include }}` }}{{ \'"\' }}': "}}{{ include }}34",
    "{{ .million }} {{ int .million }} {{ typeOf .count }}": "1e+06 1000000 float64",
    "[{{ .empty }}] {{ .off }} {{ .null }}": "[] false <no value>",
    '{{ trunc 2 "€" }}': "\ufffd\ufffd",
    '[{{ index .metadata.labels "none" }}] {{ index .config "none" }}': "[] <no value>",
    '{{ index .metadata.labels "a/b" }}[{{ .metadata.labels.blank }}]': " \x85\u2028\x7f😀\n[]",
    '{{ deepEqual .path.segments (splitList "/" "apps/web") }}': "true",
    '{{ dig "config" "none" "fallback" . }}': "fallback",
    '{{ and (hasKey . "none") .none }}': "false",
    "{{ range $i, $e := .items }}{{ if $i }},{{ end }}{{ $e.id }}{{ $.count }}{{ end }}": "a3,b3",
    "{{ with .empty }}a{{ else with .config }}{{ .image.tag }}{{ end }}": "1.10",
    '{{ (semver "1.2.3").Minor }} {{ $v := semver "2.0.0" }}{{ $v.Compare $v }} {{ gt now.Year 2000 }}': "2 0 true",
    '{{ (dict "a" (first .items).id).a }}': "a",
    "{{ normalize .name }} {{ .branch | normalize | upper }}": "shop-web FEATURE-ADD--THE.NEW-CHECKOUT-PAGE",
    '{{ repeat 300 "é" | printf "a%sb" | normalize }}': "a",
    "{{ slugify .branch }}": "feature-add-the-new-checkout-page",
    "{{ .branch | slugify 15 }} {{ slugify 14 .branch }} {{ slugify 3 .branch }}": "feature-add-the feature-add fea",
    "{{ .branch | slugify 15 false }}": "feature-add-th",
    "{{ toYaml .config }}": 'debug: true\nimage:\n  tag: "1.10"',
    '{{ (fromYaml "Error: mine").Error }} {{ "[a, 2]" | fromYamlArray | toJson }}': 'mine ["a",2]',
    '{{ fromJson "[1]" }} {{ fromJson "{" }} {{ (fromJson `{"Error": "mine"}`).Error }}': "[1] <no value> mine",
    '{{ define "has" }}one {{ .name }}{{ end }}{{ template "has" . }}': "one Shop_Web",
    '{{ block "has" .count }}two {{ . }}{{ end }}': "two 3",
    '{{ $_ := set . "extra" "x" }}{{ .extra }}': "x",
}


@pytest.fixture
async def renderer(binaries, tmp_path):
    async with open_renderer(tmp_path) as running:
        yield running


async def results(renderer, texts, syntax):
    [expanded] = await expand(renderer, list(texts), [PARAMS], syntax)
    return dict(zip(texts, expanded, strict=True))


async def test_by_default_a_missing_key_has_no_value(renderer):
    cases = ALWAYS | {
        "{{ .none }} {{ .none.deeper }} {{ .metadata.labels.none }}": "<no value> <no value> <no value>",
        '{{ .none.deeper | default "d" }} {{ hasKey .none "a" }}': "d false",
        "{{ range .items }}{{ .port }};{{ end }}": "80;<no value>;",
    }
    assert await results(renderer, cases, GO) == cases


async def test_with_missingkey_zero_a_missing_label_is_empty(renderer):
    cases = ALWAYS | {"{{ .none }} [{{ .metadata.labels.none }}]": "<no value> []"}
    assert await results(renderer, cases, ZERO) == cases


async def test_with_missingkey_error_what_is_present_is_unaffected(renderer):
    assert await results(renderer, ALWAYS, STRICT) == ALWAYS


@pytest.mark.parametrize(
    ("text", "syntax", "reason"),
    [
        ('{{ .none | default "d" }}', STRICT, 'map has no entry for key "none"'),
        ("{{ range .items }}{{ .port }}{{ end }}", STRICT, 'map has no entry for key "port"'),
        ("{{ .metadata.labels.none }}", STRICT, 'map has no entry for key "none"'),
        ("{{ .null.deeper }}", GO, "nil pointer evaluating interface {}.deeper"),
        ("{{ div 1 0 }}", GO, "error calling div: runtime error: integer divide by zero"),
        ("{{ normalize .count }}", GO, "wrong type for the argument of normalize; expected string; got float64"),
        ('{{ fromYaml "a: [" }}', GO, "error calling fromYaml: error converting YAML to JSON: yaml: line 1: did not"),
        ('{{ float64 "NaN" | toYaml }}', GO, "error calling toYaml: the value cannot be written as YAML"),
        ('{{ template "has" . }}', GO, 'template "has" not defined'),
    ],
)
async def test_a_failure_names_the_field_the_reason_and_the_parameter_set(renderer, text, syntax, reason):
    value = {"name": "{{ upper .name }}", "spec": {"path": "{{ if .count }}" + text + "{{ end }}"}}
    with pytest.raises(TemplateError) as raised:
        await expand(renderer, value, [PARAMS | {"count": 0}, PARAMS, PARAMS], syntax)
    assert str(raised.value).startswith(f"spec.path: {reason}")
    assert str(raised.value).endswith(" (parameter set 2 of 3)")


@pytest.mark.parametrize(
    "text",
    [
        "{{ with .metadata }}{{ typeOf .labels }}{{ end }}",
        "{{ with .count }}{{ typeOf $.metadata.labels }}{{ end }}",
        '{{ with .off }}{{ else with index . "metadata" }}{{ typeOf .labels }}{{ end }}',
    ],
)
async def test_labels_have_their_go_type_however_they_are_reached(renderer, text):
    assert await expand(renderer, text, [PARAMS], GO) == ["map[string]string"]


async def test_gos_own_syntax_errors_name_the_field(renderer):
    with pytest.raises(TemplateError, match=r'^b: undefined variable "\$p"$'):
        await expand(renderer, {"a": "{{ 1 }}", "b": "{{ $p }}"}, [PARAMS], GO)


async def test_a_result_never_depends_on_the_order_of_fields(renderer):
    change, read = '{{ $_ := set . "name" "other" }}{{ .name }}', "{{ .name }}"
    with pytest.raises(TemplateError, match=r"^a: changes a parameter that templatePatch reads"):
        await expand(renderer, {"a": change, "templatePatch": read}, [PARAMS], GO)
    expanded = await expand(renderer, {"a": read, "templatePatch": change}, [PARAMS], GO)
    assert expanded == [{"a": "Shop_Web", "templatePatch": "other"}]


async def test_expand_known_leaves_a_string_only_where_it_reads_a_missing_key(renderer):
    values = {
        "known": "{{ upper .env }}{",
        "later": "{{ upper .env }} {{- upper .cluster }}",
        "branch": '{{ if eq .env "prod" }}{{ upper .cluster }}{{ else }} {{- .env }}{{ end }}',
    }
    params = [{"env": "dev"}, {"env": "prod"}] * 200
    expected = [values | {"known": "DEV{", "branch": "dev"}, values | {"known": "PROD{"}] * 200
    assert await expand_known(renderer, values, params, GO) == expected

    values = {"loop": "{{ range .items }}{{ .id }}{{ end }}"}
    params = [{"items": [{}]}, {"items": [{"id": "a"}]}]
    assert await expand_known(renderer, values, params, GO) == [values, {"loop": "a"}]
    with pytest.raises(TemplateError, match=r"^a: no \(parameter set 1 of 2\)$"):
        await expand_known(renderer, {"a": '{{ fail "no" }}'}, params, GO)


async def test_the_renderers_limits_apply(renderer):
    renderer.configure(options=RenderOptions(max_output=1000))
    with pytest.raises(TemplateError, match="more than the limit of 1,000 bytes"):
        await expand(renderer, '{{ repeat 1000 "x" }}', [{}], GO)
    renderer.configure(options=RenderOptions(timeout=0.1))
    with pytest.raises(RepositoryUnavailableError, match=r"helm did not finish within 0\.1 s"):
        await expand(renderer, "{{ range 1000000000000 }}{{ end }}", [{}], GO)
