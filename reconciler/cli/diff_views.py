"""A preview as a unified diff for the terminal, or as Markdown for a pull request."""

import difflib
import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from reconciler.cli.terminal import Styled, Terminal, one_line, print_error, print_notes, short
from reconciler.explain.folding import Change, fold
from reconciler.explain.results import ObjectDiff, PlannedHook, Preview
from reconciler.model.application_set import PREFIX
from reconciler.model.conditions import clip
from reconciler.model.escaping import escaped

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_ACTION_COLOURS = {"create": "green", "update": "yellow", "prune": "red", "keep": "dim"}
_COMMENT_SIZE = 60_000  # GitHub takes 65,536 characters
_LONGEST_DIFF = 15_000
_MOST_ITEMS = 20
_LONGEST_LIST = 6_000


def print_preview(name: str, preview: Preview, output: str | None) -> None:
    if output == "markdown":
        Terminal().write(markdown(name, preview))
    elif output:
        Terminal().data(preview, output)
    else:
        _show_preview(Terminal(), preview)
        print_notes(preview.notes)
    for error in preview.errors:
        print_error(error)


def _unified(diff: ObjectDiff) -> list[str]:
    before, after = (text.split("\n")[:-1] for text in (diff.before, diff.after))
    return [escaped(line) for line in difflib.unified_diff(before, after, lineterm="")][2:]


def _action(diff: ObjectDiff) -> str:
    return diff.action + " (held)" * diff.held


def _tally(preview: Preview) -> str:
    counts = Counter[str](diff.action for diff in preview.objects)
    parts = [f"{counts[action]} to {action}" for action in _ACTION_COLOURS if counts[action]]
    if not parts:
        return "The comparison is incomplete." if preview.errors else "No differences."
    return f"{', '.join(parts)}, {preview.unchanged} unchanged."


def _name(item: ObjectDiff | PlannedHook) -> str:
    return f"{item.ref.key} ({'app ' * (f'/{PREFIX}' not in item.app)}{item.app})" if item.app else str(item.ref.key)


def _hook(hook: PlannedHook) -> str:
    return f"{hook.phase} wave {hook.wave}: {_name(hook)}" + " (only if the sync fails)" * (hook.phase == "SyncFail")


def _show_preview(out: Terminal, preview: Preview) -> None:
    for diff in preview.objects:
        out.line(Styled(f"{_action(diff)} ", _ACTION_COLOURS[diff.action]), Styled(_name(diff), "bold"))
        if diff.note:
            out.paragraph(diff.note, Styled("  note: ", "yellow"))
        if diff.problem:
            out.paragraph(diff.problem, Styled("  would fail: ", "red"))
        out.table([Styled(line, _COLOURS.get(line[0], ""))] for line in _unified(diff))
        out.line()
    sections = {"Hooks that would run:": list(map(_hook, preview.hooks)), "The prunes would be held:": preview.holds}
    for title, items in sections.items() if preview.objects else ():
        if items:
            out.line(Styled(title, "bold"))
            for item in items:
                out.paragraph(item, "  ")
            out.line()
    if preview.objects or out.interactive:  # like diff, a script sees nothing where nothing differs
        at = f" At {','.join(preview.revisions)}." if all(preview.revisions) and preview.revisions else ""
        out.line(Styled(_tally(preview), "bold"), at)  # whole, as `sync --revision` takes it


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, *(len(run) + 1 for run in re.findall("`*", text)))


def _code(text: str) -> str:
    """In a code span, nothing is a link, a mention or a tag."""
    text = clip(one_line(text), 500)
    return f"{_ticks(text, 1)} {text} {_ticks(text, 1)}" if "`" in text else f"`{text}`"


def markdown(name: str, preview: Preview) -> str:
    at = f" at {_code(', '.join(map(short, preview.revisions)))}" if preview.revisions else ""
    blocks = [f"### Changes to {_code(name)}{at}", _tally(preview), *_sections(preview)]
    room, left_out = _COMMENT_SIZE - sum(len(block) + 2 for block in blocks), 0
    single, alike = fold(preview.objects)
    folded = [(_folded(changes, diffs), len(diffs)) for changes, diffs in alike.items()]
    for block, count in (*folded, *((_details(diff), 1) for diff in single)):
        if len(block) < room:
            blocks.append(block)
            room -= len(block) + 2
        else:
            left_out += count
    if left_out:
        blocks.append(f"{left_out} more objects are left out, to fit a comment.")
    return "\n\n".join(blocks) + "\n"


def _sections(preview: Preview) -> Iterator[str]:
    problems = [f"{_name(diff)}: {diff.problem}" for diff in preview.objects if diff.problem]
    sections = {
        "Errors": [*problems, *preview.errors],
        "The prunes would be held": list(preview.holds),
        "Would be deleted": [_name(diff) for diff in preview.objects if diff.action == "prune"],
        "Hooks that would run": list(map(_hook, preview.hooks)) if preview.objects else [],
        "Notes": list(preview.notes),
    }
    for title, items in sections.items():
        if items:
            more = [f"- and {len(items) - _MOST_ITEMS} more"] * (len(items) > _MOST_ITEMS)
            yield "\n".join([f"**{title}**", "", *(f"- {_code(item)}" for item in items[:_MOST_ITEMS]), *more])


def _folded(changes: Sequence[Change], diffs: Sequence[ObjectDiff]) -> str:
    lines = [
        escaped(f"{sign} {path}: {value}")
        for path, *values in changes
        for sign, value in zip("-+", values, strict=True)
        if value is not None
    ]
    body, names = (
        clip("\n".join(lines), _LONGEST_DIFF),
        clip("\n".join(one_line(_name(diff)) for diff in diffs), _LONGEST_LIST),
    )
    return "\n\n".join(
        [
            f"**The same change in {len(diffs)} objects**",
            f"{_ticks(body, 3)}diff\n{body}\n{_ticks(body, 3)}",
            "<details><summary>The objects</summary>",
            f"{_ticks(names, 3)}\n{names}\n{_ticks(names, 3)}",
            "</details>",
        ]
    )


def _details(diff: ObjectDiff) -> str:
    body = clip("\n".join(_unified(diff)), _LONGEST_DIFF)
    title = f"{_action(diff)} <code>{html.escape(one_line(_name(diff)))}</code>"
    parts = [
        f"<details{' open' * (diff.action == 'update')}><summary>{title}</summary>",
        _code(diff.note) if diff.note else "",
        f"{_ticks(body, 3)}diff\n{body}\n{_ticks(body, 3)}" if body else "",
        "</details>",
    ]
    return "\n\n".join(filter(None, parts))
