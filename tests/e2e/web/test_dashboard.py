"""The dashboard in headless Chromium, against a running controller."""

import re
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from reconciler import installed_version
from reconciler.web.rest.rights import Right
from tests.support.controller import ARGO, annotated, config_map
from tests.support.deleting import CASCADING, GENERATED, deleted, held
from tests.support.kubelet_logs import serving_logs
from tests.support.sets import create_set, elements, folders
from tests.support.site import CHANGE, READ, open_site
from tests.support.syncing import gone, hook, namespace, placed, steer_pods
from tests.support.waiting import eventually
from tests.support.workloads import workload

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE = 90_000
MARKUP = '<img src="x" id="injected"><b>bold</b>'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the browser tests need `chromium` on PATH")


@pytest.fixture(scope="module")
async def browser():
    expect.set_options(timeout=PATIENCE)
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        yield launched
        await launched.close()


@pytest.fixture
async def page(browser):
    """Fails the test on a script's error, on a breach of the policy, and on a request to another host."""
    context = await browser.new_context(color_scheme="light", reduced_motion="reduce")
    context.set_default_timeout(PATIENCE)
    faults = []
    context.on("weberror", lambda event: faults.append(event.error.stack))
    context.on(
        "console", lambda message: re.search("Security Policy|Trusted", message.text) and faults.append(message.text)
    )
    context.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield await context.new_page()
    await context.close()
    assert not faults


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name)


async def open_app(page, site, user, app):
    await page.goto(f"{site.url}/#token={user.token}")
    await page.get_by_role("link", name=app.name).click()
    await expect(page.get_by_role("heading", name=app.name, exact=True)).to_be_visible()


async def confirm(page, name):
    await button(page.get_by_role("dialog"), name).click()
    await expect(page.get_by_role("dialog")).to_have_count(0)


@pytest.mark.slow
async def test_a_parents_tree_shows_a_childs_failure_and_links_to_it(world, site, operator, page):
    spec = {
        "project": "default",
        "source": {"repoURL": world.repo.url, "targetRevision": "main", "path": "nowhere"},
        "destination": {"name": "in-cluster", "namespace": world.namespace},
    }
    metadata = {"name": "broken-child", "namespace": world.home}
    child = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": spec}
    app = await world.app({"child.yaml": child})
    await app.synced()
    await open_app(page, site, operator, app)
    row = page.get_by_role("treeitem").filter(has_text="ComparisonError")
    await expect(row).to_contain_text("Unknown")
    address = await row.get_by_role("link").get_attribute("href")
    await expect(page.get_by_role("link", name="Open broken-child")).to_have_attribute("href", address)
    await row.get_by_role("link").click()
    await expect(page.get_by_role("heading", name="broken-child", exact=True)).to_be_visible()


def claim(name, size="1Gi", **annotations):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    obj = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
    return annotated(obj, ignore_healthcheck="true", **annotations)


async def review(page):
    await button(page, "Review the deletions").click()
    return page.get_by_role("dialog")


async def test_signing_in_and_out_and_switching_the_theme(site, operator, page):
    await page.goto(site.url)
    await expect(page.get_by_text("kubectl create token")).to_be_visible()
    await page.get_by_label("Token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("does not accept this token")

    await page.goto(f"{site.url}/#token={operator.token}")
    await expect(page.get_by_text("No applications yet")).to_be_visible()
    assert page.url == f"{site.url}/#/"
    await expect(page.get_by_role("contentinfo")).to_have_text(f"Lockstep {installed_version()}")

    await expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 248)")
    await button(page, "Switch between light and dark").click()
    second_tab = await page.context.new_page()
    await second_tab.goto(f"{site.url}/#/apps/{site.world.home}/absent")
    await expect(second_tab.get_by_role("alert")).to_contain_text("no app absent")
    await expect(second_tab.locator("html")).to_have_css("background-color", "rgb(14, 17, 22)")

    await button(second_tab, "Sign out").click()
    await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


