import pytest

from reconciler.controllers.application.app_text import AppText, Mentions, paths_in
from reconciler.model.objects import CRD, NAMESPACE, ObjectKey
from reconciler.sources.specs import as_text


def may_want(app, name, namespaces=("shop",), kind="ConfigMap", namespace="shop"):
    return Mentions.of(app).may_want(ObjectKey("", kind, namespace, name), set(namespaces), home="shop")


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
        ("namespace: {{ .Values.target }}\ntarget: shop", True),
        ("namespace: {{ .Values.target }}\ntarget: bank", False),
        ("namespace: {{ $namespace }}\nteams: [bank, shop]", True),
        ("namespace: {{ .Values.namespace.name }}\nname: shop", True),
        ('namespace: "{{ .Release.Namespace }}-jobs"\napp: shop', True),
        ('namespace: "{{ .Release.Namespace }}"\napp: shop', False),
        ("rbac:\n  namespaces:  # of teams\n  # the first\n  - shop", True),
        (">rbac:\n>  namespaces:\n>  - shop", True),
        (as_text([{"helm": {"valuesObject": {"namespaces": ["bank", "shop"]}}}]), True),
        ("namespaces: []\napp: shop", False),
        ("namespace: {{ .Release.Namespace }}\napp: shop", False),
        ('namespace: {{ include "common.namespace" . }}\napp: shop', False),
    ],
)
def test_a_tool_may_make_a_namespace_from_a_value_of_any_name(text, expected):
    assert may_want(AppText(f"name: data\n{text}", is_templated=True), "data", ["preview"]) == expected


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (ObjectKey(*CRD, "", "widgets.example.com"), True),
        (ObjectKey(*CRD, "", "widgets.example.org"), False),
        (ObjectKey(*NAMESPACE, "", "shop"), True),
        (ObjectKey(*NAMESPACE, "", "example"), False),
    ],
)
def test_an_app_may_use_the_namespaces_and_api_groups_that_it_names(key, expected):
    assert Mentions.of(AppText("apiVersion: example.com/v1\nnamespace: shop")).may_use(key) == expected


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
