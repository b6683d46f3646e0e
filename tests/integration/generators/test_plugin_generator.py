import json
from dataclasses import replace

import pytest
from aiohttp import web

from reconciler.generators.plugin import plugin_parameters
from reconciler.model.errors import LockstepError
from tests.support.providers import FAULTS, Plugin

SPEC = {"configMapRef": {"name": "plugin"}}


@pytest.fixture
async def plugin(kube, namespace):
    async with Plugin().serve() as server:
        for obj in server.objects():
            await kube.create(obj, namespace)
        yield server


async def test_the_request_and_its_parameters(plugin, cluster_access):
    given = {"region": "eu", "sizes": [1, None]}
    plugin.parameters = [
        {"name": "a", "db": {"ports": [80, 1.5, 1000000], "tls": True, "user": None}, "generator": "x"}
    ]
    spec, access = SPEC | {"input": {"parameters": given}}, replace(cluster_access, namespace="team")
    echo = {"generator": {"input": {"parameters": given}}}
    assert await plugin_parameters(spec, access) == [plugin.parameters[0] | echo]
    assert json.loads(plugin.requests[0].body) == {"applicationSetName": "previews", "input": {"parameters": given}}
    flat = {"db.ports.0": "80", "db.ports.1": "1.5", "db.ports.2": "1e+06", "db.tls": "true", "db.user": "<nil>"}
    assert await plugin_parameters(spec, replace(access, go=False)) == [{"name": "a"} | flat | echo]


async def test_only_an_empty_list_means_none(plugin, cluster_access):
    assert await plugin_parameters(SPEC, cluster_access) == []
    plugin.fail(lambda _: web.json_response({"Output": {"Parameters": [{"Name": "a"}]}}))
    assert (await plugin_parameters(SPEC, cluster_access))[0]["Name"] == "a"
    outputs = [{}, {"parameters": None}, {"parameters": {}}, {"parameters": [None]}]
    answers = [lambda _, output=output: web.json_response({"output": output}) for output in outputs]
    for fault in [*answers, *FAULTS]:
        plugin.fail(fault)
        with pytest.raises(LockstepError, match=plugin.url):
            await plugin_parameters(SPEC, cluster_access)


async def test_a_token_may_be_a_key_of_argocd_secret(plugin, cluster_access, kube, namespace):
    main = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "argocd-secret"}}
    await kube.create(main | {"stringData": {"plugin.token": f"{plugin.token}\n"}}, namespace)
    await kube.patch("ConfigMap", "plugin", namespace, {"data": {"token": "$plugin.token"}})
    plugin.parameters = [{}]
    assert len(await plugin_parameters(SPEC, cluster_access)) == 1


async def test_a_malformed_config_map_is_named_and_nothing_is_sent(plugin, cluster_access, kube, namespace):
    for data, message in [
        ({"requestTimeout": "1m"}, "requestTimeout in ConfigMap plugin must be a number"),
        ({"token": "$plugin:other"}, "has no value for 'other'"),
        ({"token": "s3cret"}, r"^the token in ConfigMap plugin must be \$KEY or \$SECRET:KEY$"),
        ({"baseUrl": None}, "has no value for 'baseUrl'"),
    ]:
        await kube.patch("ConfigMap", "plugin", namespace, {"data": data})
        with pytest.raises(LockstepError, match=message):
            await plugin_parameters(SPEC, cluster_access)
    assert plugin.requests == []


async def test_a_plugin_has_the_time_that_its_config_map_gives(plugin, cluster_access, kube, namespace):
    await kube.patch("ConfigMap", "plugin", namespace, {"data": {"requestTimeout": "1"}})
    plugin.fail("hang")
    with pytest.raises(LockstepError, match="did not answer"):
        await plugin_parameters(SPEC, cluster_access)