async def test_the_list_is_searched_filtered_and_paged_by_keyboard(world, site, operator, page):
    left_alone = {"annotations": {ARGO + "skip-reconcile": "true"}}
    apps = [await world.app(name=f"n{number}", metadata=left_alone) for number in range(52)]
    for app in apps:
        await app.patch({"status": {"sync": {"status": "Synced"}, "health": {"status": "Healthy"}}})
    await page.goto(f"{site.url}/#token={operator.token}")
    names = page.get_by_role("rowheader").get_by_role("link")
    await expect(names).to_have_text([app.name for app in apps[:50]])
    for go_back in (page.go_back, page.get_by_role("link", name="Applications").click):
        await names.nth(45).click()
        await expect(page.get_by_role("heading", name=apps[45].name, exact=True)).to_be_visible()
        await go_back()
        await expect(names.nth(45)).to_be_in_viewport()
        await expect(names.nth(45)).to_be_focused()
    await button(page, "Next").press("Enter")
    await expect(names).to_have_text([app.name for app in apps[50:]])

    await apps[41].patch({"status": {"health": {"status": "Degraded"}}})
    await apps[42].patch({"status": {"health": {"status": "Progressing"}}})
    await apps[43].patch({"status": {"sync": {"status": "OutOfSync"}}})
    await button(page, "3 Need attention").press("Enter")
    await page.keyboard.type("/n4")
    await button(page, "Health: any").click()
    for health in ("Degraded", "Progressing"):
        await button(page, health).click()
    assert page.url.endswith("#/?view=attention&q=n4&health=Degraded%2CProgressing")
    await page.reload()
    await expect(names).to_have_text([apps[41].name, apps[42].name])

    for key in ("/", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("heading", name=apps[41].name, exact=True)).to_be_visible()
    await page.get_by_role("link", name="Applications").click()
    await expect(page.get_by_role("searchbox")).to_have_value("n4")
    await page.get_by_role("searchbox").fill("nothing")
    await page.get_by_role("link", name="Clear the filters").click()
    await expect(names).to_have_count(50)


async def test_labels_match_exactly_and_an_exact_name_comes_first(site, page):
    await page.goto(site.url)
    script = """async (q) => {
        const { arranged, indexed, matching } = await import("./static/js/list/filters.js");
        const apps = Object.entries({ "admin-api": "payroll", api: "pay" }).map(([name, team]) =>
            indexed({ name, cluster: "", sources: [], labels: { team } }));
        return arranged(matching(apps, { q }), { q }).map(({ name }) => name);
    }"""
    cases = {"team=pay": ["api"], "am=pay": [], "team=": ["admin-api", "api"], "api": ["api", "admin-api"]}
    assert {query: await page.evaluate(script, query) for query in cases} == cases


async def test_a_sync_is_of_the_commit_that_was_read_or_is_refused(world, site, operator, page):
    app = await world.app({"a.yaml": config_map("a", "first")}, automated=None)
    await app.refresh()
    await open_app(page, site, operator, app)
    world.repo.commit({"a.yaml": config_map("a", "second")})  # the diff is ahead of the status
    await page.get_by_role("link", name="Diff").click()
    await expect(page.locator(".comparison")).to_contain_text("value: second")
    await button(page, "Sync").click()
    await confirm(page, "Sync")
    await app.finished()
    assert (await world.get("ConfigMap", "a"))["data"]["value"] == "second"

    await expect(page.get_by_text("No differences")).to_be_visible()
    await button(page, "Sync").click()
    await page.route("**/why?*", lambda _: None)  # the explanation lags behind
    await app.push({"a.yaml": config_map("a", "unread")})
    await expect(page.locator(".why")).to_contain_text("Updating the explanation")
    await button(page.get_by_role("dialog"), "Sync").click()
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("has moved to")

    await page.keyboard.press("Escape")
    await expect(page.locator("ins")).to_contain_text("value: unread")
    await button(page, "Sync").click()
    world.repo.commit({"a.yaml": config_map("a", "not polled yet")})
    await confirm(page, "Sync")
    await app.finished()
    assert (await world.get("ConfigMap", "a"))["data"]["value"] == "unread"
    await page.unroute_all(behavior="ignoreErrors")


