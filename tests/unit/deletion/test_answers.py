"""An answer counts for exactly what was shown, and the held set fits into an Application."""

import json
from dataclasses import replace

import pytest

from reconciler.deletion.authorize import review
from reconciler.deletion.evidence import AppInfo, Request
from reconciler.deletion.hold import Action, Answer, Cause, HeldSet, held_set_of, with_held_set
from reconciler.model.objects import APP_PROJECT, ObjectKey
from tests.support.evidence import CLAIM, STAYS, child, evidence_for, inside, newest, options, other_app, said, some
from tests.support.given import NOW, application, live, obj

DATA, MORE_DATA, SPACE = live(obj("data", CLAIM)), live(obj("more", CLAIM)), live(obj("own", "Namespace"))
BY_HAND = live(obj("by-hand", "Secret", "own"), tracked_by="")
YES, KEEP = Answer(Action.DELETE, "ada"), Answer(Action.KEEP, "bob")


def reviewed(*going, cause=Cause.PRUNE, approved_at=None, **changes):
    """The verdicts in the order of the objects, and the held set as it is read back."""
    requests = [Request(each, cause) for each in going]
    verdicts, held = review(requests, evidence_for(*going, cause=cause, **changes), NOW + 0.5, approved_at)
    return [verdicts[each.id] for each in requests], held_set_of(with_held_set(application(), held, NOW))


def answered(*going, answer=YES, only=None, **changes):
    _, held = reviewed(*going, **changes)
    return held.with_answer(answer, [each.uid for each in only or going])


def outcomes(*going, **changes):
    return list(map(said, reviewed(*going, **changes)[0]))


def test_an_approval_gives_a_permit_that_names_its_user():
    [permit, _], held = reviewed(DATA, MORE_DATA, held=answered(DATA, MORE_DATA, only=[DATA]))
    assert permit.approved_by == "ada"
    assert [each.key for each in held.waiting] == [MORE_DATA.key]


def test_keep_releases_the_object_to_no_app():
    [kept], _ = reviewed(DATA, held=answered(DATA, answer=KEEP))
    assert (said(kept), kept.disown, kept.new_owner) == ("Keep Released", True, None)


def test_a_namespace_does_not_take_along_what_someone_chose_to_keep():
    takes = [inside(DATA)]
    held = answered(SPACE, DATA, takes=takes).with_answer(KEEP, [DATA.uid])
    assert outcomes(SPACE, DATA, takes=takes, held=held)[0].startswith("Hold")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"newest": newest(STAYS, obj("data", CLAIM))}, "Keep Wanted"),
        ({"others": [other_app(DATA)]}, "Keep WantedBy"),
        ({"second": "Git is down"}, "Wait Unknown"),
        ({"findings": None}, "Wait Unchecked"),
        ({"fresh": False}, "Wait Unconfirmed"),
        ({"baseline_render": None, "held": HeldSet()}, "Hold Data NoBaseline"),
    ],
)
def test_an_approval_overrules_no_other_check(changes, expected):
    assert outcomes(DATA, **{"held": answered(DATA)} | changes) == [expected]


def test_an_approval_is_for_one_uid_one_cause_and_one_manifest():
    assert outcomes(replace(DATA, uid="another"), held=answered(DATA)) == ["Hold Data"]
    assert outcomes(DATA, cause=Cause.RECREATE, held=answered(DATA)) == ["Hold Data"]
    shown, other = ({"cause": Cause.RECREATE, "staying": [obj("data", CLAIM, sync_wave=wave)]} for wave in (1, 2))
    assert outcomes(DATA, held=answered(DATA, **shown), **shown) == ["Permit"]
    assert outcomes(DATA, held=answered(DATA, **shown), **other) == ["Hold Data"]


def test_no_answer_counts_once_the_set_has_grown():
    verdicts, held = reviewed(DATA, MORE_DATA, held=answered(DATA))
    assert (list(map(said, verdicts)), held.answered) == (["Hold Data"] * 2, [])


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ([BY_HAND], "Permit"),
        ([], "Permit"),
        ([BY_HAND, live(obj("ours", namespace="own"))], "Hold Untracked"),
        ([replace(BY_HAND, uid="another")], "Hold Untracked"),
        ([replace(BY_HAND, tracked_by="other")], "Hold OtherApp"),
    ],
)
def test_an_approval_covers_only_what_was_shown_to_go_along(now, expected):
    held = answered(SPACE, takes=[inside(BY_HAND)])
    assert outcomes(SPACE, takes=list(map(inside, now)), held=held) == [expected]


def test_approving_a_few_of_a_shrink_does_not_let_the_rest_through():
    going = list(map(live, some(6)))
    held = answered(*going, only=going[:4])
    assert outcomes(*going, held=held) == ["Permit"] * 4 + ["Hold Shrink"] * 2
    assert outcomes(*going[4:], held=held.where(lambda each: not each.answer)) == ["Hold Shrink"] * 2


