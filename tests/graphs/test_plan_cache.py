import pytest

from ggml_cy.graphs.plans import PlanCache


def after(cache, keys):
    for key in keys:
        assert cache.get(key, lambda key=key: [key]) == [key]
    return [key for (key,) in cache.values()]


def test_the_least_recently_used_goes():
    cache = PlanCache(3)
    assert after(cache, [1, 2, 3, 1, 4]) == [3, 1, 4]
    with pytest.raises(ZeroDivisionError):
        cache.get(5, lambda: 1 / 0)
    assert cache.get(3, lambda: 1 / 0) == [3]


def test_costs_are_bounded_but_the_latest_stays():
    cache = PlanCache(9, cost=float, max_cost=10)
    assert after(cache, [2, 3, 5, 4]) == [5, 4]
    assert after(cache, [11]) == [11]
