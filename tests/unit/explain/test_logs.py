from reconciler.explain.log_query import LogQuery
from reconciler.explain.logs import LONGEST_LINE, MOST_PODS, Lines, choose
from reconciler.explain.tree import TreeNode
from reconciler.model.application import Application
from reconciler.model.objects import POD, ObjectKey


def test_lines_are_whole_bounded_and_plain():
    lines = Lines()
    assert lines.feed(b"caf\xc3") == ()
    assert lines.feed(b"\xa9\r\n\xff\r\x1b[2J\n" + b"x" * 100_000) == ("café", "\ufffd\\r\\x1b[2J")
    assert lines.feed(b"y\nlast") == ("x" * LONGEST_LINE + "…",)
    assert lines.end() == ("last",)


def test_the_newest_pods_are_chosen_and_previous_takes_those_that_restarted():
    def pod(number):
        status = {"name": "main", "state": {"running": {}}, "lastState": {} if number else {"terminated": {}}}
        metadata = {"namespace": "shop", "name": str(number), "creationTimestamp": f"2026-01-{number + 1:02}"}
        body = {"spec": {"containers": [{"name": "main"}]}, "status": {"containerStatuses": [status]}}
        return TreeNode(ObjectKey(*POD, "shop", str(number)), obj=body | {"metadata": metadata})

    app, pods = Application({"metadata": {"namespace": "argocd", "name": "shop"}}), [pod(each) for each in range(12)]
    start = choose(app, pods, LogQuery())
    assert (len(start.containers), start.containers[0].pod) == (MOST_PODS, "11")
    assert "10 of 12" in start.notes[0]
    assert [each.pod for each in choose(app, pods, LogQuery(previous=True)).containers] == ["0"]
