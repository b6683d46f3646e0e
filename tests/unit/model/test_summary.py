import msgspec
import pytest

from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import ARGO
from reconciler.model.pods import PodFacts, Selector
from reconciler.model.summary import external_urls, pod_selector, template_images
from tests.support.workloads import pod


def exposed(api_version, kind, address, annotations=None, **spec):
    status = {"loadBalancer": {"ingress": [address]}}
    metadata = {"annotations": annotations}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status}


def ingress(**settings):
    rules = [{"host": "shop.example", "http": {"paths": [{"path": "/api/*"}]}}, {"http": {"paths": [{"path": "/"}]}}]
    return exposed("networking.k8s.io/v1", "Ingress", {"hostname": "lb.example"}, rules=rules, **settings)


def test_an_ingress_has_a_url_for_each_path():
    assert external_urls(ingress()) == ["http://lb.example/", "http://shop.example/api/"]
    assert external_urls(ingress(tls=[{"secretName": "x"}])) == ["https://lb.example/", "https://shop.example/api/"]


def test_a_load_balancer_has_urls_for_its_web_ports_only():
    ports = [{"port": 443}, {"port": 8080, "name": "http"}, {"port": 5432}, {"port": 80, "appProtocol": "grpc"}]
    service = exposed("v1", "Service", {"ip": "2001:db8::1"}, type="LoadBalancer", ports=ports)
    assert external_urls(service) == ["http://[2001:db8::1]:8080", "https://[2001:db8::1]"]


def test_link_annotations_must_be_web_addresses_and_can_replace_the_default_links():
    annotations = {
        f"link.{ARGO}docs": "Manual|https://docs.example",
        f"link.{ARGO}mail": "https://x|mailto:ops@example.com",
        ARGO + "ignore-default-links": "true",
    }
    assert external_urls(ingress(annotations=annotations)) == ["Manual|https://docs.example"]


def test_images_include_those_of_init_containers():
    obj = pod("x")
    obj["spec"]["initContainers"] = [{"image": "setup:1"}, {"image": "web:1"}]
    assert template_images(obj) == list(PodFacts.decode(msgspec.json.encode(obj)).images) == ["setup:1", "web:1"]


def test_a_service_selects_pods_but_makes_none():
    spec = {"selector": {"app": "web"}}
    assert pod_selector({"apiVersion": "v1", "kind": "Service", "spec": spec}) is None
    assert pod_selector({"apiVersion": "v1", "kind": "ReplicationController", "spec": spec}).query == "app=web"


def test_pods_of_one_template_share_their_labels_and_images():
    first, second = (PodFacts.decode(msgspec.json.encode(pod("x"))) for _ in range(2))
    assert first.labels is second.labels
    assert first.images is second.images
    assert len({first, second}) == 1


@pytest.mark.parametrize(
    "spec",
    [
        {"app": "web"},
        {"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]},
        {"matchExpressions": [{"key": "a", "operator": "In"}]},
    ],
)
def test_a_malformed_selector_is_refused_instead_of_matching_everything(spec):
    with pytest.raises(InvalidSpecError, match="malformed label selector"):
        Selector.from_spec(spec)
