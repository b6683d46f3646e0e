"""Finds out whether an object can be pruned ahead of what replaces it. `deletion.authorize` judges what is found."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from http import HTTPStatus

import msgspec

from queues.tasks import for_each
from reconciler.cluster.direct_reader import DirectReader
from reconciler.deletion.evidence import Refusal
from reconciler.diff.desired import Manifest
from reconciler.kube.apply import apply_options, create
from reconciler.kube.errors import KubeError, suppress_status
from reconciler.model.objects import GroupKind, Obj, ObjectKey, dig, mappings
from reconciler.model.options import Options

_SERVICE = GroupKind("", "Service")
_NEEDED_BY_PODS = {GroupKind("", kind) for kind in ("ConfigMap", "Secret", "ServiceAccount")}


async def users_among(
    workloads: Sequence[ObjectKey], going: Sequence[ObjectKey], reader: DirectReader
) -> Mapping[ObjectKey, ObjectKey]:
    """For each object that one of these workloads still names, that workload. It could start no Pod without it."""
    needed = [key for key in going if key.group_kind in _NEEDED_BY_PODS]
    users = {}
    for user, body in (await reader.get_all(workloads) if needed else {}).items():
        spec = msgspec.json.encode(dig(body, "spec"))
        for key in needed:
            if key.namespace == user.namespace and (
                f'"{key.name}"'.encode() in spec or not isinstance(body, dict | None)
            ):
                users[key] = user
    return users


async def refusals_of(
    creations: Sequence[tuple[Manifest, Options]], going: Sequence[ObjectKey], reader: DirectReader
) -> Mapping[ObjectKey, Refusal]:
    found: dict[ObjectKey, Refusal] = {}

    async def try_out(creation: tuple[Manifest, Options]) -> None:
        manifest, options = creation
        alike = [each for each in going if each.group_kind == manifest.key.group_kind]
        # One refusal puts off every prune; only what may replace an object needs its own answer.
        if (alike or not found) and (refusal := await _refusal_of(manifest, options, alike, reader)):
            found[manifest.key] = refusal

    await for_each(creations, try_out)
    return found


async def _refusal_of(
    manifest: Manifest, options: Options, alike: Sequence[ObjectKey], reader: DirectReader
) -> Refusal | None:
    key, new = manifest.key, manifest.decode()
    if (error := await _dry_run(new, options, reader)) is None:
        return None
    bodies = await reader.get_all(alike) if key.group_kind == _SERVICE else {}
    in_the_way = {old for old, body in bodies.items() if not _addresses(body).isdisjoint(_addresses(new))}
    # The server names only the first address that is taken, so the rest of the Service is tried without theirs.
    freed = {address for old in in_the_way for address in _addresses(bodies[old])}
    if rest := await _dry_run(_without_addresses(new, freed), options, reader) if freed else error:
        others = {old for old in alike if _frees_quota(old, bodies.get(old), key, str(rest)) or _names(rest, old, key)}
        return Refusal(str(rest), rest.transient, in_the_way | others if others else frozenset())
    return Refusal(str(error), error.transient, in_the_way)


async def _dry_run(obj: Obj, options: Options, reader: DirectReader) -> KubeError | None:
    if (resource := reader.discovery.resource(obj["apiVersion"], obj["kind"])) is None:
        return KubeError("its kind is not served")
    try:
        with suppress_status(HTTPStatus.CONFLICT):  # the name is checked last
            await create(reader.writer, resource, obj, replace(apply_options(options), dry_run=True))
    except KubeError as error:
        return error
    return None


def _addresses(service: object) -> set[str]:
    ports = (port.get("nodePort") for port in mappings(service, "spec", "ports"))
    found = (*ports, dig(service, "spec", "healthCheckNodePort"), dig(service, "spec", "clusterIP"))
    return {str(each) for each in found if each and each != "None"}


def _without_addresses(service: Obj, addresses: set[str]) -> Obj:
    def without(part: Obj, names: Sequence[str]) -> Obj:
        return part if str(part.get(names[0])) not in addresses else {k: v for k, v in part.items() if k not in names}

    spec = without(without(service["spec"], ("clusterIP", "clusterIPs")), ("healthCheckNodePort",))
    return service | {"spec": spec | {"ports": [without(port, ("nodePort",)) for port in mappings(spec, "ports")]}}


# Quotas and admission webhooks refuse in words alone.


def _frees_quota(old: ObjectKey, body: object, new: ObjectKey, refusal: str) -> bool:
    """Only counts are understood. For any other quota the old object stays, and the sync fails with the refusal."""
    match = re.search(r"exceeded quota: .*, requested: (\S+), used: (\S+), limited: (\S+)", refusal)
    if match is None or old.namespace != new.namespace:
        return False
    requested, used, limited = (dict(re.findall(r"([^,=]+)=(\d+)(?=,|$)", each)) for each in match.groups())
    freed = {
        "services.nodeports": sum("nodePort" in port for port in mappings(body, "spec", "ports")),
        "services.loadbalancers": int(dig(body, "spec", "type") == "LoadBalancer"),
    }
    counts = (name for name in requested.keys() & used.keys() & limited.keys() if _is_count(name, old) or name in freed)
    fitting = [
        name for name in counts if int(used[name]) - freed.get(name, 1) + int(requested[name]) <= int(limited[name])
    ]
    return len(fitting) == match[1].count("=")


def _is_count(resource: str, key: ObjectKey) -> bool:
    return resource.startswith("count/") or resource == f"{key.kind.lower()}s"


def _names(refusal: KubeError, old: ObjectKey, new: ObjectKey) -> bool:
    """As an Ingress controller does with the Ingress that has a host name."""
    return old != new and bool(
        re.search(rf"(?<![\w-]){old.namespace}/{re.escape(old.name)}(?![.:]?[\w-])", str(refusal))
    )
