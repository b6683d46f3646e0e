"""A request applies to what its user was shown."""

import pytest

from reconciler.explain import actions
from reconciler.explain.summary import operation_id, spec_digest
from reconciler.model.application import Application
from reconciler.sync import record

SOURCES = [{"repoURL": "https://example.com/a"}, {"repoURL": "https://example.com/b"}]
APP = Application(
    {
        "metadata": {"namespace": "argocd", "name": "shop", "uid": "1"},
        "spec": {"sources": SOURCES, "syncPolicy": {"retry": {"limit": 2, "refresh": True}}},
        "status": {
            "sync": {"revisions": ["a1", "b1"], "comparedTo": {"sources": SOURCES}},
            "history": [{"id": 0, "sources": SOURCES, "revisions": ["a0", "b0"]}],
        },
    }
)


class Holding:
    def __init__(self, app):
        self.app = app

    async def json(self, method, path, *, body=None, **_):
        return body or self.app.raw


async def sync(app, **choice):
    return await actions.sync(Holding(app), app.key, actions.SyncChoice(**choice), "ann")


async def test_a_sync_keeps_to_the_shown_sources_and_revisions_through_its_retries():
    asked = await sync(APP, spec_digest=spec_digest(APP), shown_revisions=("a1", "b1"), revisions=("", "b2"))
    assert asked.requested_operation["sync"] == {"sources": SOURCES, "revisions": ["a1", "b2"]}
    assert asked.requested_operation["retry"] == {"limit": 2}
    assert (await sync(APP)).requested_operation["sync"] == {}


async def test_what_has_changed_since_it_was_shown_is_refused():
    with pytest.raises(actions.RefusedError, match="not been compared"):
        await sync(APP.replacing(spec={"sources": SOURCES[::-1]}), shown_revisions=("a1", "b1"))
    with pytest.raises(actions.RefusedError, match="has changed"):
        await sync(APP.with_metadata(uid="2"), spec_digest=spec_digest(APP))
    with pytest.raises(actions.RefusedError, match=r"history.*has changed"):
        await actions.rollback(Holding(APP), APP.key, 0, False, "ann", shown_revisions=("a1", "b1"))


async def test_an_operation_keeps_its_id_as_it_starts_and_shares_it_with_no_other():
    asked, by_hand = await sync(APP), APP.replacing(operation={"sync": {}})
    assert operation_id(asked) == operation_id(record.begin(asked, 1)) != operation_id(await sync(APP))
    assert operation_id(record.begin(by_hand, 1)) != operation_id(record.begin(by_hand, 2))
