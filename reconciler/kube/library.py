"""The parts of kubernetes-asyncio that Lockstep uses, imported without its generated models and API classes.

Three `__init__` files of the library import all of those, at a cost of over 30 MiB. Here each is put off until
someone asks its package for a name that is not there yet. So the library stays whole for any other user in the
process, and a change to its layout costs memory, not function.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any


def _defer_init(name: str) -> None:
    spec = None if name in sys.modules else find_spec(name)
    if spec is None or spec.loader is None:
        return
    package, loader = module_from_spec(spec), spec.loader

    def finish_import(attribute: str) -> Any:
        if attribute.startswith("__") and attribute not in ("__all__", "__version__"):
            raise AttributeError(attribute)  # tools probe every loaded module for such names
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = finish_import
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)


def _import_lightly() -> None:
    client = "kubernetes_asyncio.client"
    for package in ("kubernetes_asyncio", client, f"{client}.models"):
        _defer_init(package)
    import_module(f"{client}.rest")
    # The library's config package takes these two from the client package.
    for module, name in (("configuration", "Configuration"), ("api_client", "ApiClient")):
        setattr(sys.modules[client], name, getattr(import_module(f"{client}.{module}"), name))


_import_lightly()

from kubernetes_asyncio.client.configuration import Configuration  # noqa: E402
from kubernetes_asyncio.config.config_exception import ConfigException  # noqa: E402
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader  # noqa: E402
from kubernetes_asyncio.config.kube_config import ConfigNode, KubeConfigMerger  # noqa: E402

__all__ = ["ConfigException", "ConfigNode", "Configuration", "InClusterConfigLoader", "KubeConfigMerger"]
