import pytest

from reconciler.controllers.application.broken_apps import may_build_any, names_any
from reconciler.model.objects import ObjectKey
from reconciler.sources.specs import as_text


@pytest.mark.parametrize(
    ("text", "namespaces", "expected"),
    [
        ("metadata:\n  name: data", {"shop"}, True),
        ('{"metadata": {"name": "data", "namespace": "shop"}}', set(), True),
        ("fullnameOverride: 'data'", {"shop"}, True),
        ("name: data\napp: shop", {"preview"}, False),
        ("name: other\ndata:\n  key: data", {"shop"}, False),
        ("kind: ConfigMap\nname: {{ .Release.Name }}ta", {"shop"}, True),
        ("kind: Secret\nname: {{ .Release.Name }}ta", {"shop"}, False),
        ("kind: ConfigMap\nname: {{ .Release.Name }}-2", {"shop"}, False),
        ("kind: ConfigMap\nname: {{ .Release.Name }}", {"shop"}, False),
        ("name: data-2", {"shop"}, False),
    ],
)
def test_a_text_names_an_object_by_a_field_and_in_its_namespace(text, namespaces, expected):
    assert names_any(text, [ObjectKey("", "ConfigMap", "shop", "data")], namespaces) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kind: ConfigMap\nname: {{ .Values.team }}-{{ .Values.part }}\nteam: web\npart: cache", True),
        ("kind: ConfigMap\nnamePrefix: web-\nname: cache", True),
        ("kind: Secret\nnamePrefix: web-\nname: cache", False),
        ("kind: ConfigMap\nname: {{ .Values.team }}\nteam: web", False),
        ("releaseName: web", True),
        ("releaseName: we", False),
        (as_text([{"helm": {"values": 'size: 1\nfullnameOverride: "web"'}}]), True),
        (as_text([{"helm": {"parameters": [{"name": "redis.fullnameOverride", "value": "web"}]}}]), True),
    ],
)
def test_a_tool_may_build_a_name_from_words_that_it_has_or_after_its_release(text, expected):
    assert may_build_any(text, [ObjectKey("", "ConfigMap", "shop", "web-cache")], {"shop"}) == expected


@pytest.mark.parametrize(("namespace", "expected"), [("shop", True), ("preview", False)])
def test_a_tool_may_build_the_name_of_any_volume_in_its_namespace(namespace, expected):
    assert may_build_any("", [ObjectKey("", "PersistentVolumeClaim", "shop", "data")], {namespace}) == expected
