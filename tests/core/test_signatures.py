import sys
from functools import partial, wraps

import pytest

from agentdb import tool
from agentdb.core.signatures import parameters_of


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred from 3.14")
def test_a_signature_is_read_without_evaluating_annotations():
    evaluated = []

    def price(order: evaluated.append(1), *, cur="USD") -> Unknown:  # noqa: F821
        return 5

    class Pricer:
        def __init__(self, order: evaluated.append(1) = 0, *, cur="USD"):
            pass

        def __call__(self, order: evaluated.append(1), *, cur="USD"):
            pass

    wrapped = wraps(price)(lambda *args, **kwargs: None)
    for function in (price, wrapped, partial(price), Pricer, Pricer(), Pricer().__call__):
        assert list(parameters_of(function).parameters) == ["order", "cur"]
    assert tool(price)(1) == 5
    assert evaluated == []
