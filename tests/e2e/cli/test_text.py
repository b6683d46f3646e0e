"""Text from repositories and clusters stays text."""

import re

import pytest
from markdown_it import MarkdownIt

from reconciler.cli.diff_views import markdown
from reconciler.explain.rendering import spread_revision
from reconciler.explain.results import ObjectDiff, PlannedHook, Preview, Ref
from reconciler.model.errors import LockstepError
from tests.support.controller import config_map

ODD = "a\x1b]0;title\x07\x9b2J\r\u202e[bold red]b[/]\n```\n</code></details><img src=x> @team [link](http://x) `"


def preview_of(*objects, text="note"):
    hooks = (PlannedHook(Ref(kind="Job", name=text), "PreSync", 0),)
    lists = dict.fromkeys(("revisions", "holds", "errors", "notes"), (text,))
    return Preview(objects=objects, unchanged=0, hooks=hooks, **lists)


async def test_no_control_character_reaches_the_terminal(world, cli):
    app = await world.app({"a.yaml": config_map("a", ODD)}, automated=None)
    await app.refresh()
    await world.controller.stop()
    condition = {"type": "ComparisonError", "message": ODD}
    await app.patch({"spec": {"source": {"targetRevision": ODD}}, "status": {"conditions": [condition]}})
    runs = [
        await cli("get", app, terminal=True),
        await cli("get", app, "-o", "json", terminal=True),
        await cli("list", "-o", "yaml", terminal=True),
        await cli("list", "-o", "wide", terminal=True),
        await cli("why", app, terminal=True),
        await cli("diff", app, "--revision", "main", terminal=True, code=1),
        await cli("diff", app, terminal=True, code=2),
    ]
    for run in runs:
        shown = re.sub(r"\x1b\[\d+m", "", run.out + run.err)
        assert "[bold" in shown
        assert shown.replace("\n", "").isprintable(), run


def test_markdown_keeps_every_text_in_code():
    body = f"{ODD}\n````\n"
    diff = ObjectDiff(ref=Ref(kind="Role", name=ODD), action="prune", before=body, note=ODD, problem=ODD)
    page = MarkdownIt("commonmark").render(markdown("shop", preview_of(diff, text=ODD)))
    outside_code = re.sub(r"<code[^>]*>.*?</code>", "", page, flags=re.DOTALL)
    assert set(re.findall(r"</?(\w+)", outside_code)) == {"h3", "p", "strong", "ul", "li", "details", "summary", "pre"}
    assert outside_code.count("</details>") == 1
    assert "@team" in page
    assert "@team" not in outside_code


def test_markdown_fits_a_comment():
    diffs = [ObjectDiff(ref=Ref(name=f"c{number}"), action="create", after="line\n" * 5000) for number in range(20)]
    page = markdown("shop", preview_of(*diffs))
    assert len(page) < 65_536
    assert page.endswith("17 more objects are left out, to fit a comment.\n")


def test_a_revision_is_for_the_git_sources_or_is_given_for_each():
    chart, values, other = {"repoURL": "https://c", "chart": "web"}, {"repoURL": "https://a"}, {"repoURL": "https://b"}
    assert spread_revision([chart], ">=1,<2") == (">=1,<2",)
    assert spread_revision([chart, values], "next") == ("", "next")
    assert spread_revision([chart, values], "2.0.0,") == ("2.0.0", "")
    with pytest.raises(LockstepError, match="give a revision for each"):
        spread_revision([values, other], "next")
