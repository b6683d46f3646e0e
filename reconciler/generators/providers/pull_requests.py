"""The pullRequest generator."""

from msgspec import Struct

from reconciler.generators.access import Access, parse_spec
from reconciler.generators.providers.api import AbsentError
from reconciler.generators.providers.connect import connect
from reconciler.generators.providers.provider import PullRequest
from reconciler.generators.providers.text import matcher, slug
from reconciler.model.errors import LockstepError
from reconciler.model.objects import Obj


class RepositoryNotFoundError(LockstepError):
    """The provider knows no such repository. It says the same of one that the token may no longer see."""

    def __init__(self, message: str, *, may_continue: bool) -> None:
        super().__init__(message)
        self.may_continue = may_continue  # the generator's continueOnRepoNotFoundError


class _Filter(Struct, rename="camel"):
    branch_match: str = ""
    target_branch_match: str = ""
    title_match: str = ""


class _Spec(Struct, rename="camel"):
    filters: list[_Filter] = []
    continue_on_repo_not_found_error: bool = False


async def pull_requests(spec: Obj, access: Access) -> list[Obj]:
    parsed = parse_spec(spec, _Spec, "pullRequest")
    filters = [
        (matcher(each.branch_match), matcher(each.target_branch_match), matcher(each.title_match))
        for each in parsed.filters or [_Filter()]
    ]
    async with connect("pullRequest", spec, access) as provider:
        try:
            found = await provider.pull_requests()
        except AbsentError as error:
            raise RepositoryNotFoundError(str(error), may_continue=parsed.continue_on_repo_not_found_error) from None
    return [
        _parameters(pull) | ({"labels": pull.labels} if access.go else {})
        for pull in found
        if any(
            branch(pull.branch) and target(pull.target_branch) and title(pull.title)
            for branch, target, title in filters
        )
    ]


def _parameters(pull: PullRequest) -> Obj:
    return {
        "number": str(pull.number),
        "title": pull.title,
        "branch": pull.branch,
        "branch_slug": slug(pull.branch),
        "target_branch": pull.target_branch,
        "target_branch_slug": slug(pull.target_branch),
        "head_sha": pull.head_sha,
        "head_short_sha": pull.head_sha[:8],
        "head_short_sha_7": pull.head_sha[:7],
        "author": pull.author,
    }
