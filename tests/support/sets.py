"""ApplicationSets, as a user sees them. `set_world` is a world whose controller reconciles them."""

import pytest

from reconciler.model.application import IN_CLUSTER_SERVER
from tests.support.controller import ARGO, AUTO, App, config_map, open_world
from tests.support.deleting import held_in
from tests.support.waiting import eventually

REFRESH = ARGO + "application-set-refresh"


@pytest.fixture
async def set_world(kube, git_repo, fault_proxy):
    async with open_world(kube, git_repo, fault_proxy, application_sets=True) as opened:
        yield opened


def elements(*names):
    return {"list": {"elements": [{"name": name} for name in names]}}


def folders(*names, value="1"):
    """Files for `world.repo.commit`: a folder for each name, with a ConfigMap of that name."""
    return {f"apps/{name}/all.yaml": value and config_map(name, value) for name in names}


def directories(world):
    return {"git": {"repoURL": world.repo.url, "revision": "main", "directories": [{"path": "apps/*"}]}}


def set_manifest(world, *generators, name="{{name}}", metadata=None, automated=AUTO, options=(), app=None, **spec):
    """`name` is the template for the folder of each app, and for the start of its name."""
    policy = {"syncOptions": list(options)} | ({} if automated is None else {"automated": automated})
    template = {
        "metadata": {"name": f"{name}-{world.home[-8:]}", **(metadata or {})},
        "spec": {
            "project": "default",
            "source": {"repoURL": world.repo.url, "path": f"apps/{name}", "targetRevision": "main"},
            "destination": {"server": IN_CLUSTER_SERVER, "namespace": world.namespace},
            "syncPolicy": policy,
            **(app or {}),
        },
    }
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "ApplicationSet",
        "metadata": {"name": "fleet", "namespace": world.home},
        "spec": {"generators": list(generators), "template": template, **spec},
    }


async def create_set(world, *generators, **options):
    await world.kube.create(set_manifest(world, *generators, **options))
    return AppSet(world)


class AppSet(App):
    """Its apps go by their names without the suffix of the test."""

    def __init__(self, world, name="fleet"):
        super().__init__(world, name)

    async def get(self):
        return await self._kube.get("ApplicationSet", self.name, self._world.home)

    async def patch(self, patch):
        subresource = "status" if "status" in patch else ""
        return await self._kube.patch("ApplicationSet", self.name, self._world.home, patch, subresource=subresource)

    async def delete(self):
        await self._kube.delete("ApplicationSet", self.name, self._world.home)

    async def generate_from(self, *generators):
        await self.patch({"spec": {"generators": list(generators)}})

    async def refresh(self):
        """Returns once a generation that began after the request has been acted on."""
        await self.patch({"metadata": {"annotations": {REFRESH: "true"}}})

        async def answered():
            assert REFRESH not in (await self.get())["metadata"].get("annotations", {})

        await eventually(answered)

    def app(self, name):
        return App(self._world, f"{name}-{self._world.home[-8:]}")

    async def apps(self):
        """Those that are not being deleted."""
        listed = await self._kube.list("Application", self._world.home)
        return {each["metadata"]["name"][:-9]: each for each in listed if "deletionTimestamp" not in each["metadata"]}

    async def has(self, *names):
        """Waits until these are its only apps, and returns them."""

        async def check():
            found = await self.apps()
            assert set(found) == set(names)
            return found or True

        return await eventually(check)

    async def deployed(self, *names):
        await self.has(*names)
        for name in names:
            await self.app(name).synced()
        return list((await self.apps()).values())

    async def error(self, text):
        def failure(status):
            [found] = [each for each in status["conditions"] if each["type"] == "ErrorOccurred"]
            return found["status"] == "True" and text in found["message"] and found

        return failure(await self.until(failure))

    async def held(self, *names):
        """Waits until exactly these apps are held, and returns the codes of the reasons."""

        def entries(status):
            return held_in(status).values()

        status = await self.until(lambda status: {each["key"][3][:-9] for each in entries(status)} == set(names))
        return {reason["code"] for each in entries(status) for reason in each["reasons"]}


def app_writes(world, method=("POST", "DELETE")):
    return world.proxy.writes(method=method, path=f"/namespaces/{world.home}/applications(/|$)")
