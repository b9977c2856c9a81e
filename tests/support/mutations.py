"""Ways to spoil a good file, for fuzzing its reader."""

from copy import deepcopy

from hypothesis import strategies as st

_text = st.text(st.characters(codec="utf-8"), max_size=8)
_json = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | _text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_text, inner, max_size=3),
    max_leaves=6,
)


def _places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from _places(inner)


@st.composite
def mutated(draw, original):
    """A copy of a JSON value with a few values replaced, removed or added, anywhere in it."""
    value = deepcopy(original)
    for _ in range(draw(st.integers(1, 3))):
        if not (places := list(_places(value))):
            break
        holder, key = draw(st.sampled_from(places))
        action = draw(st.sampled_from(["replace", "remove", "add"]))
        if action == "remove":
            del holder[key]
        else:
            key = draw(_text) if action == "add" and isinstance(holder, dict) else key
            holder[key] = draw(_json)
    return value


def damaged(data, rng):
    """The bytes cut short, or with one of them changed."""
    at = rng.randrange(len(data))
    return data[:at] if rng.random() < 0.2 else data[:at] + rng.randbytes(1) + data[at + 1 :]
