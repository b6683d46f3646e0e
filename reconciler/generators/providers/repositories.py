"""The scmProvider generator.

As in Argo CD, filters work in two steps. Those that name only repositories and labels choose repositories. Those that
also name branches or paths then choose among the branches of these. Within a step, any one filter is enough.
"""

from msgspec import Struct

from queues.tasks import for_each
from reconciler.generators.access import Access, parse_spec
from reconciler.generators.parameters import normalized
from reconciler.generators.providers.connect import connect
from reconciler.generators.providers.provider import Branch, Provider, Repository
from reconciler.generators.providers.text import matcher
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj


class _FilterSpec(Struct, rename="camel"):
    repository_match: str | None = None
    label_match: str | None = None
    branch_match: str | None = None
    paths_exist: list[str] | None = None
    paths_do_not_exist: list[str] | None = None


class _Spec(Struct, rename="camel"):
    filters: list[_FilterSpec] = []
    clone_protocol: str = ""


class _Filter:
    def __init__(self, spec: _FilterSpec) -> None:
        self.is_for_branches = (spec.branch_match, spec.paths_exist, spec.paths_do_not_exist) != (None, None, None)
        self.fits_name = matcher(spec.repository_match or "")
        self._fits_label = None if spec.label_match is None else matcher(spec.label_match)
        self._fits_branch = matcher(spec.branch_match or "")
        self._paths = [(path, True) for path in spec.paths_exist or ()]
        self._paths += [(path, False) for path in spec.paths_do_not_exist or ()]

    def fits_repository(self, repository: Repository) -> bool:
        return self.fits_name(repository.name) and (
            not self._fits_label or any(map(self._fits_label, repository.labels))
        )

    async def fits_branch(self, provider: Provider, repository: Repository, branch: Branch) -> bool:
        if not self.fits_repository(repository) or not self._fits_branch(branch.name):
            return False
        for path, is_wanted in self._paths:
            if await provider.has_path(repository, branch, path.strip("/")) != is_wanted:
                return False
        return True


async def repositories(spec: Obj, access: Access) -> list[Obj]:
    parsed = parse_spec(spec, _Spec, "scmProvider")
    if parsed.clone_protocol not in ("", "ssh", "https"):
        raise InvalidSpecError(f"cloneProtocol must be ssh or https, not {parsed.clone_protocol!r}")
    filters, anything = [_Filter(each) for each in parsed.filters if each != _FilterSpec()], [_Filter(_FilterSpec())]
    for_repositories = [each for each in filters if not each.is_for_branches] or anything
    for_branches = [each for each in filters if each.is_for_branches] or anything
    steps = for_repositories, for_branches
    found: dict[int, list[Obj]] = {}

    async def visit(repository: Repository) -> None:
        repository = repository._replace(labels=await provider.labels(repository))
        if not all(any(each.fits_repository(repository) for each in step) for step in steps):
            return
        for branch in await provider.branches(repository):
            for each in for_branches:
                if await each.fits_branch(provider, repository, branch):
                    found[repository.id].append(_parameters(repository, branch, parsed.clone_protocol))
                    break

    async with connect("scmProvider", spec, access) as provider:
        # No request is spent on a repository that its name rules out.
        listed = await provider.repositories()
        named = [one for one in listed if all(any(each.fits_name(one.name) for each in step) for step in steps)]
        found |= {repository.id: [] for repository in named}  # in the provider's order
        await for_each(named, visit, at_once=provider.api.at_once)
    return [parameters for each in found.values() for parameters in each]


def _parameters(repository: Repository, branch: Branch, protocol: str) -> Obj:
    return {
        "organization": repository.organization,
        "repository": repository.name,
        "repository_id": repository.id,
        "url": repository.https_url if protocol == "https" else repository.ssh_url,
        "branch": branch.name,
        "sha": branch.sha,
        "short_sha": branch.sha[:8],
        "short_sha_7": branch.sha[:7],
        "labels": ",".join(repository.labels),
        "branchNormalized": normalized(branch.name),
    }
