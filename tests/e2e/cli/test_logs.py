"""Logs, through the real API server."""

import json

from reconciler.web.rest.rights import Right
from tests.support.kubelet_logs import serving_logs
from tests.support.site import READ, open_site
from tests.support.syncing import gone, hook, set_project
from tests.support.waiting import eventually
from tests.support.workloads import pod, workload

RAW = b"\x1b[31mno such table\x1b[0m\n\n\tat \x1b]0;title\x07 <b>"
PLAIN = "no such table\n\n\tat \\x1b]0;title\\x07 <b>\n"


async def test_logs_are_those_of_the_apps_own_pods_for_those_with_the_right(world, cli, monkeypatch):
    monkeypatch.setattr("reconciler.web.rest.access.REMEMBER", 0.05)
    monkeypatch.setattr("reconciler.web.rest.streams.HEARTBEAT", 0.05)
    await set_project(world)
    await world.kube.create(pod("stranger"), world.namespace)
    objects = [workload("Deployment", "web"), hook("migrate", "PostSync", outcome="fail")]
    app = await world.app({"all.yaml": objects}, automated=None, project="team")
    assert (await app.sync())["phase"] == "Failed"
    async with open_site(world) as site, serving_logs(world.kube, RAW) as kubelet:
        user, reader = await site.user("team", READ, rights=[Right.LOG]), await site.user("reader", READ)
        remote, path = cli.through(site, user), f"applications/{app.name}/logs"
        for run in (cli, remote):
            assert (await run("logs", app, "job/migrate", "--tail", "7")).out == PLAIN
            assert kubelet.asked[-1][1] == {"tailLines": "7", "limitBytes": "1048576"}
            assert "  | no such table" in (await run("why", app)).out
            assert "not in the tree" in (await run("logs", app, "pod/stranger", code=1)).err
        assert (await remote("logs", app)).out.count("/main] no such table") == 2
        assert "only main" in (await remote("logs", app, "-c", "other", code=1)).err
        assert "has restarted" in (await remote("logs", app, "--previous", code=1)).err
        await user.get(f"stream/{path}?tail=-1", expect=400)
        await reader.get(f"stream/{path}", expect=403)
        said = json.dumps(await reader.get(f"applications/{app.name}/why"))
        assert "migrate" in said and "no such table" not in said
        assert "no such table" not in json.dumps([await app.get(), await world.kube.list("Event", world.home)])

        async with user.stream(f"{path}?follow=true"):
            await eventually(lambda: kubelet.following == 2)
        await eventually(lambda: kubelet.following == 0)
        async with user.stream(f"{path}?follow=true") as until:
            await set_project(world, namespaceResourceBlacklist=[{"group": "", "kind": "Pod"}])
            assert "no longer permits" in (await until(lambda message: message["type"] == "problem"))["error"]
        await remote("logs", app, "deployment/web", code=1)
        await set_project(world)
        await eventually(lambda: remote("logs", app, "deployment/web"))
        async with remote.running("logs", app, "deployment/web", "-f", code=1) as following:
            await following.prints("no such table")
            await site.grant(user, READ)
        assert "may not get applications/log" in following.err
        await eventually(lambda: kubelet.following == 0)

        kubelet.text = b"123456789\n" * 200_000
        flood = await cli("logs", app, "deployment/web")
        assert len(flood.out) <= (1 << 20) + 1 and "cut off" in flood.err
        assert "stranger" not in dict(kubelet.asked)

    assert "Cannot read the log" in (await cli("logs", app, code=1)).err
    await world.kube.delete("Job", "migrate", world.namespace)
    await gone(world, "Job", "migrate")
    assert "has no Pod, so no logs" in (await cli("logs", app, "job/migrate", code=1)).err
    assert "has no Pod, so no logs" in (await cli("why", app)).err
