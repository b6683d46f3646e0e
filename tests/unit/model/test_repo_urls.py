import pytest

from reconciler.model.repo_urls import normalize, redacted, repo_permitted


def test_spellings_of_one_url_are_equal():
    assert normalize(" HTTPS://Example.com/A/b.git/ ") == "https://example.com/a/b"
    assert normalize("git@example.com:a/b.git") == normalize("ssh://git@example.com/a/b")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@example.com/a@b", "https://example.com/a@b"),
        ("https://token@example.com/a", "https://example.com/a"),
        ("ssh://git:pass@example.com/a", "ssh://git@example.com/a"),
        ("git@example.com:a/b.git", "git@example.com:a/b.git"),
        ("https://example.com/a@b", "https://example.com/a@b"),
    ],
)
def test_credentials_are_taken_out_of_a_url(url, shown):
    assert redacted(url) == shown


@pytest.mark.parametrize(
    ("patterns", "path", "permitted"),
    [
        ([], "a/b", False),
        (["*"], "a/b", True),
        (["https://example.com/a/*"], "A/b.git", True),
        (["https://example.com/*"], "a/b", False),
        (["https://example.com/**"], "a/b", True),
        (["https://example.com/a/**"], "a/%2e%2e/c", False),
        (["*", "!https://example.com/a/b.git"], "a/b/", False),
        (["*", "!https://example.com/a/*"], "c/../a/b", False),
        (["!https://example.com/a/*"], "c/d", True),
        (["*", "!*"], "a/b", False),
    ],
)
def test_source_repos_allow_and_deny(patterns, path, permitted):
    assert repo_permitted(f"https://example.com/{path}", patterns) == permitted
