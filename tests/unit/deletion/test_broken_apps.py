import pytest

from reconciler.controllers.application.broken_apps import AppText, paths_in, possibly_wanted
from reconciler.model.objects import ObjectKey
from reconciler.sources.specs import as_text


def may_want(app, name, namespaces=("shop",), kind="ConfigMap", namespace="shop"):
    return possibly_wanted(app, set(namespaces), home="shop")(ObjectKey("", kind, namespace, name))


@pytest.mark.parametrize(
    ("text", "namespaces", "expected"),
    [
        ("metadata:\n  name: data", {"shop"}, True),
        ('{"metadata": {"name": "data", "namespace": "shop"}}', set(), True),
        ("name: data\napp: shop", {"preview"}, False),
        ("kind: ConfigMap\nname: other\ndata:\n  key: data", {"shop"}, False),
        ("name: data-2", {"shop"}, False),
    ],
)
def test_plain_manifests_name_an_object_by_a_field_and_in_its_namespace(text, namespaces, expected):
    assert may_want(AppText(text), "data", namespaces) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kind: ConfigMap\nname: {{ .Values.team }}-{{ .Values.part }}\nteam: web\npart: cache", True),
        ("kind: ConfigMap\nname: {{ .Values.team }}\nteam: web", False),
        ("kind: ConfigMap\nname: {{ .Release.Name }}che", True),
        ("kind: Secret\nname: {{ .Release.Name }}che", False),
        ("kind: ConfigMap\nname: {{ .Release.Name }}-2", False),
        ("namePrefix: web-\nconfigMapGenerator:\n- name: cache", True),
        ("namePrefix: web-\nsecretGenerator:\n- name: cache", False),
        ("releaseName: web", True),
        ("releaseName: we", False),
        ('nameOverride: ""\nfullnameOverride: "web"', True),
        (as_text([{"helm": {"values": 'size: 1\nfullnameOverride: "web"'}}]), True),
        (as_text([{"helm": {"parameters": [{"name": "redis.fullnameOverride", "value": "web"}]}}]), True),
    ],
)
@pytest.mark.parametrize("name", ["web-cache", "web-cache-9d6k8bt5mf"])
def test_a_tool_may_make_a_name_from_words_that_it_has_or_after_its_release(text, name, expected):
    assert may_want(AppText(text, is_templated=True), name) == expected


@pytest.mark.parametrize(("namespace", "expected"), [("shop", True), ("preview", False)])
def test_any_name_counts_for_a_volume_or_with_files_from_elsewhere(namespace, expected):
    templated, partial = AppText("", is_templated=True), AppText("", is_templated=True, is_partial=True)
    assert may_want(templated, "data", [namespace], kind="PersistentVolumeClaim") == expected
    assert may_want(partial, "data", [namespace]) == expected
    assert may_want(partial, "reader", [namespace], kind="ClusterRole", namespace="") == expected


def test_a_helm_parameter_may_name_the_namespace():
    parameters = as_text([{"helm": {"parameters": [{"name": "namespace", "value": "shop"}]}}])
    assert may_want(AppText(f"name: data\n{parameters}", is_templated=True), "data", ["preview"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("- ../base", {"apps/shop/base"}),
        ("- ../../base/", {"apps/base", "apps/shop/base"}),
        ("- ../../../../base", {"base", "apps/base", "apps/shop/base"}),
        ("../.. ../../.. ../prod", set()),
        (">- ../base  # like ../test\n># see ../dev\n>[Staging](../staging)", {"apps/shop/base"}),
    ],
)
def test_a_relative_path_may_start_at_any_depth_and_leads_to_no_parent(text, expected):
    assert paths_in(text, "apps/shop/prod") == expected
