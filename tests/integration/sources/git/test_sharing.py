"""Work that apps share, and work that must not hold them up."""

import os
from contextlib import suppress
from functools import partial
from itertools import pairwise

import anyio
import pytest

from queues.tasks import background_tasks
from reconciler.model.errors import RenderError, RepositoryUnavailableError
from reconciler.sources.git import repository
from reconciler.sources.options import Limits
from reconciler.sources.singleflight import SingleFlight
from reconciler.sources.slots import Slots
from tests.support.engine import app, config_map, credentials, latest, latest_of_all, names, open_renderer, resolve


class Gated:
    """An app whose plugin does not finish until `release`."""

    def __init__(self, folder, repo, plugin):
        self._runs, self._gate = folder / "runs", folder / "gate"
        self._runs.touch()
        script = f"echo $$ >> {self._runs}; until [ -e {self._gate} ]; do sleep 0.02; done; cat map.yaml"
        self.request = app(repo.url, plugin=plugin(script))

    def pids(self):
        return [int(line) for line in self._runs.read_text().split()]

    def release(self):
        self._gate.touch()


@pytest.fixture
def gated(tmp_path, repo, plugin):
    return Gated(tmp_path, repo, plugin)


async def test_identical_renders_run_once_even_if_they_are_not_stored(renderer, gated, eventually):
    commit, renders = await resolve(renderer, gated.request), []

    async def render():
        renders.append(await renderer.render(gated.request, [commit], store=False))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(render)
        await eventually(gated.pids)
        for _ in range(5):
            tasks.start_soon(render)
        await anyio.wait_all_tasks_blocked()
        gated.release()
    assert [names(each) for each in renders] == [["first"]] * 6
    assert len(gated.pids()) == 1


async def test_a_fresh_render_shares_none_in_flight(renderer, gated, eventually):
    async with anyio.create_task_group() as tasks:
        for fresh in (False, True, True):
            tasks.start_soon(partial(latest, renderer, gated.request, fresh=fresh))
        await eventually(lambda: len(gated.pids()) >= 3)
        gated.release()
    assert len(gated.pids()) == 3


async def test_a_render_that_nobody_waits_for_is_stopped(renderer, gated, eventually, tmp_path):
    async with background_tasks() as tasks:
        tasks.start_soon(latest, renderer, gated.request)
        [pid] = await eventually(gated.pids)
    await eventually(lambda: not any((tmp_path / "work/0/scratch").iterdir()))
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_cancelling_the_first_caller_does_not_break_the_others():
    done, results = anyio.Event(), []

    async def work():
        await done.wait()
        return "result"

    async with anyio.create_task_group() as tasks:
        singleflight, scopes = SingleFlight(tasks), [anyio.CancelScope() for _ in range(3)]

        async def call(scope):
            with scope:
                results.append(await singleflight.share("key", work))

        for scope in scopes:
            tasks.start_soon(call, scope)
        await anyio.wait_all_tasks_blocked()
        scopes[0].cancel()
        await anyio.wait_all_tasks_blocked()
        done.set()
    assert results == ["result", "result"]


async def test_slots_bound_the_work_and_groups_take_turns():
    slots, order, go = Slots(1, grace_period=3600), [], anyio.Semaphore(0)

    async def work(group):
        async with slots.take(group):
            order.append(group)
            await go.acquire()

    async with anyio.create_task_group() as tasks:
        for group in "aaab":
            tasks.start_soon(work, group)
        for count in range(1, 5):
            await anyio.wait_all_tasks_blocked()
            assert len(order) == count
            go.release()
    assert order == list("abaa")


async def test_hung_renderers_delay_only_their_own_apps(tmp_path, gated, repo, eventually):
    limits = Limits(renders=1, slot_grace_period=0.05)
    async with (
        open_renderer(tmp_path / "work", plugins=tmp_path / "plugins", limits=limits) as renderer,
        background_tasks() as tasks,
    ):
        for _ in range(2):
            tasks.start_soon(partial(latest, renderer, gated.request, fresh=True))
        await eventually(lambda: len(gated.pids()) == 2)
        assert names(await latest(renderer, app(repo.url))) == ["first"]


async def test_a_hung_repository_delays_only_its_own_apps(tmp_path, https, repo, eventually):
    https.open, limits = anyio.Event(), Limits(git_commands=1, slot_grace_period=0.05, list_timeout=3600)
    async with open_renderer(tmp_path / "work", limits=limits) as renderer, background_tasks() as tasks:
        renderer.configure(credentials=credentials(ca=https.ca))
        tasks.start_soon(latest, renderer, app(https.url_of(repo)))
        await eventually(lambda: https.seen)
        assert names(await latest(renderer, app(repo.url))) == ["first"]