@pytest.mark.slow
async def test_only_the_operation_that_was_shown_is_terminated(world, site, operator, page):
    web = workload("Deployment", "web", outcome="image-pull-error")
    app = await world.app({"all.yaml": [web, config_map("a", sync_wave=1)]}, automated=None)
    await app.request_sync()
    await app.waiting_for("Deployment")
    await open_app(page, site, operator, app)
    await expect(region(page, "Why")).to_contain_text("To give up, press Terminate.")
    await button(page, "Terminate").click()
    await app.terminate()
    await app.finished()
    await expect(page.locator(".timeline > li > .status[aria-label=Unfinished]")).to_have_count(1)

    await operator.post(f"applications/{app.name}/sync")
    await button(page.get_by_role("dialog"), "Terminate").click()
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("no longer the one that was shown")
    await app.waiting_for("Deployment")


async def test_a_sync_is_started_followed_and_terminated(world, site, operator, page):
    web = annotated(workload("Deployment", "web", outcome="never-ready"), sync_wave=1)
    app = await world.app(
        {"all.yaml": [config_map("a"), web, hook("check", "PostSync", outcome="run")]}, automated=None
    )
    await open_app(page, site, operator, app)
    await expect(region(page, "Operation")).to_contain_text("No sync yet")

    await button(page, "Sync").click()
    await confirm(page, "Sync")
    current = region(page, "Operation").locator("[aria-current=step]")
    await expect(current).to_contain_text(re.compile("Sync wave 1.*Waiting for Deployment"))
    await expect(region(page, "Why")).to_contain_text("Pod web-")
    await expect(button(page, "Sync")).to_be_disabled()

    deployment, pod = (page.get_by_role("treeitem", name=re.compile(f"^{kind} web")) for kind in ("Deployment", "Pod"))
    await expect(pod).to_have_attribute("aria-level", "3")
    await deployment.press("ArrowLeft")
    await expect(pod).to_have_count(0)
    for key in ("ArrowRight", "ArrowDown", "ArrowDown"):
        await page.keyboard.press(key)
    await steer_pods(world, "web", outcome="run")
    await expect(pod).to_contain_text("Healthy")
    await expect(pod).to_be_focused()  # through the updates

    await expect(current).to_contain_text(re.compile("PostSync.*Job check"))
    await button(page, "Terminate").click()
    await confirm(page, "Terminate")
    await expect(region(page, "Operation").locator("header")).to_contain_text("Failed")
    await page.get_by_role("link", name="Events").click()
    await expect(page.get_by_role("table", name="Events")).to_contain_text("ScalingReplicaSet")


async def test_a_change_is_compared_synced_in_part_and_rolled_back(world, site, operator, page):
    app = await world.app({"all.yaml": [config_map("a", "old"), config_map("b", "old")]}, automated=None)
    await app.sync()
    await open_app(page, site, operator, app)
    await page.get_by_role("link", name="Diff").click()
    await expect(page.get_by_text("No differences")).to_be_visible()

    world.repo.commit({"all.yaml": [config_map("a", MARKUP), config_map("b", "new")]})
    await button(page, "Refresh").click()
    await expect(page.locator("del")).to_have_text(["value: old"] * 2)
    await expect(page.locator("ins")).to_contain_text([MARKUP, "value: new"])
    await expect(region(page, "Why")).to_contain_text("<img src=")
    await expect(page.locator("#injected")).to_have_count(0)

    await button(page, "Sync").click()
    await page.get_by_text("Only some objects").click()
    await page.get_by_role("checkbox", name="ConfigMap b").check()
    for _ in range(3):  # folded, unfolded, folded
        await page.get_by_text("Only 1 object").click()
    await confirm(page, "Sync")
    await expect(page.locator("del")).to_have_count(1)
    await app.finished()
    assert [(await world.get("ConfigMap", name))["data"]["value"] for name in "ab"] == ["old", "new"]

    await page.get_by_role("link", name="History").click()
    await button(page, "Roll back").click()
    await app.patch({"spec": {"revisionHistoryLimit": 9}})
    await button(page.get_by_role("dialog"), "Roll back").click()
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("has changed since it was shown")
    for action, body in (("sync", {}), ("approve", {"shown": ""})):
        refusal = await operator.post(f"applications/{app.name}/{action}", body | {"specDigest": "old"}, expect=409)
        assert "has changed since it was shown" in refusal["error"]
    await page.reload()
    await button(page, "Roll back").click()
    await confirm(page, "Roll back")
    await app.finished()
    assert (await world.get("ConfigMap", "b"))["data"]["value"] == "old"


