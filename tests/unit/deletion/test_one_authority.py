"""No code but `kube/delete.py` can send a DELETE for a managed object, and only `authorize` can give it a Permit."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
EXECUTOR = "reconciler/kube/delete.py"
AUTHORITY = "reconciler/deletion/authorize.py"
NO_MANAGED_OBJECT = {
    "reconciler/kube/lease.py": "the Leases of the replicas",
    "reconciler/manager/election.py": "the same Leases",
    "reconciler/sandbox/kubelet/driver.py": "the sandbox's kubelet ends Pods",
    "reconciler/loadtest/namespaces.py": "the load test clears up after itself",
    "reconciler/loadtest/scenarios/faults.py": "it only counts the requests that a proxy has recorded",
}
_WORTH_PARSING = re.compile(r"""DELETE\b|[."'][dD]elete[_("']|[pP]ermit\b""")
_HTTP_CLIENT = re.compile(r"session|http|pool|client|api", re.IGNORECASE)


@cache
def modules():
    paths = (path for package in ("reconciler", "cache", "queues") for path in (ROOT / package).rglob("*.py"))
    texts = {path.relative_to(ROOT).as_posix(): path.read_text() for path in paths}
    return {name: ast.parse(text) for name, text in texts.items() if _WORTH_PARSING.search(text)}


def name_of(node):
    return getattr(node, "id", "") or getattr(node, "attr", "")


def deletes_in(tree):
    """Every use of the method's name but to compare with it or to look it up, and the libraries' shorthands."""
    harmless = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare | ast.MatchValue):
            harmless.update(ast.iter_child_nodes(node))
        elif isinstance(node, ast.Dict):
            harmless.update(node.keys)
    return [node for node in ast.walk(tree) if node not in harmless and _is_delete(node)]


def _is_delete(node):
    match node:
        case ast.Constant("DELETE") | ast.Attribute(attr="METH_DELETE"):
            return True
        case ast.Attribute(holder, "DELETE"):
            return name_of(holder) == "HTTPMethod"
        case ast.Call(ast.Attribute(holder, "delete")):
            return bool(_HTTP_CLIENT.search(name_of(holder)))
        case ast.Call(ast.Attribute(attr=method), [ast.Constant(str(first)), *_]) if method in ("request", "json"):
            return first != "DELETE" and first.upper() == "DELETE"
        case ast.Call(ast.Attribute(attr=method)):
            return method.startswith(("delete_namespace", "delete_collection", "delete_cluster"))
    return False


def makes_a_permit(tree):
    imported = (node for node in ast.walk(tree) if isinstance(node, ast.alias) and node.name == "Permit")
    names = {"Permit", *(node.asname for node in imported)}
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef) and names.intersection(map(name_of, node.bases)):
            return True
        if isinstance(node, ast.Call):
            is_copy = name_of(node.func) == "replace" and node.args and name_of(node.args[0]) == "permit"
            if is_copy or name_of(node.func) in names:
                return True
    return False


def test_only_the_executor_sends_a_delete_for_a_managed_object():
    assert {name for name, tree in modules().items() if deletes_in(tree)} == {EXECUTOR, *NO_MANAGED_OBJECT}


def test_the_executor_has_one_delete_and_that_takes_a_permit():
    tree = modules()[EXECUTOR]
    [sender] = [node for node in tree.body if deletes_in(node)]
    assert len(deletes_in(sender)) == 1
    assert "Permit" in [name_of(each.annotation) for each in sender.args.args]


def test_only_authorize_makes_a_permit():
    assert {name for name, tree in modules().items() if makes_a_permit(tree)} == {AUTHORITY}
    assert [node.name for node in modules()[AUTHORITY].body if makes_a_permit(node)] == ["authorize"]


@pytest.mark.parametrize(
    "code",
    [
        'client.request("DELETE", path)',
        'client.json("delete", path)',
        'method = "DELETE" if gone else "PUT"',
        "client.request(HTTPMethod.DELETE, path)",
        "self._session.delete(url)",
        "core.delete_namespaced_pod(name, namespace)",
    ],
)
def test_the_search_finds_a_delete(code):
    assert deletes_in(ast.parse(code))


@pytest.mark.parametrize(
    "code",
    [
        "deletion.Permit(request, '')",
        "from x import Permit as P\nP(r, '')",
        "class Mine(Permit): ...",
        "replace(permit)",
    ],
)
def test_the_search_finds_a_permit(code):
    assert makes_a_permit(ast.parse(code))
