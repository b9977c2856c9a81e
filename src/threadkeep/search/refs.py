"""The `ref` of a hit: how it is made from a collection and a key, and read back."""

from threadkeep.errors import InvalidInputError
from threadkeep.scope import Scope
from threadkeep.search.item_format import Collection


def make_ref(collection: Collection, key: str) -> str:
    """A reference holds no row id and no user id, so it survives an export.

    It starts with its owner: "u" for the user, "a" for the app, or "g=" and a group's id.
    """
    group = collection.scope.group
    owner = f"g={_escape(group)}" if group else "u" if collection.scope.user else "a"
    return f"{owner}:{_escape(collection.name)}:{key}"


def split_ref(scope: Scope, ref: str) -> tuple[Collection, str]:
    """What a reference names, as seen from `scope`. If that is a group's, it may be unreadable."""
    parts = ref.split(":", 2)
    if len(parts) != 3 or not (parts[0] in ("u", "a") or parts[0].startswith("g=")):
        raise InvalidInputError(f"{ref!r} is not the `ref` of a hit.")
    owner, name, key = parts
    if owner != "u":
        scope = scope.shared if owner == "a" else scope.of_group(_unescape(owner[2:]))
    return Collection(scope, _unescape(name)), key


def _escape(name: str) -> str:
    return name.replace("%", "%25").replace(":", "%3A")


def _unescape(name: str) -> str:
    return name.replace("%3A", ":").replace("%25", "%")
