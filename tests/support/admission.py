"""A mutating admission webhook on loopback."""

import base64
import datetime
import ipaddress
import json
import ssl
from contextlib import asynccontextmanager

from aiohttp import web as http
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def loopback_certificate(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=webhook")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    public = builder.add_extension(address, critical=False).sign(key, hashes.SHA256()).public_bytes(pem)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "pair.pem").write_bytes(public + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "pair.pem")
    return context, base64.b64encode(public).decode()


@asynccontextmanager
async def mutating(kube, namespace, folder, rule, mutate):
    """`mutate(obj)` changes, in place, each object in the namespace that the rule selects."""

    async def review(request):
        asked = (await request.json())["request"]
        obj = asked["object"]
        mutate(obj)
        patch = [{"op": "replace", "path": f"/{part}", "value": obj[part]} for part in ("metadata", "spec")]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        response = {"uid": asked["uid"], "allowed": True, "patchType": "JSONPatch", "patch": encoded}
        return http.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    app = http.Application()
    app.router.add_post("/", review)
    runner = http.AppRunner(app)
    await runner.setup()
    context, authority = loopback_certificate(folder)
    await http.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    hook = {
        "name": "mutate.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": {"url": f"https://127.0.0.1:{runner.addresses[0][1]}/", "caBundle": authority},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
    }
    kind = "MutatingWebhookConfiguration"
    configuration = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "webhooks": [hook]}
    configuration["metadata"] = {"name": namespace}
    await kube.apply(configuration, manager="argocd-controller")
    try:
        yield configuration
    finally:
        await kube.delete(kind, namespace)
        await runner.cleanup()