async def test_a_hung_repository_fails_at_its_deadline_once_for_all(tmp_path, https, repo):
    https.open, began = anyio.Event(), anyio.current_time()
    async with open_renderer(tmp_path / "work", limits=Limits(list_timeout=0.3, fetch_timeout=0.3)) as renderer:
        renderer.configure(credentials=credentials(ca=https.ca))
        for revision in ("main", "other", "a" * 40, "b" * 40):
            with pytest.raises(RepositoryUnavailableError, match=r"no answer in 0\.3 s"):
                await latest(renderer, app(https.url_of(repo), targetRevision=revision), not_before=began)
        assert (renderer.stats.ls_remotes, renderer.stats.fetches) == (1, 1)


async def test_a_listing_that_began_too_early_is_not_reused(renderer, https, repo, eventually):
    renderer.configure(credentials=credentials(ca=https.ca))
    https.open, request = anyio.Event(), app(https.url_of(repo))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(resolve, renderer, request)
        await eventually(lambda: https.seen)
        for _ in range(5):
            tasks.start_soon(resolve, renderer, request)
        await anyio.wait_all_tasks_blocked()
        https.open.set()
    assert renderer.stats.ls_remotes == 2


async def test_where_a_push_is_likely_the_fetch_does_not_wait_for_the_listing(renderer, https, repo, eventually):
    renderer.configure(credentials=credentials(ca=https.ca))
    request = app(https.url_of(repo))
    await latest(renderer, request)
    revision = repo.commit({"app/map.yaml": config_map("second")})
    https.open, seen = anyio.Event(), len(https.seen)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(partial(renderer.resolve, request, not_before=anyio.current_time(), prefetch=True))
        await eventually(lambda: len(https.seen) == seen + 2)
        https.open.set()
    assert names(await renderer.render(request, [revision])) == ["second"]
    assert (renderer.stats.ls_remotes, renderer.stats.fetches) == (2, 2)


async def test_a_fetch_beside_a_listing_that_hangs_does_not_outlast_it(tmp_path, https, repo, eventually):
    async with open_renderer(tmp_path / "work", limits=Limits(list_timeout=3, fetch_timeout=3600)) as renderer:
        renderer.configure(credentials=credentials(ca=https.ca))
        request = app(https.url_of(repo))
        await latest(renderer, request)
        answering, https.open = https.open, anyio.Event()
        with pytest.raises(RepositoryUnavailableError):
            await renderer.resolve(request, not_before=anyio.current_time(), prefetch=True)
        https.open = answering  # what hangs already hangs on
        repo.commit({"app/map.yaml": config_map("second")})

        async def rendered():
            with suppress(RepositoryUnavailableError):  # a busy machine may miss the short deadline
                return names(await latest(renderer, request))

        assert await eventually(rendered) == ["second"]


async def test_a_fetch_that_was_in_vain_is_not_repeated_for_each_app(renderer, repo, monkeypatch):
    monkeypatch.setattr(repository, "_PREFETCH_COOLDOWN", 3600)
    await latest(renderer, app(repo.url))
    for _ in range(5):
        await renderer.resolve(app(repo.url), not_before=anyio.current_time(), prefetch=True)
    repo.commit({"app/map.yaml": config_map("second")})
    assert names(await latest(renderer, app(repo.url))) == ["second"]
    assert renderer.stats.fetches <= 3


async def test_apps_on_different_branches_share_one_fetch_which_the_observer_sees(tmp_path, repo):
    for branch in "abc":
        repo.commit({"app/map.yaml": config_map(branch)}, branch=branch)
    seen = []
    async with open_renderer(tmp_path, observer=lambda *request: seen.append(request)) as renderer:
        renders = await latest_of_all(renderer, [app(repo.url, targetRevision=branch) for branch in "abc"])
    assert [names(render)[0] for render in renders] == list("abc")
    assert [request[:2] for request in seen] == [(repo.url, "ls-remote"), (repo.url, "fetch")]


async def test_a_commit_that_was_missing_is_found_once_it_is_pushed(renderer, repo, new_repo):
    fork = new_repo({"app/map.yaml": config_map("late")})
    request = app(repo.url, targetRevision=fork.git("rev-parse", "main"))
    with suppress(RenderError):
        await latest(renderer, request)
    repo.git("fetch", str(fork.path), "main:late")
    assert names(await latest(renderer, request)) == ["late"]


async def test_a_crowd_that_shares_a_flight_goes_on_over_several_turns_of_the_loop():
    landing, results, seen = anyio.Event(), [], []

    async def work():
        await landing.wait()
        return "commit"

    async def caller():
        results.append(await singleflight.share("fetch", work))

    async with anyio.create_task_group() as tasks:
        singleflight = SingleFlight(tasks)
        for _ in range(1000):
            tasks.start_soon(caller)
        await anyio.wait_all_tasks_blocked()
        landing.set()
        while len(results) < 1000:
            seen.append(len(results))
            await anyio.lowlevel.checkpoint()
    assert results == ["commit"] * 1000
    assert max(after - before for before, after in pairwise([*seen, 1000])) <= 64
