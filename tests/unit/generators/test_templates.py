"""What is expanded, or refused, without Helm. The renderer is None, so a run would fail the test."""

import re

import pytest

from reconciler.generators.templates import StringMap, Syntax, TemplateError, expand, expand_known

FLAT, GO = Syntax(), Syntax(go=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{name}}-{{ path.basename }}/{{\tpath[0] }}", "web-shop/apps"),
        ("{{ unknown }} {{count}} {{}} {{ }} {{ .name }}", "{{ unknown }} {{count}} {{}} {{ }} {{ .name }}"),
        ("{{again}}", "{{name}}"),
        ("{{{name}}}", "{{{name}}}"),
        ("{{name}}}", "web}"),
        ("{{ name", "{{ name"),
        ("{{\nname}}", "{{\nname}}"),
        ("{{name}} {{\nname}}", "web web"),
    ],
)
async def test_the_flat_syntax_inserts_known_strings_once(text, expected):
    params = {"name": "web", "path.basename": "shop", "path[0]": "apps", "count": 3, "again": "{{name}}", "": "empty"}
    assert await expand(None, text, [params], FLAT) == [expected]


@pytest.mark.parametrize(("syntax", "tag"), [(FLAT, "{{env}}"), (GO, "{{ .env }}")])
async def test_each_parameter_set_gets_a_tree_of_its_own(syntax, tag):
    value = {"labels": {f"{tag}/on": "yes", "gone": None}, "list": [tag, 2, True, None], "fixed": {}}
    dev, prod = await expand(None, value, [{"env": "dev"}, {"env": "prod"}], syntax)
    assert dev == {"labels": {"dev/on": "yes"}, "list": ["dev", 2, True, None], "fixed": {}}
    assert prod["list"][0] == "prod"
    assert dev["fixed"] is not prod["fixed"] and dev["fixed"] is not value["fixed"]


async def test_plain_go_fields_need_no_helm():
    params = [{"path": {"base": "web"}, "values": StringMap(env="dev")}]
    assert await expand(None, "{{.path.base}}-{{ .values.env }}}", params, GO) == ["web-dev}"]


async def test_no_parameter_sets_give_no_results():
    assert await expand(None, "{{ upper .name }}", [], GO) == []


async def test_expand_known_leaves_keys_and_strings_with_a_missing_key():
    values = {"{{.env}}": "{{.env}}", "later": "{{.env}}-{{.name}}"}
    assert await expand_known(None, values, [{"env": "dev"}], GO) == [{"{{.env}}": "dev", "later": values["later"]}]
    assert await expand_known(None, {"a": "{{env}}-{{name}}"}, [{"env": "dev"}], FLAT) == [{"a": "dev-{{name}}"}]


async def test_keys_that_collide_must_agree():
    params = [{"key": "b"}, {"key": "a"}]
    assert await expand(None, {"a": 1, "{{key}}": 1}, params, FLAT) == [{"a": 1, "b": 1}, {"a": 1}]
    with pytest.raises(TemplateError, match=r"gives the key 'a', which has another value \(parameter set 2 of 2\)"):
        await expand(None, {"{{key}}": 2, "a": 1}, params, FLAT)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        *(
            (f'{{{{ if false }}}}{{{{ "x" | {name} }}}}{{{{ end }}}}', f'function "{name}" not defined')
            for name in ("env", "expandenv", "getHostByName", "include", "tpl", "lookup", "required", "toToml")
        ),
        ("{{ print (include.x) }}", 'function "include" not defined'),
        ("{{ name }}", 'function "name" not defined'),
        ("{{ end }}", "unexpected {{end}}"),
        ("{{ else }}", "unexpected {{else}}"),
        ("{{ break }}", "{{break}} outside {{range}}"),
        ("{{ range .list }}", "unexpected EOF"),
        ("{{ .name ", "unclosed action"),
        ("{{/* .name }}", "unclosed comment"),
        ("{{ (upper .name }}", "unclosed left paren"),
        ("{{ .labels.my-label }}", "bad character '-'; read such a key with `index`"),
        ("{{ " + "(" * 500, "parentheses are nested more than 100 deep"),
    ],
)
async def test_a_malformed_go_template_is_refused_with_its_place(text, reason):
    with pytest.raises(TemplateError, match=re.escape(f'spec.sources[0]["a/b"]: {reason}')):
        await expand(None, {"spec": {"sources": [{"a/b": text}]}}, [{}], GO)


async def test_an_unclosed_flat_tag_is_refused():
    with pytest.raises(TemplateError, match=re.escape("the template: a {{ has no }}")):
        await expand(None, "{{a}} {{b", [{}], FLAT)


async def test_an_unknown_option_is_refused():
    with pytest.raises(TemplateError, match="goTemplateOptions has 'missingkey=eror'"):
        await expand(None, "x", [{}], Syntax(True, ("missingkey=eror",)))


async def test_too_much_is_refused_before_it_is_built():
    with pytest.raises(TemplateError, match="more than the limit of 64 MiB"):
        await expand(None, "{{a}}" * 10_000, [{"a": "x" * 10**6}], FLAT)
    with pytest.raises(TemplateError, match="exceed 5,000,000"):
        await expand(None, "{{a}}" * 10_000, [{"a": ""}] * 1000, FLAT)