@pytest.mark.slow
async def test_pause_roll_back_and_resume(world, site, operator, page):
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()
    world.repo.commit({"a.yaml": config_map("a", "bad")}, message="<b>Break</b> it")
    await app.synced((await app.refresh())["sync"]["revision"])
    await open_app(page, site, operator, app)
    await button(page, "Pause").click()
    await page.get_by_label("Reason").fill("<i>outage</i>")
    await confirm(page, "Pause")
    await expect(page.get_by_role("region", name="Why")).to_contain_text("<i>outage</i>")
    await button(page, "Resume").click()
    await confirm(page, "Resume")
    await page.get_by_role("link", name="History").click()
    history = page.get_by_role("table", name="History")
    await expect(history).to_contain_text("<b>Break</b> it")
    await expect(button(page, "Pause")).to_be_visible()
    await button(page, "Roll back").last.click()
    await page.get_by_label("Reason").fill("bad release")
    await confirm(page, "Roll back")
    await expect(history.get_by_role("row").nth(1)).to_contain_text(re.compile("rollback.*Healthy"))
    await button(page, "Resume").click()
    await expect(page.get_by_role("dialog")).to_contain_text(re.compile("bad release.*will undo the rollback"))
    await button(page, "Cancel").click()
    await page.get_by_role("link", name="Applications").last.click()
    await expect(page.get_by_role("table", name="Applications")).to_contain_text("Paused")


async def test_an_approval_covers_only_what_was_shown(world, site, operator, page):
    app = await world.app({"all.yaml": [config_map("a"), claim("b"), claim("c")]})
    await app.synced()
    await app.push({"all.yaml": [config_map("a"), claim("b")]})
    await open_app(page, site, operator, app)
    dialog = await review(page)
    await expect(dialog.get_by_role("listitem")).to_contain_text([f"PersistentVolumeClaim {world.namespace}/c"])
    await dialog.get_by_role("checkbox").check()

    await app.push({"all.yaml": [config_map("a")]})
    await expect(page.locator(".why")).to_contain_text(f"It would delete PersistentVolumeClaim {world.namespace}/b")
    await button(dialog, "Approve and delete").click()
    await expect(dialog.get_by_role("alert")).to_contain_text("has just changed")
    assert await world.names("PersistentVolumeClaim") == {"b", "c"}

    await page.keyboard.press("Escape")
    await review(page)
    await dialog.get_by_label("All 2 objects").check()
    await confirm(page, "Approve and delete")
    for name in "bc":
        await gone(world, "PersistentVolumeClaim", name)


async def test_a_hold_outlives_its_sync_and_is_answered_in_parts(world, site, operator, page):
    inner = f"{world.namespace}-inner"
    staying = [config_map(name) for name in "abcdef"]
    app = await world.app({"all.yaml": [*staying, namespace(inner), claim("kept"), claim("spent")]})
    await app.synced()
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "<img id=injected>"}}
    await world.kube.create(placed(role, inner), inner)
    await app.finished(await app.push({"all.yaml": staying}))

    await page.goto(f"{site.url}/#token={operator.token}")
    await expect(page.get_by_role("row", name=app.name)).to_contain_text(re.compile("Deletions held.*Succeeded"))
    await open_app(page, site, operator, app)
    await expect(page.locator(".app-header")).to_contain_text("3 deletions held")
    await expect(region(page, "Operation")).to_contain_text(re.compile("Succeeded.*Still held for approval: 3"))

    dialog = await review(page)
    rows = dialog.get_by_role("list", name="Held deletions").locator("> li")
    await expect(rows).to_contain_text(["kept data", "spent data", "Takes along 1 object"])
    await expect(rows.last).to_contain_text(f"Role {inner}/<img id=injected>")
    await expect(page.locator("#injected")).to_have_count(0)
    for answer in ("Keep and release from the app", "Approve and delete"):
        await button(dialog, answer).click()
        await expect(dialog.get_by_role("alert")).to_contain_text("Tick the objects")
    await dialog.get_by_label("All 3 objects").check()
    await dialog.get_by_label("/kept").uncheck()
    await dialog.get_by_label(f"Namespace {inner}").uncheck()
    await page.keyboard.press("Enter")  # picks neither answer
    await expect(dialog.get_by_role("status")).to_contain_text("1 of 3 ticked. The data of 1 volume would be lost.")
    await confirm(page, "Approve and delete")
    await gone(world, "PersistentVolumeClaim", "spent")

    await expect(page.locator(".app-header")).to_contain_text("2 deletions held")
    await review(page)
    await dialog.get_by_label("All 2 objects").check()
    await confirm(page, "Keep and release from the app")
    await app.synced()
    await expect(page.locator(".app-header")).not_to_contain_text("held")
    for obj in (await world.get("PersistentVolumeClaim", "kept"), await world.kube.get("Namespace", inner)):
        assert "deletionTimestamp" not in obj["metadata"]
        assert ARGO + "tracking-id" not in obj["metadata"].get("annotations", {})


