import pytest

from tests.support.waiting import eventually


async def test_it_returns_the_first_truthy_result():
    results = iter([None, False, [], "found"])
    assert await eventually(lambda: next(results)) == "found"


async def test_a_check_that_only_asserts_holds_once_it_comes_to_its_end():
    results = [{}, {"phase": "Pending"}, {"phase": "Running"}]

    async def running():
        assert results.pop(0)["phase"] == "Running"

    await eventually(running)
    assert results == []


async def test_none_from_a_check_that_returns_values_does_not_hold():
    async def find():
        return {}.get("absent")

    for check in (find, lambda: find(), lambda: None):
        with pytest.raises(AssertionError, match="it returned None"):
            await eventually(check, timeout=0)


async def test_the_last_failure_is_shown():
    def check():
        raise AssertionError("3 of 4 Pods")

    with pytest.raises(AssertionError, match="3 of 4 Pods"):
        await eventually(check, timeout=0)
