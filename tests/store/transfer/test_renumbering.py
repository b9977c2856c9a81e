from threadkeep.recall.refs import renumber_ref
from threadkeep.sessions.heads import SPAN


def test_only_references_to_turns_change():
    old, new = 2 * SPAN + 5, 9 * SPAN + 5
    kept = ["u:documents:abc", f'a summary that says "u:memory:{old}"']
    given = [f"u:memory:{old}", f"40-900@u:memory:{old}", f"a:turns-2:{old}", "u:memory:7", *kept]
    assert [renumber_ref(ref, {2: 9}) for ref in given] == [
        *(f"u:memory:{new}", f"40-900@u:memory:{new}", f"a:turns-9:{new}", "u:memory:-7"),
        *kept,
    ]
