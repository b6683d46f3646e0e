import pytest

from reconciler.controllers.application.broken_apps import names_any
from reconciler.model.objects import ObjectKey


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
