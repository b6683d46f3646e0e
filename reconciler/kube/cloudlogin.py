"""Stands in for `argocd-k8s-auth`: prints an ExecCredential for EKS, GKE or AKS.

It runs as a child process, and imports a cloud's library only to log in, so the controller never pays for one in
memory. The libraries' errors may quote a request or a reply, so a failure is told only by its type and error code.
"""

import base64
import json
import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

COMMAND = "argocd-k8s-auth"
EXPLAINED = 3  # the exit status when stdout holds a reason that is safe to show

_LIBRARIES = {"aws": "botocore", "gcp": "google.auth", "azure": "msal"}
_AWS_FLAGS = ("--cluster-name", "--role-arn", "--profile")
_TIMEOUT = 10

_EKS_TOKEN_SECONDS = 15 * 60  # from its signing, whatever the URL says
_EKS_CLOCK_SKEW = 60
# Without the second, GKE knows a service account by its number, and RBAC rules for its address do not match.
_GKE_SCOPES = ("https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/userinfo.email")
_AKS_APPLICATION = "6dae42f8-4368-4678-94ff-3960e28e3630"
_AZURE_METHODS = ("workloadidentity", "spn", "msi")
_AZURE_AUTHORITIES = {
    "azurechinacloud": "https://login.chinacloudapi.cn",
    "azureusgovernment": "https://login.microsoftonline.us",
    "azureusgovernmentcloud": "https://login.microsoftonline.us",
}
_AZURE_OLDER_NAMES = {
    "AZURE_CLIENT_ID": "AAD_SERVICE_PRINCIPAL_CLIENT_ID",
    "AZURE_CLIENT_SECRET": "AAD_SERVICE_PRINCIPAL_CLIENT_SECRET",
    "AZURE_CLIENT_CERTIFICATE_PATH": "AAD_SERVICE_PRINCIPAL_CLIENT_CERTIFICATE",
    "AZURE_CLIENT_CERTIFICATE_PASSWORD": "AAD_SERVICE_PRINCIPAL_CLIENT_CERTIFICATE_PASSWORD",
}


class LoginError(Exception):
    """Its text holds no credential."""


class _Token(NamedTuple):
    value: str
    expires_at: float


def check_supported(args: Sequence[str], env: Mapping[str, str]) -> None:
    """Raises LoginError. Needs no library and no network."""
    cloud = args[0] if args else ""
    if cloud not in _LIBRARIES:
        raise LoginError(f"the subcommand {_word(cloud)} is not supported: use aws, gcp or azure")
    flags = _flags(args)
    if cloud == "aws" and not flags.get("--cluster-name"):
        raise LoginError("--cluster-name is missing")
    if cloud == "azure":
        method = _azure_method(env)
        if method not in _AZURE_METHODS:
            raise LoginError(f"AAD_LOGIN_METHOD {_word(method)} is not supported: use workloadidentity, spn or msi")
        if method == "spn" and env.get("AAD_IS_POP_TOKEN_ENABLED", "").lower() in ("1", "t", "true"):
            raise LoginError("AAD_IS_POP_TOKEN_ENABLED is not supported")


def check_installed(cloud: str) -> None:
    """Raises LoginError. Loads no library."""
    library = _LIBRARIES[cloud]
    if not (find_spec(library.partition(".")[0]) and find_spec(library)):
        raise LoginError(f"{library} is not installed. To fix: pip install 'lockstep-cd[cloud]'")


def _flags(args: Sequence[str]) -> dict[str, str]:
    flags, rest = {}, iter(args[1:])
    for arg in rest:
        if arg.startswith("-"):  # Argo CD's command ignores other words
            name, has_value, value = arg.partition("=")
            if args[0] != "aws" or name not in _AWS_FLAGS:
                raise LoginError(f"the flag {_word(name)} is not supported")
            if (given := value if has_value else next(rest, None)) is None:
                raise LoginError(f"{name} has no value")
            flags[name] = given
    return flags


def _word(text: object) -> str:
    """A name or an error code. Anything else might be a credential in the wrong place."""
    if not text:
        return "(none)"
    return text if isinstance(text, str) and re.fullmatch(r"[A-Za-z_.-]{1,40}", text) else "***"