@pytest.mark.slow
async def test_a_recreate_is_approved_on_a_phone_and_cannot_be_kept(world, site, operator, page):
    forced = {"sync_options": "Replace=true,Force=true"}
    app = await world.app({"all.yaml": [claim("db", **forced), claim("old")]})
    await app.synced()
    uid = (await world.get("PersistentVolumeClaim", "db"))["metadata"]["uid"]
    await app.push({"all.yaml": [claim("db", "2Gi", **forced)]})

    await page.set_viewport_size({"width": 360, "height": 640})
    await page.goto(f"{site.url}/#token={operator.token}")
    await expect(page.get_by_text("Deletions held")).to_be_in_viewport()
    await open_app(page, site, operator, app)
    await expect(page.locator(".app-header")).to_contain_text("2 deletions held")
    dialog = await review(page)
    await dialog.get_by_label("created again").check()
    await button(dialog, "Keep and release from the app").click()
    await expect(dialog.get_by_role("alert")).to_contain_text("db cannot be released")
    await expect(button(dialog, "Approve and delete")).to_be_in_viewport(ratio=1)
    await confirm(page, "Approve and delete")

    async def is_recreated():
        found = await world.get("PersistentVolumeClaim", "db")
        return found and found["metadata"]["uid"] != uid

    await eventually(is_recreated)
    assert "deletionTimestamp" not in (await world.get("PersistentVolumeClaim", "old"))["metadata"]


@pytest.mark.slow
async def test_objects_that_do_not_fit_the_list_are_counted_and_offered_next(world, site, operator, page, monkeypatch):
    monkeypatch.setattr("reconciler.deletion.hold._BUDGET", 400)  # room for two
    app = await world.app({"all.yaml": [*map(config_map, "abcd"), *map(claim, "xyz")]})
    await app.synced()
    await app.push({"all.yaml": [*map(config_map, "abcd")]})
    await held(app, "x", "y")
    await open_app(page, site, operator, app)
    dialog = await review(page)
    await expect(dialog).to_contain_text("Listed once these have an answer: 1 more object.")
    await dialog.get_by_label("All 2 listed objects").check()
    await expect(dialog.get_by_role("status")).to_contain_text("1 stays held.")
    await confirm(page, "Approve and delete")

    await held(app, "z")
    assert await world.names("PersistentVolumeClaim") == {"z"}
    await expect(page.locator(".app-header")).to_contain_text("1 deletion held")


@pytest.mark.slow
async def test_a_held_app_deletion_is_answered_in_parts_and_then_goes_on(world, site, operator, page):
    objects = [config_map("a"), claim("kept"), claim("spent")]
    app = await world.app({"all.yaml": objects}, metadata=CASCADING | GENERATED)
    await app.synced()
    await app.delete()
    await held(app, "kept", "spent")
    await open_app(page, site, operator, app)
    dialog = await review(page)
    await expect(dialog).to_contain_text("Nothing goes until every held object has an answer")
    await dialog.get_by_label("/spent").check()
    await confirm(page, "Approve and delete")
    await expect(page.locator(".app-header")).to_contain_text("1 deletion held")
    assert await world.names("PersistentVolumeClaim") == {"kept", "spent"}

    await review(page)
    await dialog.get_by_label("goes with the app").check()
    await confirm(page, "Keep and release from the app")
    await deleted(app)
    assert (await world.names("PersistentVolumeClaim"), await world.names("ConfigMap")) == ({"kept"}, set())


