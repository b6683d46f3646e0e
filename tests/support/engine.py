"""Shorthand for driving the renderer."""

import base64
from contextlib import asynccontextmanager

import anyio

from cache.manifests import open_manifest_cache
from reconciler.model.render import RenderRequest
from reconciler.sandbox.git import Gitlink
from reconciler.sources.credentials import SECRET_TYPE_LABEL, Credentials
from reconciler.sources.options import RenderOptions
from reconciler.sources.renderer import Renderer


@asynccontextmanager
async def open_renderer(folder, *, redis_url=None, plugins=None, **settings):
    async with (
        open_manifest_cache(redis_url, b"shared key", deadline=60) as cache,
        Renderer(cache, folder, RenderOptions(plugins=plugins), **settings) as renderer,
    ):
        yield renderer


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def app(url, path="app", *, project="default", permitted=("*",), **fields):
    return app_of({"repoURL": str(url), "path": path, **fields}, project=project, permitted=permitted)


def app_of(*sources, project="default", permitted=("*",)):
    return RenderRequest("web", "web", project, "team", sources, permitted_repos=permitted)


async def resolve(renderer, request):
    """The revision of the first source, as of now."""
    return (await renderer.resolve(request, not_before=anyio.current_time()))[0]


async def latest(renderer, request, *, not_before=None, **how):
    revisions = await renderer.resolve(request, not_before=not_before or anyio.current_time())
    return await renderer.render(request, revisions, **how)


async def latest_of_all(renderer, requests):
    """As after a webhook: every app at once, with the same `not_before`."""
    began, renders = anyio.current_time(), [None] * len(requests)

    async def one(index):
        renders[index] = await latest(renderer, requests[index], not_before=began)

    async with anyio.create_task_group() as tasks:
        for index in range(len(requests)):
            tasks.start_soon(one, index)
    return renders


def names(render):
    return [obj["metadata"]["name"] for obj in render.objects()]


def credentials(*secrets, known_hosts="", ca=""):
    """Each of `secrets` is the data of a repository Secret."""
    objects = [
        {
            "metadata": {"name": f"repo-{index}", "labels": {SECRET_TYPE_LABEL: "repository"}},
            "data": {key: base64.b64encode(value.encode()).decode() for key, value in data.items()},
        }
        for index, data in enumerate(secrets)
    ]
    return Credentials.from_secrets(objects, known_hosts, {"127.0.0.1": ca} if ca else {})


def submodules(by_path, extra=""):
    """The files of a commit that has these submodules, each as a URL and a commit."""
    sections = (f'[submodule "{path}"]\n\tpath = {path}\n\turl = {url}\n{extra}' for path, (url, _) in by_path.items())
    return {".gitmodules": "".join(sections)} | {path: Gitlink(commit) for path, (_, commit) in by_path.items()}


def add_submodule(repo, path, url, commit, extra=""):
    return repo.commit(submodules({path: (url, commit)}, extra))
