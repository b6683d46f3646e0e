import pytest

from reconciler.sources.credentials import Credentials, RepoAccess
from tests.support.chartservers import BASIC, LOGIN, secret

URL = "https://git.example.com/team/shop"


def test_a_project_gets_its_own_secret_then_an_unscoped_one_and_never_another_projects():
    own, shared = secret(url=URL, project="team", password="own"), secret(url=f"{URL}.git", password="shared")
    both = Credentials.from_secrets([shared, own])
    assert [both.lookup(URL.upper(), project).password for project in ("team", "other")] == ["own", "shared"]
    assert Credentials.from_secrets([own]).lookup(URL, "other") == RepoAccess()


def test_the_longest_template_fills_in_only_where_a_repository_has_no_credentials():
    templates = [
        secret("repo-creds", url="https://git.example.com", password="host"),
        secret("repo-creds", url="https://git.example.com/team/", password="team"),
    ]
    bare = Credentials.from_secrets([*templates, secret(url=URL, depth="1")])
    assert (bare.lookup(URL, "").password, bare.lookup(URL, "").depth) == ("team", 1)
    assert bare.lookup("https://git.example.com/teammate/shop", "").password == "host"
    assert Credentials.from_secrets([*templates, secret(url=URL, username="own")]).lookup(URL, "").password == ""


@pytest.mark.parametrize(
    "url",
    [
        "https://git.example.com.example.net/a",
        "https://git.example.com@example.net/a",
        "https://git.example.com:x@example.net/a",
        "https://git.example.com/team/../a",
        "http://git.example.com/a",
    ],
)
def test_a_template_does_not_cover_a_lookalike(url):
    credentials = Credentials.from_secrets([secret("repo-creds", url="https://git.example.com", **LOGIN)])
    assert not credentials.lookup(url, "").has_credentials


def test_both_forms_of_an_ssh_url_find_the_key_and_the_trust_settings():
    credentials = Credentials.from_secrets(
        [secret(url="git@example.com:a/b.git", sshPrivateKey="line 1\nline 2\n", password="token\n")],
        known_hosts="hosts",
        tls_certs={"example.com": "pem", "example.net": "other"},
    )
    access = credentials.lookup("ssh://git@example.com/a/b", "")
    assert (access.ssh_private_key, access.password) == ("line 1\nline 2\n", "token")
    assert (access.known_hosts, access.ca_data) == ("hosts", "pem")


def test_malformed_secrets_are_named_without_their_values_and_the_rest_still_work():
    credentials = Credentials.from_secrets(
        [
            secret(secret_name="a", password="hidden"),
            secret(secret_name="b", url=URL, insecure="hidden"),
            secret(secret_name="c") | {"data": {"url": "hidden!"}},
            secret(secret_name="d", url=URL, **LOGIN),
            secret("cluster", "e"),
        ]
    )
    assert credentials.problems == (
        "Secret a is ignored: it has no url",
        "Secret b is ignored: insecure must be true or false",
        "Secret c is ignored: url is not base64-encoded text",
    )
    assert credentials.lookup(URL, "").username == "reader"


def test_secrets_stay_out_of_reprs_and_redacted_text():
    credentials = Credentials.from_secrets([secret(url=URL, bearerToken="to/ken", **LOGIN)])
    assert LOGIN["password"] not in repr(credentials) + repr(credentials.lookup(URL, ""))
    text = f"{LOGIN['password']} {BASIC} to%2Fken https://me:unknown@example.com/a"
    assert credentials.redact(text) == "*** Basic *** *** https://example.com/a"


def test_equality_and_identity_follow_the_content():
    first, second = secret(secret_name="a", url=URL, **LOGIN), secret(secret_name="b", url=f"{URL}2", password="other")
    credentials = Credentials.from_secrets([first, second])
    assert credentials.lookup(URL, "").identity != credentials.lookup(f"{URL}2", "").identity
    assert credentials == Credentials.from_secrets([second, first]) != Credentials.from_secrets([first])
