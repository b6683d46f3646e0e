"""The plugin generator: asks the service that a ConfigMap names for parameters."""

import msgspec
from msgspec import Struct

from reconciler.generators.access import Access, parse_spec, value_of
from reconciler.generators.http import MAX_BODY
from reconciler.generators.parameters import flattened
from reconciler.kube.resource import CONFIG_MAPS, SECRETS
from reconciler.model.decoding import match_fields
from reconciler.model.errors import LockstepError
from reconciler.model.objects import Obj, dig, text
from reconciler.settings import MAIN_SECRET
from reconciler.sources.transport import Request, parse_url, shown

_TIMEOUT, _LONGEST_TIMEOUT = 30, 300  # seconds
_AT_ONCE = 4


class _Named(Struct):
    name: str


class _Input(Struct):
    parameters: Obj = {}


class _Spec(Struct, rename="camel"):
    config_map_ref: _Named
    input: _Input | None = None


class _Output(Struct):
    parameters: list[Obj]


class _Answer(Struct):
    output: _Output


async def plugin_parameters(spec: Obj, access: Access) -> list[Obj]:
    name = parse_spec(spec, _Spec, "plugin").config_map_ref.name
    given = dig(spec, "input", "parameters") or {}  # as written, with its nulls
    config = await access.read(CONFIG_MAPS, access.control_namespace, name)
    base = value_of(config, "baseUrl").rstrip("/")
    request = Request(
        parse_url(f"{base}/api/v1/getparams.execute"),
        access.settings.credentials.anonymous(base),
        MAX_BODY,
        f"Bearer {await _token(config, access)}",
        method="POST",
        headers={"Content-Type": "application/json"},
        body=msgspec.json.encode({"applicationSetName": access.name, "input": {"parameters": given} if given else {}}),
        silence=_timeout(config),
    )
    reply = (await access.http.send(request, f"plugin {name}", at_once=_AT_ONCE)).checked()
    try:
        # A plugin in Go may spell the fields `Output` and `Parameters`.
        found = msgspec.convert(match_fields(msgspec.json.decode(reply.body), _Answer)[0], _Answer).output.parameters
        return [
            (each if access.go else flattened(each)) | {"generator": {"input": {"parameters": given}}} for each in found
        ]
    except (ValueError, RecursionError) as error:
        raise LockstepError(
            f'{shown(reply.url)} did not answer with {{"output": {{"parameters": [...]}}}}: {error}'
        ) from None


async def _token(config: Obj, access: Access) -> str:
    reference = value_of(config, "token")
    if not reference.startswith("$"):  # not quoted, since it may be the token itself
        raise LockstepError(f"the token in ConfigMap {config['metadata']['name']} must be $KEY or $SECRET:KEY")
    secret, _, key = reference[1:].rpartition(":")
    return value_of(await access.read(SECRETS, access.control_namespace, secret or MAIN_SECRET), key)


def _timeout(config: Obj) -> float:
    seconds = text(config, "data", "requestTimeout").strip() or "0"
    if not seconds.isdecimal():
        raise LockstepError(f"requestTimeout in ConfigMap {config['metadata']['name']} must be a number of seconds")
    return min(float(seconds), _LONGEST_TIMEOUT) or _TIMEOUT
