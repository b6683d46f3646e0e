from dataclasses import replace

import pytest
from aiohttp import web

from reconciler.generators.providers.pull_requests import RepositoryNotFoundError, pull_requests
from reconciler.model.errors import InvalidSpecError, LockstepError
from tests.support.providers import FAULTS


def shop_with(forge, count):
    shop = forge.add_repository("shop")
    for number in range(1, count + 1):
        shop.open(number)
    return shop


async def numbers(spec, access):
    return [int(each["number"]) for each in await pull_requests(spec, access)]


async def test_the_parameters_of_an_open_pull_request(forge, access):
    shop = shop_with(forge, 1)
    shop.close(1)
    shop.open(2, "Feat/Größe_&_more", title="Sizes", target="release/1.x", labels=["preview"], sha="0123456789" * 4)
    flat = {
        "number": "2",
        "title": "Sizes",
        "branch": "Feat/Größe_&_more",
        "branch_slug": "feat-grosse-and-more",
        "target_branch": "release/1.x",
        "target_branch_slug": "release-1-x",
        "head_sha": "0123456789" * 4,
        "head_short_sha": "01234567",
        "head_short_sha_7": "0123456",
        "author": "ada",
    }
    assert await pull_requests(forge.pull_request_spec("shop"), access) == [flat | {"labels": ["preview"]}]
    assert await pull_requests(forge.pull_request_spec("shop"), replace(access, go=False)) == [flat]
    shop.close(2)
    assert await pull_requests(forge.pull_request_spec("shop"), access) == []


async def test_a_long_branch_is_cut_at_a_word_and_a_deleted_author_is_empty(github, access):
    github.add_repository("shop").open(1, "word_" * 9 + "toolong", author=None)
    [found] = await pull_requests(github.pull_request_spec("shop"), access)
    assert (found["branch_slug"], found["author"]) == ("-".join(["word"] * 9), "")


@pytest.mark.parametrize(
    ("branch", "slug"),
    [("fix/объект", "fix-ob-ekt"), ("チェック", "chietsuku"), ("统一登录", "tong-deng-lu"), ("a🚀b", "ab")],
)
async def test_a_slug_spells_other_scripts_as_argo_cd_does(github, access, branch, slug):
    github.add_repository("shop").open(1, branch)
    assert (await pull_requests(github.pull_request_spec("shop"), access))[0]["branch_slug"] == slug


async def test_all_labels_and_any_one_filter_must_match(forge, access):
    shop = forge.add_repository("shop")
    shop.open(1, "fix-a", labels=["a", "b"], title="WIP")
    shop.open(2, "fix-b", labels=["a"], target="next")
    shop.open(3, "feature", labels=["b", "a", "c"], target="next")
    spec = forge.pull_request_spec("shop")
    assert await numbers(forge.pull_request_spec("shop", labels=["a", "b"]), access) == [3, 1]
    assert await numbers(spec | {"filters": [{"branchMatch": "ix-", "targetBranchMatch": "^next$"}]}, access) == [2]
    assert await numbers(spec | {"filters": [{"titleMatch": "(?i)wip"}, {"branchMatch": r"\pL{7}"}]}, access) == [3, 1]


async def test_a_filter_cannot_backtrack_and_a_malformed_one_is_named(github, access):
    github.add_repository("shop").open(1, "a" * 200 + "!")
    spec = github.pull_request_spec("shop")
    assert await numbers(spec | {"filters": [{"branchMatch": "^(a+)+$"}]}, access) == []
    with pytest.raises(InvalidSpecError, match=r"\(\?!main\)"):
        await numbers(spec | {"filters": [{"branchMatch": "(?!main)"}]}, access)


async def test_gitlab_lists_every_state_unless_told_and_knows_a_project_by_its_id(gitlab, access):
    shop = shop_with(gitlab, 3)
    shop.close(1, "merged")
    shop.close(2)
    assert await numbers({"gitlab": {"api": f"{gitlab.url}/api/v4/", "project": str(shop.id)}}, access) == [3, 2, 1]
    assert await numbers(gitlab.pull_request_spec("shop", pullRequestState="merged"), access) == [1]


@pytest.mark.parametrize("count", [100, 230])
async def test_every_page_is_read(forge, access, count):
    shop_with(forge, count)
    assert await numbers(forge.pull_request_spec("shop"), access) == list(range(count, 0, -1))


