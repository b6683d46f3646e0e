import pytest

from reconciler.model.errors import InvalidSpecError
from reconciler.model.repo_urls import repo_permitted
from reconciler.sources.credentials import Credentials, RepoAccess
from reconciler.sources.git.remote import remote_for

SSH, HTTPS = "git@git.example:Org/repo.git", "https://git.example/Org/repo.git"
KNOWN = Credentials(tuple(RepoAccess(url=url, project="shop", password="right") for url in (SSH, HTTPS)))


@pytest.mark.parametrize(
    ("written", "fetched"),
    [
        ("git@git.example/org/repo", SSH),
        ("ssh://git@GIT.example/org/repo/", SSH),
        ("git@git.example:/org/repo", SSH),
        ("https://git.example/org/REPO", HTTPS),
        ("https://me@git.example/org/repo", HTTPS),
    ],
)
def test_a_spelling_that_finds_a_secret_takes_its_url_and_is_denied_with_it(written, fetched):
    remote = remote_for(written, KNOWN, "shop")
    assert (remote.url, remote.access.password) == (fetched, "right")
    assert not repo_permitted(written, ["*", f"!{fetched}"])
    assert not repo_permitted(written, ["git@git.example:org/other", "https://git.example/org/other"])


@pytest.mark.parametrize(
    "written",
    [
        "git@git.example.other.example:org/repo",
        "ssh://git@git.example:2222/org/repo",
        "http://git.example/org/repo",
        "https://git.example@other.example/org/repo",
    ],
)
def test_another_server_gets_no_credentials(written):
    assert not remote_for(written, KNOWN, "shop").access.has_credentials


def test_neither_another_projects_secret_nor_a_template_lends_its_url():
    for credentials in (KNOWN, Credentials(templates=(RepoAccess(url=SSH, password="right"),))):
        with pytest.raises(InvalidSpecError, match="is not a Git URL"):
            remote_for("git@git.example/org/repo", credentials, "bank")


def test_the_apps_url_stands_if_git_cannot_use_the_secrets():
    remote = remote_for(SSH, Credentials((RepoAccess(url="git@git.example/org/repo", password="right"),)), "shop")
    assert (remote.url, remote.access.password) == (SSH, "right")
