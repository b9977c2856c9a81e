from hypothesis import given
from hypothesis import strategies as st

from threadkeep.sessions import ranges

spans = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=6)


def members(found):
    return {id for after, upto in found for id in range(after + 1, upto + 1)}


@given(spans, spans)
def test_ranges_behave_as_sets(one, other):
    a, b = ranges.union(one), ranges.union(other)
    assert members(ranges.without(a, b)) == members(one) - members(other)
    assert members(ranges.common(a, b)) == members(one) & members(other)
    assert {id for id in range(32) if ranges.contains(a, id)} == members(one)
