"""A repository in a temporary folder, with the ways to render it."""

import json
import subprocess
from pathlib import PurePath

import pytest

from reconciler.model.render import RenderRequest
from reconciler.sources.local import Checkouts, render_local
from reconciler.sources.options import RenderOptions
from reconciler.sources.tools.context import Context
from reconciler.sources.tools.detect import prepare
from reconciler.sources.tree import FolderTree
from reconciler.sources.yamlwrite import write_yaml

URL = "https://git.example.com/team/repo.git"
REVISION = "0123456789abcdef0123456789abcdef01234567"


class Repo:
    def __init__(self, root):
        self.root = root
        self.options = RenderOptions()
        root.mkdir()

    @staticmethod
    def config_map(name, **data):
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}} | ({"data": data} if data else {})

    def write(self, files):
        """A dict becomes YAML, and a path a symlink."""
        for name, content in files.items():
            file = self.root / name
            file.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, PurePath):
                file.symlink_to(content)
            else:
                text = write_yaml([content]) if isinstance(content, dict) else content
                file.write_bytes(text.encode() if isinstance(text, str) else text)

    def request(self, *sources, **fields):
        names = {"app_name": "shop", "instance": "team_shop", "project": "retail", "destination_namespace": "prod"}
        return RenderRequest(**names | fields, sources=tuple({"repoURL": URL} | source for source in sources))

    async def render(self, path="app", *, request=None, **source):
        request = request or self.request({"path": path, **source})
        return await render_local(request, Checkouts(self.root, revision=REVISION), self.options)

    async def names(self, path="app", **source):
        return [obj["metadata"]["name"] for obj in await self.render(path, **source)]

    async def recipe(self, path="app", *, revision=REVISION, credentials=None, **source):
        request, tree = self.request({"path": path, **source}), FolderTree(self.root)
        context = Context(request, revision, tree, {"values": tree}, self.options, charts=None, credentials=credentials)
        return await prepare(request.sources[0], context)

    async def depends_on_revision(self, path="app", **source):
        first, second = [await self.recipe(path, revision=revision, **source) for revision in ("a" * 40, "b" * 40)]
        return first.inputs != second.inputs


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture
def kubectl_reads(binaries, tmp_path):
    """The objects that kubectl finds in a file's content, or None if it refuses them. No cluster is involved."""

    def read(content):
        (file := tmp_path / "for-kubectl.yaml").write_bytes(content)
        argv = [binaries.kubectl, "patch", "--local", "-f", file, "--type=merge", "-p", "{}", "-o", "json"]
        done = subprocess.run(argv, capture_output=True, env={"KUBECONFIG": "/dev/null", "HOME": str(tmp_path)})
        if done.returncode != 0:
            return None
        objects, rest = [], done.stdout.decode()
        while rest := rest.lstrip():
            obj, end = json.JSONDecoder().raw_decode(rest)
            objects.append(obj)
            rest = rest[end:]
        return objects

    return read
