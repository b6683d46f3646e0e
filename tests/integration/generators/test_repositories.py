import pytest

from reconciler.generators.providers.repositories import repositories
from reconciler.model.errors import InvalidSpecError, LockstepError
from tests.support.providers import FAULTS


async def found(spec, access, *filters):
    return [
        f"{each['repository']}@{each['branch']}" for each in await repositories(spec | {"filters": filters}, access)
    ]


async def test_the_parameters_of_a_repository(forge, access):
    sha, branch = "0123456789" * 4, "Release/1_x"
    shop = forge.add_repository(
        "shop", branches={branch: [], "other": []}, default_branch=branch, labels=["a", "b"], shas={branch: sha}
    )
    assert await repositories(forge.scm_provider_spec(), access) == [
        {
            "organization": "acme",
            "repository": "shop",
            "repository_id": shop.id,
            "url": "git@127.0.0.1:acme/shop.git",
            "branch": branch,
            "sha": sha,
            "short_sha": "01234567",
            "short_sha_7": "0123456",
            "labels": "a,b",
            "branchNormalized": "release-1-x",
        }
    ]
    [https] = await repositories(forge.scm_provider_spec() | {"cloneProtocol": "https"}, access)
    assert https["url"] == f"{forge.url}/acme/shop" + ("" if forge.kind == "gitea" else ".git")


async def test_all_pages_of_repositories_branches_and_labels_in_order(forge, access):
    forge.page_size = 2
    for name in "edcba":
        forge.add_repository(name, branches={"main": [], "x": [], "y": []}, labels=["one", "two", "three"])
    forge.add_repository("empty", branches={})
    assert await found(forge.scm_provider_spec(), access, {"labelMatch": "three"}) == [f"{n}@main" for n in "edcba"]
    assert await found(forge.scm_provider_spec(allBranches=True), access) == [
        f"{name}@{branch}" for name in "edcba" for branch in ("main", "x", "y")
    ]
    assert forge.most_at_once == 1 if forge.kind == "github" else forge.most_at_once <= 4


async def test_a_repository_without_its_default_branch_is_left_out(forge, access):
    forge.add_repository("empty", branches={})
    forge.add_repository("headless", branches={"other": []})
    forge.add_repository("shop")
    assert await found(forge.scm_provider_spec(), access) == ["shop@main"]


async def test_filters(forge, access):
    forge.add_repository(
        "shop", labels=["deploy"], branches={"main": ["k8s/app.yaml"], "fix/a": ["k8s/app.yaml", "off"]}
    )
    forge.add_repository("shop-docs", branches={"main": ["k8s.md"]})
    forge.add_repository("till", labels=["deploy"], branches={"main": ["chart/Chart.yaml"]})
    spec = forge.scm_provider_spec(allBranches=True)
    for filters, expected in [
        ([{"repositoryMatch": "docs"}, {"repositoryMatch": "^t"}], ["shop-docs@main", "till@main"]),
        ([{"repositoryMatch": "shop", "labelMatch": "^dep"}], ["shop@fix/a", "shop@main"]),
        ([{"labelMatch": ""}, {}], ["shop@fix/a", "shop@main", "till@main"]),
        ([{"pathsExist": ["k8s/"]}], ["shop@fix/a", "shop@main"]),
        ([{"pathsExist": ["k8s/app.yaml"], "pathsDoNotExist": ["off"]}], ["shop@main"]),
        ([{"branchMatch": "^fix/"}, {"pathsExist": ["chart"]}], ["shop@fix/a", "till@main"]),
        # As in Argo CD, a filter of repositories and one of branches must both match.
        ([{"repositoryMatch": "^shop"}, {"branchMatch": "main"}], ["shop@main", "shop-docs@main"]),
    ]:
        assert await found(spec, access, *filters) == expected, filters


async def test_no_request_is_spent_on_a_repository_that_its_name_rules_out(forge, access):
    forge.add_repository("shop")
    assert await found(forge.scm_provider_spec(), access, {"repositoryMatch": "till", "pathsExist": ["k8s"]}) == []
    assert len(forge.requests) == 1


async def test_archived_repositories(github, gitea, gitlab, access):
    for forge in (github, gitea, gitlab):
        forge.add_repository("shop")
        forge.add_repository("old", archived=True)
        assert await found(forge.scm_provider_spec(), access) == ["shop@main", "old@main"]
    for forge in (github, gitea):
        assert await found(forge.scm_provider_spec(excludeArchivedRepos=True), access) == ["shop@main"]
    assert await found(gitlab.scm_provider_spec(includeArchivedRepos=True), access) == ["shop@main", "old@main"]


async def test_gitlab_subgroups_shared_projects_and_topics(gitlab, access):
    gitlab.add_repository("shop", labels=["web"])
    gitlab.add_repository("inner", owner="acme/team")
    gitlab.add_repository("lent", owner="other", shared=True)
    for fields, expected in [
        ({}, ["acme/shop", "other/lent"]),
        ({"includeSubgroups": True, "includeSharedProjects": False}, ["acme/shop", "acme/team/inner"]),
        ({"group": "acme/team", "includeSharedProjects": False}, ["acme/team/inner"]),
        ({"topic": "web"}, ["acme/shop"]),
    ]:
        listed = await repositories(gitlab.scm_provider_spec(**fields), access)
        assert [f"{each['organization']}/{each['repository']}" for each in listed] == expected


async def test_an_older_gitlab_lists_an_absent_folder_as_empty(gitlab, access):
    gitlab.lists_absent_folders = True
    gitlab.add_repository("shop")
    assert await found(gitlab.scm_provider_spec(), access, {"pathsExist": ["k8s"]}) == []


@pytest.mark.parametrize("step", ["list", "branch", "all branches", "path"])
async def test_no_fault_at_any_step_reads_as_fewer_repositories(forge, access, step):
    forge.add_repository("shop", branches={"main": ["app.yaml"]})
    spec = forge.scm_provider_spec(allBranches=step == "all branches")
    where = {"list": "", "path": "app.yaml"}.get(step, "/branches")
    for fault in FAULTS.keys() - {"rate limit", "404" if step == "path" else ""}:
        forge.fail(fault, where=where)
        with pytest.raises(LockstepError, match=forge.url):
            pytest.fail(f"{fault}: {await found(spec, access, {'pathsExist': ['app.yaml']})}")
    forge.heal()
    assert await found(spec, access, {"pathsExist": ["app.yaml"]}) == ["shop@main"]


async def test_a_path_is_not_absent_because_its_repository_went_out_of_reach(forge, access):
    forge.add_repository("shop", branches={"main": ["app.yaml"]})
    forge.before_reply = lambda request: "app.yaml" in request.path and forge.fail("404")
    with pytest.raises(LockstepError, match="branches/main answered HTTP 404"):
        await found(forge.scm_provider_spec(), access, {"pathsExist": ["app.yaml"]})


async def test_a_404_for_a_default_branch_that_is_listed_does_not_count(forge, access):
    forge.add_repository("shop")
    forge.fail("404", where="/branches/main")
    assert await found(forge.scm_provider_spec(), access) == ["shop@main"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"awsCodeCommit": {}}, "AWS CodeCommit is not supported"),
        ({"azureDevOps": {}}, "Azure DevOps is not supported"),
        ({"cloneProtocol": "http"}, "must be ssh or https"),
    ],
)
async def test_other_providers_and_protocols_are_refused(access, spec, message):
    with pytest.raises(InvalidSpecError, match=message):
        await repositories(spec, access)
