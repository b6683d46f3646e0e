import pytest

from reconciler.generators.clusters import cluster_parameters
from reconciler.generators.parameters import combined, flattened, merged, path_params
from reconciler.model.errors import InvalidSpecError
from reconciler.settings import ClusterSecret

WEST = ClusterSecret("West EU", "https://west.example", "shop", {"tier": "prod"}, {})
HOME = ClusterSecret("home", "https://kubernetes.default.svc", "", {}, {})


@pytest.mark.parametrize(
    ("value", "text"),
    [(True, "true"), (None, "<nil>"), (0, "0"), (2.50, "2.5"), (999999, "999999"), (1234567, "1.234567e+06")],
)
def test_values_are_flattened_as_go_prints_them(value, text):
    assert flattened({"a": [{"b": value}], "none": {}}) == {"a.0.b": text}


def test_the_parameters_of_a_path():
    assert path_params("apps/My_Shop", "", "git", go=False) == {
        "git.path": "apps/My_Shop",
        "git.path.basename": "My_Shop",
        "git.path.basenameNormalized": "my-shop",
        "git.path[0]": "apps",
        "git.path[1]": "My_Shop",
    }
    nested = flattened(path_params("apps/shop", "A.yaml", "", go=True))
    assert (nested["path.filenameNormalized"], nested["path.segments"]) == ("a.yaml", "[apps shop]")


def test_in_a_matrix_the_first_generator_wins_or_with_flat_parameters_they_must_agree():
    assert combined({"a": {"b": ""}}, {"a": {"b": "2", "c": 3}}, go=True) == {"a": {"b": "", "c": 3}}
    assert combined({"a": "1"}, {"a": 1, "b": {"y": [1], "x": 2}}, go=False) == {"a": "1", "b": "map[x:2 y:[1]]"}
    with pytest.raises(InvalidSpecError, match="the parameter a, with different values"):
        combined({"a": "1"}, {"a": "2"}, go=False)


def test_in_a_merge_later_generators_override_and_add_no_entry():
    base = [{"id": "a", "set": {"on": True, "size": 1}}, {"id": "b"}]
    later = [{"id": "a", "set": {"on": False}}, {"id": "c"}]
    assert merged([base, later], ["id"], go=True) == [{"id": "a", "set": {"on": False, "size": 1}}, {"id": "b"}]
    assert base[0]["set"]["on"]
    with pytest.raises(InvalidSpecError, match="twice"):
        merged([base, later * 2], ["id"], go=True)


@pytest.mark.parametrize(
    ("selector", "secrets", "names"),
    [
        (None, [WEST], ["West EU", "in-cluster"]),
        ({}, [HOME, WEST], ["West EU", "home"]),
        ({"matchLabels": {"tier": "prod"}}, [HOME, WEST], ["West EU"]),
        ({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}, [WEST], []),
    ],
)
def test_the_local_cluster_needs_a_secret_or_an_empty_selector(selector, secrets, names):
    assert [each["name"] for each in cluster_parameters({"selector": selector}, secrets, go=True)] == names


def test_the_parameters_of_a_cluster():
    assert cluster_parameters({}, [WEST], go=False)[0] == {
        "name": "West EU",
        "nameNormalized": "west-eu",
        "server": "https://west.example",
        "project": "shop",
        "metadata.labels.tier": "prod",
    }


@pytest.mark.parametrize(
    "selector",
    [
        {"matchLabels": {"tier": "{{tier}}"}},
        {"matchExpressions": [{"key": "tier", "operator": "In", "values": ["prod", "<no value>"]}]},
        {"matchExpressions": [{"key": "the tier", "operator": "Exists"}]},
    ],
)
def test_a_selector_that_no_label_can_match_is_an_error(selector):
    with pytest.raises(InvalidSpecError, match=r"clusters\.selector is not valid"):
        cluster_parameters({"selector": selector}, [WEST], go=True)