def _eks_token(flags: Mapping[str, str]) -> _Token:
    import botocore.session
    from botocore.config import Config
    from botocore.exceptions import ClientError, NoCredentialsError, NoRegionError, ProfileNotFound

    # botocore knows only the second name. Argo CD prefers the first.
    if region := os.environ.get("AWS_REGION"):
        os.environ["AWS_DEFAULT_REGION"] = region
    session = botocore.session.Session(profile=flags.get("--profile") or None)
    session.set_default_client_config(
        Config(connect_timeout=_TIMEOUT, read_timeout=_TIMEOUT, retries={"mode": "standard", "total_max_attempts": 2})
    )
    try:
        return _sign_for_eks(session, flags["--cluster-name"], flags.get("--role-arn", ""))
    except ClientError as error:
        code = _word(error.response.get("Error", {}).get("Code"))
        raise LoginError(f"AWS refused {error.operation_name}: {code}") from None
    except ProfileNotFound:
        raise LoginError("the AWS profile is not in AWS_CONFIG_FILE or AWS_SHARED_CREDENTIALS_FILE") from None
    except NoCredentialsError:
        raise LoginError("no AWS credentials were found: set up IRSA, Pod Identity or a profile") from None
    except NoRegionError:
        raise LoginError("no AWS region was found: set AWS_REGION") from None