@pytest.mark.slow
@pytest.mark.usefixtures("quick_rechecks")
async def test_the_page_reconnects_and_follows_the_users_rights(world, page):
    app = await world.app({"a.yaml": config_map("a")}, automated=None)
    async with open_site(world) as site:
        user = await site.user("user", READ)
        await open_app(page, site, user, app)
        await expect(button(page, "Sync")).to_be_disabled()
        await site.grant(user, CHANGE)
        await expect(button(page, "Sync")).to_be_enabled()

    await page.set_viewport_size({"width": 375, "height": 300})
    await page.get_by_role("contentinfo").scroll_into_view_if_needed()
    await expect(page.get_by_text("Reconnecting")).to_be_in_viewport()
    await app.sync()
    async with open_site(world, port=int(site.url.rpartition(":")[2])) as site:
        await expect(region(page, "Operation").locator("header")).to_contain_text("Succeeded")
        await expect(page.get_by_text("Reconnecting")).to_have_count(0)

        await site.revoke(user)
        await expect(page.get_by_role("heading", name=app.name)).to_have_count(0)
        await expect(page.get_by_role("alert")).to_contain_text("No access")


async def test_two_texts_are_aligned_by_their_common_lines(site, page):
    await page.goto(site.url)
    script = """async ([before, after]) => {
        const { sideBySide } = await import("./static/js/lib/linediff.js");
        const rows = sideBySide([...before].join("\\n"), [...after].join("\\n"));
        return rows.map((row) => (row.changed ? `[${row.left?.text ?? ""}|${row.right?.text ?? ""}]` : row.left.text));
    }"""
    cases = {
        ("", "ab"): "[|a][|b]",
        ("aa", "a"): "a[a|]",
        ("abcde", "axcdye"): "a[b|x]cd[|y]e",
        ("abcd", "bcda"): "[a|]bcd[|a]",
    }
    for texts, expected in cases.items():
        assert "".join(await page.evaluate(script, list(texts))) == expected


@pytest.mark.slow
async def test_logs_are_text_and_fit_a_phone(world, site, page):
    app = await world.app({"a.yaml": hook("migrate", outcome="fail"), "b.yaml": config_map("b")}, automated=None)
    await app.sync()
    await page.set_viewport_size({"width": 375, "height": 700})
    async with serving_logs(world.kube, f"\x1b[31m{MARKUP}\x1b[0m\n\tat {'x' * 90}\n".encode()) as kubelet:
        await open_app(page, site, await site.user("team", READ, rights=[Right.LOG]), app)
        await expect(region(page, "Why")).to_contain_text(MARKUP)
        await button(page.get_by_role("tree"), "Logs").first.click()
        dialog = page.get_by_role("dialog")
        await dialog.get_by_label("Follow").check()
        await expect(dialog.locator("pre")).to_contain_text(MARKUP)
        await expect(page.locator("#injected")).to_have_count(0)
        assert await dialog.locator("pre").evaluate("text => text.scrollWidth <= text.clientWidth")
        await eventually(lambda: kubelet.following)
        await confirm(page, "Close")
        await eventually(lambda: not kubelet.following)


@pytest.mark.slow
async def test_a_set_is_listed_and_its_page_shows_its_apps_its_diff_and_its_hold(set_world, page):
    set_world.repo.commit(folders("a", "b"))
    fleet = await create_set(set_world, elements("a", "b"))
    await fleet.deployed("a", "b")
    await fleet.generate_from(elements())
    await fleet.held("a", "b")
    async with open_site(set_world) as site:
        user = await site.user("operator", CHANGE, kinds=("applicationsets", "applications"))
        await page.goto(f"{site.url}/#token={user.token}")
        await expect(region(page, "ApplicationSets")).to_contain_text("Deletions held")
        await expect(page.get_by_role("button", name="Await approval")).to_contain_text("1")
        await page.get_by_role("link", name=fleet.app("a").name).click()
        await page.get_by_role("link", name="fleet", exact=True).click()
        await expect(region(page, "Why")).to_contain_text("holds the deletion of apps")
        await expect(region(page, "Applications")).to_contain_text(fleet.app("b").name)
        await page.get_by_role("link", name="Diff").click()
        await expect(page.get_by_text("2 to prune")).to_be_visible()
        await button(page, "Review the deletions").click()
        await page.get_by_role("checkbox", name=fleet.app("a").name).check()
        await confirm(page, "Approve and delete")
        await fleet.has("b")
        await expect(page.get_by_text("1 deletion held")).to_be_visible()
