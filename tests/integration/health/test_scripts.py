from typing import NamedTuple

import anyio
import pytest
import yaml

from reconciler.cluster.health import HealthChecker
from reconciler.model.errors import LockstepError
from reconciler.model.objects import GroupKind

KEY = "resource.customizations"
WIDGET = GroupKind("example.com", "Widget")


def widget(kind="Widget", **fields):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "x", "generation": 2}, **fields}


def saying(expression):
    return f"return {{status = 'Healthy', message = tostring({expression})}}"


class Answer(NamedTuple):
    health: object
    error: str


@pytest.fixture(scope="module")
async def judge():
    async with HealthChecker(None) as running:
        yield running


@pytest.fixture
def run(judge):
    async def run(source, obj=None, *, open_libs=True):
        settings = {"health": source, "useOpenLibs": str(open_libs)}
        judge.configure({f"{KEY}.{what}.example.com_Widget": value for what, value in settings.items()})
        found = await judge.assess(obj or widget())
        return Answer(found.health, found.error)

    return run


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("return {status = 'Degraded', message = obj.metadata.name}", ("Degraded", "x")),
        ("return {Status = 'Suspended', Message = 7}", ("Suspended", "7")),
        ("return 1, {status = 'Missing'}", ("Missing", "")),
        ("return {status = 'Fine'}", ("Unknown", "The health script returned the status 'Fine', which does not exist")),
        ("return nil", None),
        ("return {}", None),
        ("print('noise')", None),
    ],
)
async def test_a_script_decides_the_health(run, source, expected):
    assert await run(source, widget(status={"conditions": [{"type": "Ready", "status": "False"}]})) == (expected, "")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\nreturn obj.status.phase", "health.lua:2: attempt to index"),
        ("if then", "health.lua:1:"),
        ("return 'Healthy'", "must return a table, not a string"),
        ("error({})", "raised an error"),
        ("local function f() return 1 + f() end f()", "stack overflow"),
        ("local s = 'x' for i = 1, 27 do s = s .. s end", "not enough memory"),
        ("while true do pcall(function() while true do end end) end", "ran for more than 1 s"),
        ("return ('a'):rep(5000):find(('a-'):rep(9) .. 'b')", "ran for more than 1 s"),
    ],
)
async def test_a_failing_script_gives_unknown_with_the_cause_and_the_next_one_runs(run, source, cause):
    health, error = await run(source)
    assert health == ("Unknown", error)
    assert "Widget.example.com" in error and cause in error
    assert (await run(saying("1"))).health == ("Healthy", "1")


@pytest.mark.parametrize("prelude", ["", "goto start ::start:: "])
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("#obj.spec.list .. obj.spec.list[2]", "2b"),
        ("obj.spec.count .. obj.spec.text", "3grün 🌱"),
        ("obj.spec.large", "1700000000000001"),
        ("obj.spec.off", "false"),
        ("table.getn({unpack({1, 2})})", "2"),
        ("string.format('%s %v %d%%', true, nil, 4 / 2)", "true nil 2%"),
        ("require('os').time({year = 1970, month = 1, day = 2, hour = 0})", "86400"),
        ("(function(s) for k in pairs({c = 1, a = 1, b = 1}) do s = s .. k end return s end)('')", "abc"),
        ("io or dofile or loadfile or python or os.execute or os.remove or os.getenv or package.loadlib", "nil"),
        ("debug.getregistry or string.dump or package.loaded.io or package.loaded.python", "nil"),
        ("pcall(require, 'io')", "false"),
        ("select(2, loadstring('\\27Lua'))", "only source text can be loaded"),
    ],
)
async def test_what_a_script_sees_is_the_same_with_and_without_goto(run, prelude, expression, expected):
    spec = {"list": ["a", None, "b"], "count": 3, "text": "grün 🌱", "large": 1700000000000001, "off": False}
    assert await run(prelude + saying(expression), widget(spec=spec)) == (("Healthy", expected), "")


