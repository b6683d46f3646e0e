"""The interface between the renderer and the tools (directory, Helm, Kustomize, plugins).

A tool is given a `Context`, reads its trees and returns a `Recipe`, whose `Inputs` say what the render depends on. Only
on a cache miss are those inputs written to disk and the recipe run.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from reconciler.model.errors import InvalidSpecError
from reconciler.model.render import Capabilities, RenderRequest, Templating
from reconciler.sources.charts.store import ChartStore
from reconciler.sources.credentials import Credentials
from reconciler.sources.git.github_app import AppTokens
from reconciler.sources.git.remote import remote_environment, remote_for
from reconciler.sources.options import RenderOptions
from reconciler.sources.tools.spec import Source
from reconciler.sources.tools.toolbox import LocalToolbox, Toolbox, ToolRunner
from reconciler.sources.tree import Tree

# Go's os.Expand: ${name}, a one-character shell name, a word, or a brace that never closes.
_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|([*#$@!?0-9-])|(\w+)|\{)", re.ASCII)
_UNBRACED_VARIABLE = re.compile(r"\$(?:([*#$@!?0-9-])|(\w+)|\{)", re.ASCII)
_KUBE_VERSION = re.compile(r"\s*v?(\d+(?:\.\d+)+)")
_OWN_TO_THE_TOOL = ("PATH", "HOME", "LC_ALL", "GIT_DIR", "GIT_ALLOW_PROTOCOL", "GIT_CONFIG_GLOBAL")


@dataclass(frozen=True)
class Inputs:
    """Everything that one source's render depends on. `Job` makes the cache key from this."""

    # Files and folders of the source's own tree. The tool sees no others. None is the whole commit.
    paths: frozenset[str] | None
    # The same for the trees behind `$ref`, by name.
    ref_paths: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Every other input as JSON: options after variable expansion, tool version, capabilities where they matter.
    fingerprint: object = None
    templating: Templating = Templating.TEMPLATES
    # Those of the paths that only have objects, and whose text goes into no other object.
    manifests: frozenset[str] = frozenset()


class Recipe(Protocol):
    """One source, detected and ready to render."""

    @property
    def source_type(self) -> str:
        """Final only after `generate`, where a plugin's discovery command has a say."""

    @property
    def inputs(self) -> Inputs: ...

    async def generate(self, root: Path, refs: Mapping[str, Path], scratch: Path) -> list[bytes]:
        """Renders from `root`, a private export of the inputs that the tool may change. Raises RenderError."""


@dataclass(frozen=True)
class Context:
    request: RenderRequest
    revision: str
    tree: Tree  # for a chart source, the unpacked chart
    ref_trees: Mapping[str, Tree]
    options: RenderOptions
    charts: ChartStore
    toolbox: Toolbox = LocalToolbox()
    credentials: Credentials | None = None  # for Kustomize's remote bases, and plugins that ask for them
    app_tokens: AppTokens | None = None
    fresh: bool = False  # download a chart's dependencies again
    # Filled in by `detect.prepare`:
    source: Source = Source()
    path: str = ""  # of the app within the tree
    warn: Callable[[str], object] = lambda _: None

    def runner(self, root: Path, scratch: Path) -> ToolRunner:
        return ToolRunner(root, scratch, self.options, self.toolbox)

    @cached_property
    def build_env(self) -> dict[str, str]:
        return {
            "ARGOCD_APP_NAME": self.request.instance,
            "ARGOCD_APP_NAMESPACE": self.request.destination_namespace,
            "ARGOCD_APP_PROJECT_NAME": self.request.project,
            "ARGOCD_APP_REVISION": self.revision,
            "ARGOCD_APP_REVISION_SHORT": self.revision[:7],
            "ARGOCD_APP_REVISION_SHORT_8": self.revision[:8],
            "ARGOCD_APP_SOURCE_PATH": self.source.path,
            "ARGOCD_APP_SOURCE_REPO_URL": self.source.repo_url,
            "ARGOCD_APP_SOURCE_TARGET_REVISION": self.source.target_revision,
        }

    def expand(self, text: str) -> str:
        return expand(text, self.build_env)

    def capabilities(self, kube_version: str = "", api_versions: tuple[str, ...] = ()) -> Capabilities:
        """The cluster's, unless the source gives its own."""
        cluster = self.request.capabilities
        version = kube_version or cluster.kube_version
        match = _KUBE_VERSION.match(version)
        if version and not match:
            raise InvalidSpecError(f"kubeVersion {version!r} is not a version such as 1.34.0")
        return Capabilities(match[1] if match else "", api_versions or cluster.api_versions)


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replaces `$NAME` and `${NAME}`. An unknown name becomes empty, and `$$` a dollar sign."""

    def value(match: re.Match[str]) -> str:
        name = "".join(match.groups(""))
        return "$" if name == "$" else variables.get(name, "")

    end = text.rfind("}") + 1  # past it, each `${` would search the rest in vain
    return _VARIABLE.sub(value, text[:end]) + _UNBRACED_VARIABLE.sub(value, text[end:])


async def git_access(context: Context, scratch: Path) -> dict[str, str]:
    """Variables for git. A password is sent only to the server of the source's repository."""
    source = context.source
    if context.credentials is None or source.chart or source.repo_url.startswith("oci://"):
        return {}
    remote = remote_for(source.repo_url, context.credentials, context.request.project)
    token = await context.app_tokens.get(remote) if context.app_tokens else ""
    (keys := scratch / "git-access").mkdir(mode=0o700, exist_ok=True)
    return {
        # The tool has an origin of its own.
        name: "remote.source.url" if value == "remote.origin.url" else value
        for name, value in remote_environment(remote, None, token, keys).items()
        if name not in _OWN_TO_THE_TOOL
    }
