"""Runs a set's generators, and fills its template with their parameters.

If any generator or template fails, so does the whole generation. A part of an answer would read as a removal.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import msgspec
from anyio.lowlevel import checkpoint

from reconciler.cluster.context import find_cluster
from reconciler.generators.access import Access
from reconciler.generators.clusters import cluster_parameters, list_cluster_secrets
from reconciler.generators.git import GitSpec, git_parameters, list_paths
from reconciler.generators.http import Http
from reconciler.generators.parameters import combined, flattened, merged
from reconciler.generators.plugin import plugin_parameters
from reconciler.generators.providers.pull_requests import RepositoryNotFoundError, pull_requests
from reconciler.generators.providers.repositories import repositories
from reconciler.generators.templates import StringMap, Syntax, TemplateError, expand, expand_known
from reconciler.kube import crds
from reconciler.kube.client import KubeClient
from reconciler.kube.resource import APPLICATIONS
from reconciler.model.application import RESOURCES_FINALIZER, Application, convert
from reconciler.model.application_set import ApplicationSet, leaves_of, set_param
from reconciler.model.decoding import parse_bool
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.objects import Obj, dig, text
from reconciler.model.pods import Selector
from reconciler.model.render import RenderRequest
from reconciler.model.repo_urls import host_of
from reconciler.sets.plan import Generation, Planner
from reconciler.sets.template import as_stored, filled_from, normalized_app, patched, template_schema
from reconciler.settings import ClusterSecret, Settings
from reconciler.sources.renderer import Renderer
from reconciler.sources.tree import Tree
from reconciler.sources.yamlread import read_documents, read_mapping

MOST_APPS = 10_000
KINDS = ("list", "clusters", "git", "matrix", "merge", "pullRequest", "scmProvider", "plugin")


@cache
def schema_of_template() -> Obj:
    [version] = crds.manifest("application")["spec"]["versions"]
    return template_schema(version["schema"]["openAPIV3Schema"]["properties"]["spec"])


def planner_for(appset: ApplicationSet, settings: Settings) -> Planner:
    def check(app: Application) -> None:
        settings.project(app.project)
        find_cluster(app.spec.destination, settings)

    return Planner(appset, settings.params, schema_of_template(), check)


@dataclass(frozen=True)
class Generators:
    renderer: Renderer
    http: Http
    client: KubeClient | None  # None offline
    control_namespace: str
    local_tree: Callable[[str], Tree | None] = lambda _: None  # stands in for the repository of that URL

    async def generate(
        self, appset: ApplicationSet, settings: Settings, *, not_before: float, uncached: bool
    ) -> Generation:
        """Git is listed after `not_before`, on anyio's clock. Raises LockstepError."""
        if settings.fatal:
            raise InvalidSpecError(f"nothing is generated until this is mended: {settings.fatal}")
        go = appset.spec.go_template
        access = Access(settings, self.client, self.control_namespace, *appset.key, go, uncached, self.http)
        run, apps = _Run(self, appset, access, Syntax(go, appset.spec.go_template_options), not_before), list[Obj]()
        for index, generator in enumerate(appset.spec.generators):
            try:
                kinds = _kinds(generator)
                results = [await run.selected(kind, generator[kind], generator) for kind in kinds]
                _check_count(len(apps) + sum(map(len, results)))
            except LockstepError as error:
                error.args = (f"generators[{index}]: {error}",)
                raise
            for kind, params in zip(kinds, results, strict=True):
                apps += await run.applications(dig(generator, kind, "template"), params)
        are_previews = all("pullRequest" in dict(leaves_of(each)) for each in appset.spec.generators)
        return Generation(apps, run.pull_requests if are_previews else None, run.unseen)


def _kinds(generator: Obj) -> list[str]:
    kinds = [kind for kind, spec in generator.items() if kind != "selector" and spec is not None]
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise InvalidSpecError(f"the {unknown[0]} generator is not supported; these are: {', '.join(KINDS)}")
    if not kinds:  # the CRD drops one whose name is misspelt
        raise InvalidSpecError(f"it names none of these generators: {', '.join(KINDS)}")
    if malformed := [kind for kind in kinds if not isinstance(generator[kind], dict)]:
        raise InvalidSpecError(f"{malformed[0]} must be a mapping")
    return kinds


def _check_count(count: int) -> None:
    if count > MOST_APPS:
        raise InvalidSpecError(f"it gives more than the limit of {MOST_APPS:,} sets of parameters")