def test_an_earlier_shrink_does_not_hold_a_later_prune():
    going, later = list(map(live, some(6))), live(obj("later"))
    _, held = reviewed(*going, staying=[STAYS, obj("later")])
    assert outcomes(later, *going, held=held) == ["Permit"] + ["Hold Shrink"] * 6


@pytest.mark.parametrize(
    ("at_first", "later", "approves"),
    [
        (None, None, False),
        (None, NOW - 1, False),
        (None, NOW, True),
        (NOW - 5, NOW + 5, True),
        (NOW, NOW, False),
        (NOW + 999, NOW + 999, False),
    ],
)
def test_the_annotation_must_be_set_after_the_hold(at_first, later, approves):
    _, held = reviewed(DATA, approved_at=at_first)
    assert outcomes(DATA, held=held.with_annotation(later)) == ["Permit" if approves else "Hold Data"]


def test_the_annotation_counts_once_and_overrules_no_keep():
    held = answered(DATA, MORE_DATA, answer=KEEP, only=[DATA]).with_annotation(NOW + 5)
    assert outcomes(DATA, MORE_DATA, held=held) == ["Keep Released", "Permit"]
    assert not held.with_answer(None, held.by_uid).with_annotation(NOW + 5).answered


@pytest.mark.parametrize(
    ("going", "changes", "stops"),
    [
        ([DATA], {}, False),
        ([SPACE], {"takes": [inside(BY_HAND)]}, False),
        (list(map(live, some(6))), {}, False),
        ([DATA], {"staying": ()}, True),
        ([DATA], {"baseline_render": None}, True),
    ],
)
def test_only_a_doubt_about_the_render_stops_the_sync(going, changes, stops):
    _, held = reviewed(*going, **changes)
    assert (bool(held.waiting), held.stops_sync) == (True, stops)


def test_the_set_has_every_object_and_the_dangerous_ones_first():
    _, held = reviewed(SPACE, *map(live, some(32)), live(obj("web", "Deployment")), DATA)
    assert [each.key for each in held.objects[:2]] == [DATA.key, SPACE.key]
    assert (len(held.waiting), held.unlisted) == (35, 0)


def test_a_huge_set_is_cut_to_size_and_what_was_not_shown_is_not_approved():
    going = [*map(live, some(600, "x" * 240)), DATA]
    _, held = reviewed(*going)
    assert len(json.dumps(with_held_set(application(), held, NOW).status)) < 300_000
    assert (held.objects[0].key, len(held.objects) + held.unlisted) == (DATA.key, len(going))
    assert 0 < held.unlisted < 600

    verdicts, _ = reviewed(*going, held=held.with_annotation(NOW + 5))
    assert {each.request.live.uid for each in verdicts if said(each) == "Permit"} == set(held.by_uid)
    rest = [each for each in going if each.uid not in held.by_uid]
    assert set(outcomes(*rest, held=held)) == {"Hold Shrink"}


def test_a_huge_cascade_shows_its_data_first_and_says_that_there_is_more():
    takes = [*(inside(live(each, tracked_by="")) for each in some(600)), inside(DATA)]
    [entry] = reviewed(SPACE, takes=takes)[1].objects
    assert entry.takes[0].key == DATA.key
    assert f"{len(takes) - len(entry.takes)} more objects" in " ".join(entry.sentences())


def test_an_approval_of_a_huge_cascade_does_not_cover_what_comes_beyond_its_list():
    takes = [inside(live(each, tracked_by="")) for each in some(600)]
    late = inside(live(obj("late", "Secret", helm_resource_policy="keep"), tracked_by="other"))
    assert outcomes(SPACE, takes=[*takes, late], held=answered(SPACE, takes=takes))[0].startswith("Hold")


@pytest.mark.parametrize("stored", ["", "{", "[]", '{"objects": [{"answer": {"action": "Delete", "user": "ada"}}]}'])
def test_a_damaged_set_approves_nothing(stored):
    held = held_set_of(application().with_status(conditions=[{"type": "lockstep/hold", "message": stored}]))
    assert outcomes(DATA, held=held) == ["Hold Data"]


def test_a_project_stays_held_while_its_child_app_is():
    app, project = child("team-app"), replace(live(obj("team")), key=ObjectKey(*APP_PROJECT, "argocd", "team"))
    apps = {app.key: AppInfo(project.key, 1, leaving=False)}
    _, held = reviewed(app, takes=[inside(DATA, child_options=options())], apps=apps)
    assert outcomes(project, app, apps=apps)[0] == "Permit"
    assert outcomes(project, app, apps=apps, held=held)[0] == "Hold InUse"
