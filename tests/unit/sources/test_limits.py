"""Input past a limit is refused by name, before it takes memory, and none of it is kept."""

import json
import math
import threading
import tracemalloc
import weakref
from contextlib import contextmanager
from functools import partial

import anyio
import pytest

from reconciler.controllers.jobs import Job
from reconciler.model import globs
from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.sources import yamlread
from reconciler.sources.options import MIB
from reconciler.sources.renderer import MAX_RENDERS, MAX_RENDERS_PER_REPOSITORY, RESERVED_RENDERS
from reconciler.sources.slots import Ceiling
from reconciler.sources.tools import manifests
from reconciler.sources.tools.context import expand
from reconciler.sources.tools.jsonnet import Jsonnet
from reconciler.sources.tools.manifests import objects_from_output, parse_in_thread
from reconciler.sources.tools.paths import checked_glob
from reconciler.sources.yamlread import Reader, YamlError, YamlLimitError, decode, read_documents
from reconciler.web import push

OBJECT = {"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}}


@contextmanager
def taking_less_than(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def test_nested_aliases_are_refused_without_being_expanded():
    text = "a0: &a0 [{}]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    with taking_less_than(MIB), pytest.raises(YamlLimitError, match="aliases"):
        read_documents(text.encode(), "file")


@pytest.mark.parametrize("form", ['{"a": [%s0]}', "a: [%s0]"])
def test_a_dense_document_is_refused_before_it_is_built(monkeypatch, form):
    monkeypatch.setattr(yamlread, "MAX_DOCUMENT_VALUES", 1000)
    assert read_documents((form % ("[]," * 996)).encode(), "file")
    assert read_documents((form % f'"{"[]," * 5000}",').encode(), "file")
    for count in (997, 100_000):
        with taking_less_than(2 * MIB), pytest.raises(YamlLimitError, match="keys and values"):
            read_documents((form % ("[]," * count)).encode(), "file")


@pytest.mark.parametrize("document", ['{"a": [1]}\n', "---\na: [1]\n"])
def test_the_documents_of_a_source_share_a_limit(document):
    text = decode(document.encode() * 5)
    assert len(list(Reader(max_values=20).yaml(text, "file"))) == 5
    with pytest.raises(YamlLimitError, match="limit of 19 keys and values"):
        list(Reader(max_values=19).yaml(text, "file"))


@pytest.mark.parametrize("separator", ["\n", "\n---\n"])
async def test_only_one_document_is_parsed_at_a_time(separator):
    output = separator.join([json.dumps(OBJECT | {"spec": [{}] * 100})] * 60).encode()
    await objects_from_output(b"", "tool")  # starts the thread
    with taking_less_than(10 * len(output)):
        assert len(await objects_from_output(output, "tool")) == 60


@pytest.mark.parametrize(("limit", "message"), [("MAX_OBJECTS", "2 objects"), ("MAX_MANIFEST_BYTES", "0 MiB")])
async def test_a_source_has_limits_on_its_objects(monkeypatch, limit, message):
    monkeypatch.setattr(manifests, limit, 2)
    with pytest.raises(RenderError, match=f"more than the limit of {message}"):
        await objects_from_output(json.dumps(OBJECT).encode() * 3, "tool")


async def test_an_error_is_short_however_long_the_name_in_it():
    with pytest.raises(RenderError, match=r"has no metadata\.name") as caught:
        await objects_from_output(b"apiVersion: v1\nkind: " + b"A" * 100_000, "tool")
    assert len(caught.value.message(str)) < 1000


async def test_a_stored_error_keeps_nothing_that_the_work_had_read():
    read = []

    async def work():
        read.append(weakref.ref(document := {"large"}))
        try:
            raise ValueError(len(document))
        except ValueError:
            raise YamlError("file", 3, "refused") from None

    async with anyio.create_task_group() as tasks:
        job = Job(tasks, work, lambda: None)
    assert (type(job.outcome), str(job.outcome), job.outcome.line) == (YamlError, "file:3: refused", 3)
    assert read[0]() is None


async def test_large_sources_are_parsed_in_turn_and_a_small_one_passes_them():
    go, started = threading.Event(), []
    async with anyio.create_task_group() as tasks:
        try:
            tasks.start_soon(parse_in_thread, go.wait, 50 * MIB)
            await anyio.wait_all_tasks_blocked()
            tasks.start_soon(parse_in_thread, partial(started.append, "large"), 50 * MIB)
            await anyio.wait_all_tasks_blocked()
            await parse_in_thread(partial(started.append, "small"), 1000)
        finally:
            go.set()
    assert started == ["small", "large"]


async def test_one_repository_cannot_fill_the_ceiling():
    ceiling, running = Ceiling(3, per_group=2), []

    async def hang(group):
        async with ceiling.take(group):
            running.append(group)
            await anyio.sleep_forever()

    async with anyio.create_task_group() as tasks:
        for group in "aaaabc":
            tasks.start_soon(hang, group)
        await anyio.wait_all_tasks_blocked()
        assert running == list("aab")
        tasks.cancel_scope.cancel()


async def test_a_repository_gets_all_its_renders_through_while_others_hang():
    ceiling, hung, done = Ceiling(MAX_RENDERS, MAX_RENDERS_PER_REPOSITORY, RESERVED_RENDERS), [], []

    async def render(group, outcome):
        async with ceiling.take(group):
            outcome.append(group)
            await anyio.sleep(math.inf if outcome is hung else 0)

    async def start(groups, outcome):
        for group in groups:
            for _ in range(12):
                tasks.start_soon(render, str(group), outcome)
        await anyio.wait_all_tasks_blocked()

    async with anyio.create_task_group() as tasks:
        await start(range(4), hung)
        await start(range(100, 160), done)
        assert len(done) == 60 * 12
        await start(range(4, 60), hung)
        assert len(hung) == MAX_RENDERS
        tasks.cancel_scope.cancel()


def test_unclosed_brackets_are_searched_once():
    """A search from each of them would take many minutes."""
    with pytest.raises(InvalidSpecError, match="never closed") as caught:
        checked_glob("[" * MIB)
    assert len(str(caught.value)) < 1000
    assert expand("${A}$A" + "${" * 100_000 + "$A$$" + "-" * 10 * MIB, {"A": "a"}).rstrip("-") == "aaa$"


async def test_jsonnet_imports_are_not_kept_in_memory():
    class Chain:
        async def read(self, path):
            return b"import '%d'" % (int(path) + 1) + b" " * 50_000 if int(path) <= 40 else None

    with taking_less_than(MIB):
        assert len(await Jsonnet([""], {"ext_codes": {}, "tla_codes": {}}).imports(["0"], Chain())) == 40


def test_a_glob_of_optional_parts_takes_linear_memory():
    with taking_less_than(5 * MIB):
        assert globs.matches("{,a}" * 2000, "aaa")


@pytest.mark.parametrize(
    ("changes", "url"), [(b"{}," * 500_000, b"a"), (b'{"new":{}},' * 10_001, b"a"), (b"", b"@" * 2049)], ids=range(3)
)
def test_an_outsized_push_is_refused(changes, url):
    body = b'{"repository": {"links": {"html": {"href": "%s"}}}, "push": {"changes": [%s{}]}}' % (url, changes)
    with pytest.raises(ValueError, match="the limit of"):
        push.bitbucket_cloud(body)
