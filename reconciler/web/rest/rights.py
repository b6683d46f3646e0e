"""The rights that allow no edit of an Application. Each is a subresource that only RBAC knows."""

from enum import Enum

from reconciler.model.application import Application, Sources


class Right(Enum):
    """A verb, and a subresource of `applications` or `applicationsets`."""

    SYNC = "create", "sync"
    APPROVE = "create", "approve"
    LOG = "get", "log"


def restores_other_sources(app: Application, history_id: int) -> bool:
    """Whether a rollback would bring back a repository, path or parameter that the spec no longer has."""

    def unpinned(sources: Sources) -> Sources:
        return Sources(tuple(source | {"targetRevision": ""} for source in sources.items))

    entries = (each for each in app.status.get("history") or () if each.get("id", 0) == history_id)
    return any(not unpinned(Sources.within(each)).same_as(unpinned(app.sources)) for each in entries)