@dataclass
class _Run:
    """One generation. It asks each source once, so all of its parts go by the same commit and the same lists."""

    generators: Generators
    appset: ApplicationSet
    access: Access
    syntax: Syntax
    not_before: float
    pull_requests: frozenset[str] | None = None  # None until a provider has been asked
    unseen: frozenset[str] = frozenset()
    _answers: dict[bytes, Any] = field(default_factory=dict)

    async def applications(self, own_template: Obj | None, params: Sequence[Obj]) -> list[Obj]:
        spec, schema = self.appset.spec, schema_of_template()
        template = as_stored(filled_from(spec.template, own_template), schema)
        # As in Argo CD, a template that gets no parameters is taken as it is, and gets no finalizer.
        patching = {"templatePatch": spec.template_patch}
        filled = iter(await self._expand(template | patching, [each for each in params if each]))
        [unfilled] = await self._expand(patching, [{}]) if not all(params) else [patching]
        apps = []
        for each in params:
            app = dict(next(filled) if each else template | unfilled)
            patch = app.pop("templatePatch")
            if each and not spec.sync_policy.preserve_resources_on_deletion:
                app = app | {"metadata": {"finalizers": [RESOURCES_FINALIZER]} | app["metadata"]}
            try:
                app = patched(app, read_mapping(patch.encode(), "templatePatch"), schema) if patch else app
                app = normalized_app(app, schema)
            except LockstepError as error:
                raise TemplateError(f"{text(app, 'metadata', 'name')}: {error}") from None
            app["metadata"]["namespace"] = self.appset.key.namespace  # a set reaches into no other
            apps.append({"apiVersion": APPLICATIONS.api_version, "kind": APPLICATIONS.kind} | app)
            if len(apps) % 100 == 0:
                await checkpoint()
        return apps

    async def selected(self, kind: str, spec: Obj, generator: Obj) -> list[Obj]:
        """The parameters that pass the generator's post selector."""
        selector = Selector.from_spec(generator.get("selector"))
        params = await self._parameters(kind, {name: value for name, value in spec.items() if name != "template"})
        return [each for each in params if selector.matches(flattened(each))] if selector != Selector() else params

    async def _parameters(self, kind: str, spec: Obj) -> list[Obj]:
        if kind == "matrix":
            return await self._matrix(_inner(kind, spec))
        if kind == "merge":
            return await self._merge(_inner(kind, spec), convert(spec.get("mergeKeys") or [], list[str], "mergeKeys"))
        if kind == "list":
            return _elements(spec, go=self.syntax.go)
        source = {name: value for name, value in spec.items() if name != "values"}
        params: list[Obj] = await self._once((kind, source), lambda: self._ask(kind, source))
        _check_count(len(params))
        params = await self._with_values(params, convert(spec.get("values") or {}, dict[str, str], f"{kind}.values"))
        return [{"clusters": params}] if kind == "clusters" and spec.get("flatList") else params

    async def _ask(self, kind: str, spec: Obj) -> list[Obj]:
        match kind:
            case "clusters":
                return cluster_parameters(spec, await self._once("secrets", self._cluster_secrets), go=self.syntax.go)
            case "git":
                return await self._git(convert(spec, GitSpec, "git"))
            case "plugin":
                return await plugin_parameters(spec, self.access)
            case "scmProvider":
                return await repositories(spec, self.access)
        try:
            found = await pull_requests(spec, self.access)
        except RepositoryNotFoundError as error:
            if not error.may_continue:
                raise
            found, self.unseen = [], self.unseen | {str(error)}
        place = msgspec.json.encode(spec, order="sorted").decode()
        self.pull_requests = (self.pull_requests or frozenset()) | {f"{place}#{each['number']}" for each in found}
        return found

    async def _matrix(self, inner: Sequence[tuple[str, Obj]]) -> list[Obj]:
        if len(inner) != 2:
            raise InvalidSpecError(f"a matrix needs exactly two generators, and has {len(inner)}")
        (first_kind, first), (kind, second) = inner
        rows = await self.selected(first_kind, first[first_kind], first)
        filled = iter(await self._filled_generators(kind, second[kind], [row for row in rows if row]))
        specs = [next(filled) if row else second[kind] for row in rows]
        keys = [msgspec.json.encode(spec, order="sorted") for spec in specs]
        columns = {
            key: await self.selected(kind, spec, second) for key, spec in dict(zip(keys, specs, strict=True)).items()
        }
        _check_count(sum(len(columns[key]) for key in keys))
        pairs = zip(rows, keys, strict=True)
        return [combined(row, each, go=self.syntax.go) for row, key in pairs for each in columns[key]]

    async def _filled_generators(self, kind: str, spec: Obj, rows: Sequence[Obj]) -> list[Obj]:
        """A matrix's second generator may use the first one's parameters. Any `values` may also use its own, later."""
        fields, values = deepcopy(spec), []
        for _, leaf in leaves_of({kind: fields}):
            leaf.pop("template", None)
            values.append(leaf.pop("values", None))
        specs: list[Obj] = await self._expand(fields, rows)
        if any(values):
            known = await expand_known(self.generators.renderer, values, rows, self.syntax)
            for filled, maps in zip(specs, known, strict=True):
                for (_, leaf), each in zip(leaves_of({kind: filled}), maps, strict=False):
                    leaf["values"] = each
        return specs

    async def _merge(self, inner: Sequence[tuple[str, Obj]], keys: Sequence[str]) -> list[Obj]:
        if len(inner) < 2 or not keys:
            raise InvalidSpecError("a merge needs mergeKeys, and two or more generators")
        return merged([await self.selected(kind, each[kind], each) for kind, each in inner], keys, go=self.syntax.go)

    async def _with_values(self, params: list[Obj], values: dict[str, str]) -> list[Obj]:
        if not values:
            return params
        filled = await self._expand(list(values.values()), params)
        maps = (StringMap(zip(values, each, strict=True)) for each in filled)
        added = ({"values": each} if self.syntax.go else flattened({"values": each}) for each in maps)
        return [each | more for each, more in zip(params, added, strict=True)]

    async def _cluster_secrets(self) -> Sequence[ClusterSecret]:
        client, known = self.generators.client, self.access.settings.cluster_secrets
        return (
            await list_cluster_secrets(client, self.access.control_namespace)
            if client and self.access.uncached
            else known
        )

    async def _git(self, spec: GitSpec) -> list[Obj]:
        renderer, settings = self.generators.renderer, self.access.settings
        new_globs = bool(parse_bool(set_param(settings.params, "enable.new.git.file.globbing")))

        async def read(tree: Tree) -> list[Obj]:
            follow = new_globs and not spec.directories
            question = "files", spec.repo_url, spec.revision, follow
            paths = await self._once(question, lambda: list_paths(tree, follow_links=follow))
            return await git_parameters(spec, tree, paths, go=self.syntax.go, new_globs=new_globs)

        if local := self.generators.local_tree(spec.repo_url):
            return await read(local)
        request = self._request_for(spec)
        [commit] = await self._once(request.sources, lambda: renderer.resolve(request, not_before=self.not_before))
        return await renderer.read_tree(request, commit, read, fresh=self.access.uncached)

    def _request_for(self, spec: GitSpec) -> RenderRequest:
        """With a templated project, only credentials that belong to no project are used."""
        name, permitted = text(self.appset.spec.template, "spec", "project") or "default", ("*",)
        source = {"repoURL": spec.repo_url, "targetRevision": spec.revision, "path": "."}
        is_local = not host_of(spec.repo_url) and self.appset.key.namespace != self.access.control_namespace
        if is_local:
            raise InvalidSpecError("a set outside the control namespace may not read a repository on the local disk")
        if "{{" in name or self.generators.client is None:
            return RenderRequest(self.appset.key.name, "", "", "", (source,), permitted_repos=permitted)
        project = self.access.settings.project(name)
        if refusal := project.refuse_unenforceable():
            raise InvalidSpecError(refusal)
        return RenderRequest(self.appset.key.name, "", name, "", (source,), permitted_repos=project.source_repos)

    async def _expand(self, value: Any, params: Sequence[Obj]) -> list[Any]:
        return await expand(self.generators.renderer, value, params, self.syntax)

    async def _once(self, question: object, ask: Callable[[], Awaitable[Any]]) -> Any:
        key = msgspec.json.encode(question, order="sorted")
        with suppress(KeyError):
            return self._answers[key]
        self._answers[key] = await ask()
        return self._answers[key]


def _inner(outer: str, spec: Obj) -> list[tuple[str, Obj]]:
    """Each generator of a matrix or a merge, with its kind."""
    generators = convert(spec.get("generators") or [], list[Obj], f"{outer}.generators")
    if any(len(_kinds(each)) > 1 for each in generators):
        raise InvalidSpecError(f"each entry of {outer}.generators may name only one generator")
    return [(_kinds(each)[0], each) for each in generators]


def _elements(spec: Obj, *, go: bool) -> list[Obj]:
    elements = convert(spec.get("elements") or [], list[Obj], "list.elements")
    if not go:
        for each in elements:
            convert({name: value for name, value in each.items() if name != "values"}, dict[str, str], "a list element")
            convert(each.get("values", {}), dict[str, str], "the values of a list element")
        elements = [dict(flattened(each)) for each in elements]
    documents = read_documents(convert(spec.get("elementsYaml") or "", str, "elementsYaml").encode(), "elementsYaml")
    return elements + convert((documents and documents[0].value) or [], list[Obj], "elementsYaml")
