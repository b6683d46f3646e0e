"""The fields of an Application's source, read as leniently as Argo CD reads them."""

from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from reconciler.model.decoding import match_fields
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.objects import Obj

T = TypeVar("T")

# Without labels or annotations to modify, these do nothing.
_KUSTOMIZE_MODIFIERS = (
    *("force_common_labels", "label_without_selector", "label_include_templates"),
    *("force_common_annotations", "common_annotations_envsubst"),
)


class Fields(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Variable(Fields, frozen=True):
    name: str
    value: str = ""


class HelmParameter(Variable, frozen=True):
    force_string: bool = False


class HelmFileParameter(Fields, frozen=True):
    name: str
    path: str


class HelmSpec(Fields, frozen=True):
    value_files: tuple[str, ...] = ()
    ignore_missing_value_files: bool = False
    values: str = ""
    values_object: Obj | None = None
    parameters: tuple[HelmParameter, ...] = ()
    file_parameters: tuple[HelmFileParameter, ...] = ()
    release_name: str = ""
    namespace: str = ""
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()
    skip_crds: bool = False
    skip_tests: bool = False
    skip_schema_validation: bool = False
    pass_credentials: bool = False
    version: str = ""


class Replicas(Fields, frozen=True):
    name: str
    count: int | str


class KustomizePatch(Fields, frozen=True):
    path: str = ""
    patch: str = ""
    target: dict[str, str] | None = None
    options: dict[str, bool] | None = None


class KustomizeSpec(Fields, frozen=True):
    name_prefix: str = ""
    name_suffix: str = ""
    namespace: str = ""
    images: tuple[str, ...] = ()
    replicas: tuple[Replicas, ...] = ()
    common_labels: dict[str, str] = {}
    force_common_labels: bool = False
    label_without_selector: bool = False
    label_include_templates: bool = False
    common_annotations: dict[str, str] = {}
    force_common_annotations: bool = False
    common_annotations_envsubst: bool = False
    patches: tuple[KustomizePatch, ...] = ()
    components: tuple[str, ...] = ()
    ignore_missing_components: bool = False
    version: str = ""
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()


class JsonnetVariable(Variable, frozen=True):
    code: bool = False


class JsonnetSpec(Fields, frozen=True):
    ext_vars: tuple[JsonnetVariable, ...] = ()
    tlas: tuple[JsonnetVariable, ...] = ()
    libs: tuple[str, ...] = ()


class DirectorySpec(Fields, frozen=True):
    recurse: bool = False
    include: str = ""
    exclude: str = ""
    disable_extension_filter: bool = False
    jsonnet: JsonnetSpec = JsonnetSpec()


class PluginParameter(Fields, frozen=True):
    # In alphabetical order, as plugins know them from ARGOCD_APP_PARAMETERS.
    array: tuple[str, ...] | None = None
    map: dict[str, str] | None = None
    name: str = ""
    string: str | None = None


class PluginSpec(Fields, frozen=True):
    name: str = ""
    env: tuple[Variable, ...] = ()
    parameters: tuple[PluginParameter, ...] = ()


class Source(Fields, frozen=True):
    repo_url: str = msgspec.field(default="", name="repoURL")
    path: str = ""
    chart: str = ""
    target_revision: str = ""
    tag_prefix: str = ""
    ref: str = ""
    name: str = ""
    helm: HelmSpec | None = None
    kustomize: KustomizeSpec | None = None
    directory: DirectorySpec | None = None
    plugin: PluginSpec | None = None


_SOURCE_SHAPE = inspect.type_info(Source)


def convert(fields: Obj, model: type[T], origin: str, failure: type[LockstepError] = InvalidSpecError) -> T:
    """`fields` come from `file_fields` or `application_fields`."""
    try:
        return msgspec.convert(fields, model)
    except msgspec.ValidationError as error:
        raise failure(f"{origin}: {str(error).replace('`$.', '`')}") from None


def file_fields(fields: Obj, model: type) -> tuple[Obj, list[str]]:
    """The model's fields that are not null, and a problem for each unknown one.

    Argo CD reads files in any case. Its Image Updater relies on that: it writes `forcestring`.
    """
    matched, problems = match_fields(fields, model)
    return _without_nulls(matched), problems


def application_fields(source: Obj) -> tuple[Obj, list[str]]:
    """As `file_fields`, but case matters: the API server drops a field of an Application that is in another case."""
    problems: list[str] = []

    def known(value: Any, shape: inspect.Type, path: str) -> Any:
        match shape, value:
            case inspect.UnionType(), _:
                return known(value, shape.types[0], path)
            case inspect.VarTupleType(), list():
                return [known(item, shape.item_type, path) for item in value]
            case inspect.StructType(), dict():
                types = {each.encode_name: each.type for each in shape.fields}
                problems.extend(f"{path}{name} is not a known field" for name in value if name not in types)
                return {
                    name: known(item, types[name], f"{path}{name}.") for name, item in value.items() if name in types
                }
        return value

    return _without_nulls(known(source, _SOURCE_SHAPE, "")), list(dict.fromkeys(problems))


def without_empty_blocks(fields: Obj) -> Obj:
    """`helm: {}` or `directory: {recurse: false}` in an Application chooses no tool. `plugin: {}` does."""
    source = convert(fields, Source, "source")
    modifiers = {name: getattr(source.kustomize, name, False) for name in _KUSTOMIZE_MODIFIERS}
    kustomize = msgspec.structs.replace(KustomizeSpec(), **modifiers)
    empty = {"helm": HelmSpec(), "kustomize": kustomize, "directory": DirectorySpec()}
    return {name: value for name, value in fields.items() if name not in empty or getattr(source, name) != empty[name]}


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_patch(merged.get(name), value)
    return merged


def _without_nulls(value: Any) -> Any:
    """A null field is an absent one, except among Helm values, where it removes a default of the chart."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {k: v if k == "valuesObject" else _without_nulls(v) for k, v in value.items() if v is not None}
