"""A sample repository, and the Applications that deploy it. Its apps also run on a cluster with real containers."""

from pathlib import Path

from reconciler.model.objects import Obj
from reconciler.sandbox.manifests import application

_ROOT = Path(__file__).with_name("repository")
# Each app goes to the namespace of its own name.
_FOLDERS = {"shop": "shop", "blog": "blog/production", "status-page": "status-page"}


def files() -> dict[str, bytes]:
    """The repository's content, by path."""
    return {
        path.relative_to(_ROOT).as_posix(): path.read_bytes() for path in sorted(_ROOT.rglob("*")) if path.is_file()
    }


def applications(repo_url: str) -> list[Obj]:
    """They follow the branch main, and name no namespace for themselves."""
    apps = [application(name, repo_url, folder, name, "CreateNamespace=true") for name, folder in _FOLDERS.items()]
    for app in apps:
        app["metadata"]["finalizers"] = ["resources-finalizer.argocd.argoproj.io/foreground"]
    return apps