async def test_the_string_and_math_libraries_need_open_libs(run):
    closed = await run(saying("string or math or table.concat({require('os').date('!%Y', 0)})"), open_libs=False)
    assert closed.health.message == "1970"
    assert (await run(saying("('x'):upper()"), open_libs=False)).error


async def test_nothing_is_left_over_from_an_earlier_run(run):
    source = "runs = (runs or 0) + 1; table.runs = (table.runs or 0) + 1; " + saying("runs + table.runs")
    assert [(await run(source)).health.message for _ in range(2)] == ["2", "2"]


async def test_a_verdict_on_an_earlier_spec_does_not_count_unless_the_script_checks_that_itself(run):
    stale = widget(status={"observedGeneration": 1})
    assert (await run(saying("1"), stale)).health.status == "Progressing"
    assert (await run("return {status = 'Degraded'}", stale)).health.status == "Progressing"
    assert (await run(saying("obj.status.observedGeneration"), stale)).health.status == "Healthy"


async def test_deletion_comes_before_the_script(run):
    obj = widget(metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    assert (await run(saying("1"), obj)).health == ("Progressing", "Pending deletion")


async def test_a_runaway_script_lets_other_kinds_pass_and_is_then_given_a_rest(judge):
    sources = {"Widget": "while true do end", "Gadget": saying("1")}
    judge.configure({f"{KEY}.health.example.com_{kind}": source for kind, source in sources.items()})
    finished = []

    async def assess(kind):
        finished.append((await judge.assess(widget(kind))).health.message)

    async with anyio.create_task_group() as tasks:
        for kind in ["Widget"] * 50 + ["Gadget"]:
            tasks.start_soon(assess, kind)
    assert "1" in finished[:3]
    assert all("several times in a row" in message for message in finished[4:])


async def test_a_cancelled_run_does_not_leave_its_answer_to_the_next(run):
    await run(saying("0"))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run, "repeat until false")
        await anyio.wait_all_tasks_blocked()
        tasks.cancel_scope.cancel()
    assert (await run(saying("2"))).health == ("Healthy", "2")


async def test_scripts_are_looked_up_from_exact_settings_down_to_folder_patterns(tmp_path):
    def in_map(*names):
        return {KEY: yaml.safe_dump({name: {"health.lua": saying(repr(name))} for name in names})}

    async def chosen(settings):
        async with HealthChecker(tmp_path) as judge:
            judge.configure(settings)
            return (await judge.assess(widget())).health.message

    for folder in ("_.com/_", "example.com/Widget"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "health.lua").write_text(saying(f"string.lower('{folder}')"))
        assert await chosen({}) == folder.lower()
    assert await chosen(in_map("*/*", "*.com/Wid*", "*.org/Widget")) == "*.com/Wid*"
    everything = in_map("*/*", "example.com/Widget")
    assert await chosen(everything) == "example.com/Widget"
    assert await chosen(everything | {f"{KEY}.health.example.com_Widget": saying("'key'")}) == "key"


def test_only_a_change_that_concerns_health_is_reported_as_one():
    judge, settings = HealthChecker(None), {f"{KEY}.health.Service": "return {}"}
    assert judge.configure(settings)
    assert judge.has_script(GroupKind("", "Service")) and not judge.has_script(WIDGET)
    assert not judge.configure(settings | {"timeout.reconciliation": "1m"})
    assert judge.configure({})
    assert not judge.has_script(GroupKind("", "Service"))


def test_malformed_settings_are_named_and_the_last_good_scripts_stay():
    judge = HealthChecker(None)
    judge.configure({KEY: "example.com/Widget: {health.lua: 'return nil'}"})
    judge.configure({KEY: "a: [", f"{KEY}.health.a_b_c": "", f"{KEY}.useOpenLibs.Pod": "maybe"})
    assert judge.has_script(WIDGET)
    assert [problem.split()[1] for problem in judge.problems] == [KEY, f"{KEY}.health.a_b_c", f"{KEY}.useOpenLibs.Pod"]


async def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(LockstepError, match="typo, does not exist"):
        await HealthChecker(tmp_path / "typo").__aenter__()