async def test_pages_are_read_though_a_proxy_drops_their_headers(github, access):
    shop_with(github, 130)
    github.fail(lambda reply: web.Response(body=reply.body))
    assert len(await numbers(github.pull_request_spec("shop"), access)) == 130


@pytest.mark.parametrize("page", [1, 2])
async def test_no_fault_on_any_page_reads_as_fewer_pull_requests(forge, access, page):
    shop_with(forge, 5)
    forge.page_size = 2
    for fault in FAULTS.keys() - {"rate limit"}:
        forge.fail(fault, where=f"&page={page}")
        with pytest.raises(LockstepError, match=forge.url) as caught:
            await numbers(forge.pull_request_spec("shop"), replace(access, uncached=True))
        assert isinstance(caught.value, RepositoryNotFoundError) == ((fault, page) == ("404", 1)), fault
    forge.heal()
    assert await numbers(forge.pull_request_spec("shop"), access) == [5, 4, 3, 2, 1]


async def test_a_page_that_was_announced_may_not_be_empty(forge, access):
    shop_with(forge, 3)
    forge.page_size = 2
    forge.fail(lambda _: web.json_response([]), where="&page=2")
    with pytest.raises(LockstepError, match="announced page 2, which is empty"):
        await numbers(forge.pull_request_spec("shop"), access)


async def test_a_list_must_agree_with_its_total(gitlab, gitea, access):
    for forge in (gitlab, gitea):
        shop_with(forge, 3)
        forge.fail(lambda reply: web.Response(text="[]", headers=reply.headers))
        with pytest.raises(LockstepError, match="listed 0 items, but says that there are 3"):
            await numbers(forge.pull_request_spec("shop"), access)


async def test_closing_one_between_two_pages_does_not_hide_another(forge, access):
    shop = shop_with(forge, 5)
    forge.page_size = 2
    forge.before_reply = lambda request: request.query["page"] == "2" and shop.close(5)
    assert await numbers(forge.pull_request_spec("shop"), access) == [4, 3, 2, 1]


async def test_a_list_that_never_holds_still_is_an_error(github, access):
    shop = shop_with(github, 3)
    github.page_size = 2
    github.before_reply = lambda request: request.query["page"] == "2" and shop.open(len(shop.pulls) + 1)
    with pytest.raises(LockstepError, match="listed an item twice"):
        await numbers(github.pull_request_spec("shop"), access)


async def test_a_list_past_the_limit_is_an_error(forge, access, monkeypatch):
    monkeypatch.setattr("reconciler.generators.providers.api.MAX_PAGES", 2)
    shop_with(forge, 3)
    forge.page_size = 1
    with pytest.raises(LockstepError, match="limit of 2 pages"):
        await numbers(forge.pull_request_spec("shop"), access)


@pytest.mark.parametrize("may_continue", [False, True])
async def test_a_missing_repository_is_an_error_of_its_own(forge, access, may_continue):
    with pytest.raises(RepositoryNotFoundError, match="gone") as caught:
        await numbers(forge.pull_request_spec("gone") | {"continueOnRepoNotFoundError": may_continue}, access)
    assert caught.value.may_continue == may_continue


async def test_a_name_stays_one_step_of_the_path(github, access):
    shop_with(github, 1)
    with pytest.raises(RepositoryNotFoundError):
        await numbers(github.pull_request_spec("shop/pulls?x="), access)
    with pytest.raises(InvalidSpecError, match="not a valid name"):
        await numbers(github.pull_request_spec(".."), access)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"bitbucket": {}}, "Bitbucket Cloud is not supported"),
        ({"bitbucketServer": {}}, "Bitbucket Server is not supported"),
        ({"azuredevops": {}}, "Azure DevOps is not supported"),
        ({}, "needs one of github, gitlab and gitea"),
        ({"gitea": {"owner": "a", "repo": "b"}}, "gitea needs the URL"),
        ({"github": {"labels": "one"}}, r"pullRequest.github .*\$.labels"),
    ],
)
async def test_other_providers_and_malformed_specs_are_refused(access, spec, message):
    with pytest.raises(InvalidSpecError, match=message):
        await pull_requests(spec, access)