def _sign_for_eks(session: Any, cluster: str, role: str) -> _Token:
    """The token is a signed request to STS, which EKS sends to learn who signed it."""
    sts = session.create_client("sts")
    if role:
        keys = sts.assume_role(RoleArn=role, RoleSessionName="lockstep", DurationSeconds=900)["Credentials"]
        session.set_credentials(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"])
        sts = session.create_client("sts")

    def name_cluster(request: Any, **_: object) -> None:
        request.headers["x-k8s-aws-id"] = cluster

    sts.meta.events.register("before-sign.sts.GetCallerIdentity", name_cluster)
    expires_at = time.time() + _EKS_TOKEN_SECONDS
    url = sts.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
    # The token dies with the keys that signed it. botocore has no public name for their expiry.
    if keys_expire := keys["Expiration"] if role else getattr(session.get_credentials(), "_expiry_time", None):
        expires_at = min(expires_at, keys_expire.timestamp())
    return _Token(
        "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("="), expires_at - _EKS_CLOCK_SKEW
    )


def _gke_token(_: Mapping[str, str]) -> _Token:
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError, OAuthError, RefreshError
    from google.auth.transport.requests import Request

    # Else the library looks the project up, which takes a permission that a login does not need.
    os.environ["GOOGLE_CLOUD_PROJECT"] = os.environ.get("GOOGLE_CLOUD_PROJECT") or "unused"
    send = Request()

    def request(*args: Any, **options: Any) -> Any:
        return send(*args, **options | {"timeout": options.get("timeout") or _TIMEOUT})

    try:
        credentials: Any = google.auth.default(scopes=_GKE_SCOPES)[0]
        credentials.refresh(request)
    except DefaultCredentialsError:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise LoginError("the file in GOOGLE_APPLICATION_CREDENTIALS is missing or not valid") from None
        raise LoginError(
            "no Google credentials were found: set up Workload Identity or GOOGLE_APPLICATION_CREDENTIALS"
        ) from None
    except (RefreshError, OAuthError) as error:
        code = re.search(r"\b(?:invalid|unauthorized|access)_[a-z]{4,10}\b|PERMISSION_DENIED|Status: \d{3}", str(error))
        raise LoginError(f"Google gave no token: {code[0] if code else _types_of(error)}") from None
    return _Token(credentials.token, credentials.expiry.replace(tzinfo=UTC).timestamp())


def _aks_token(_: Mapping[str, str]) -> _Token:
    import msal
    import requests

    env, asked_at = os.environ, time.time()
    resource = (env.get("AAD_SERVER_APPLICATION_ID") or _AKS_APPLICATION).removesuffix("/.default").rstrip("/")
    if _azure_method(env) == "msi":
        client_id = _azure_setting("AZURE_CLIENT_ID")
        identity = (
            msal.UserAssignedManagedIdentity(client_id=client_id) if client_id else msal.SystemAssignedManagedIdentity()
        )
        managed = msal.ManagedIdentityClient(identity, http_client=requests.Session())
        reply = managed.acquire_token_for_client(resource=resource)
    else:
        authority = env.get("AZURE_AUTHORITY_HOST") or _AZURE_AUTHORITIES.get(
            env.get("AAD_ENVIRONMENT_NAME", "").lower(), "https://login.microsoftonline.com"
        )
        application = msal.ConfidentialClientApplication(
            _azure_required("AZURE_CLIENT_ID"),
            authority=f"{authority.rstrip('/')}/{_azure_required('AZURE_TENANT_ID')}",
            client_credential=_azure_credential(),
            instance_discovery=False,  # it would ask the public cloud about any other authority
            timeout=_TIMEOUT,
        )
        reply = application.acquire_token_for_client([f"{resource}/.default"])
    if "access_token" not in reply:
        codes = re.findall(r"AADSTS\d{4,8}\b", str(reply.get("error_description")))
        raise LoginError(" ".join(["Azure gave no token:", _word(reply.get("error")), *codes[:1]]))
    return _Token(reply["access_token"], asked_at + int(reply["expires_in"]))


def _azure_method(env: Mapping[str, str]) -> str:
    return env.get("AAD_LOGIN_METHOD") or "workloadidentity"


def _azure_setting(name: str) -> str:
    older = _AZURE_OLDER_NAMES.get(name, name)
    return os.environ.get(name, os.environ.get(older, ""))


def _azure_required(name: str) -> str:
    if value := _azure_setting(name):
        return value
    raise LoginError(f"AAD_LOGIN_METHOD {_azure_method(os.environ)} needs {name}")


def _azure_file(name: str) -> bytes:
    try:
        return Path(_azure_required(name)).read_bytes()
    except OSError as error:
        raise LoginError(f"the file in {name} cannot be read: {error.strerror}") from None


def _azure_credential() -> str | Mapping[str, object]:
    if _azure_method(os.environ) == "workloadidentity":
        assertion = _azure_file("AZURE_FEDERATED_TOKEN_FILE").decode().strip()
        return {"client_assertion": lambda: assertion}
    if not _azure_setting("AZURE_CLIENT_CERTIFICATE_PATH"):
        return _azure_required("AZURE_CLIENT_SECRET")
    password = _azure_setting("AZURE_CLIENT_CERTIFICATE_PASSWORD").encode() or None
    try:
        return _azure_certificate(_azure_file("AZURE_CLIENT_CERTIFICATE_PATH"), password)
    except (ValueError, TypeError):
        raise LoginError(
            "the file in AZURE_CLIENT_CERTIFICATE_PATH is not a certificate with its key, or the password is wrong"
        ) from None


def _azure_certificate(data: bytes, password: bytes | None) -> dict[str, str]:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, pkcs12

    if b"-----BEGIN" in data:
        key: Any = serialization.load_pem_private_key(data, password if b"ENCRYPTED" in data else None)
        own = [each for each in x509.load_pem_x509_certificates(data) if each.public_key() == key.public_key()]
        certificate = own[0] if own else None
    else:
        key, certificate, _ = pkcs12.load_key_and_certificates(data, password)
    if not key or not certificate:
        raise ValueError
    return {
        "private_key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        "thumbprint": certificate.fingerprint(hashes.SHA1()).hex(),
        "public_certificate": certificate.public_bytes(Encoding.PEM).decode(),
    }


def _types_of(error: BaseException) -> str:
    first = error
    while cause := first.__cause__ or first.__context__:
        first = cause
    return ", from ".join(dict.fromkeys(type(each).__name__ for each in (error, first)))


_LOGINS: dict[str, Callable[[Mapping[str, str]], _Token]] = {"aws": _eks_token, "gcp": _gke_token, "azure": _aks_token}


def main(args: Sequence[str]) -> int:
    try:
        check_supported(args, os.environ)
        check_installed(args[0])
        token = _LOGINS[args[0]](_flags(args))
    except Exception as error:
        print(error if isinstance(error, LoginError) else _types_of(error))
        return EXPLAINED
    version = json.loads(os.environ["KUBERNETES_EXEC_INFO"])["apiVersion"]
    expiry = datetime.fromtimestamp(int(token.expires_at), UTC).isoformat()
    status = {"token": token.value, "expirationTimestamp": expiry}
    print(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
