"""Recognises a folder or a file that was added before from another place, as each deploy does.

A document's id is the path at which its file was first added. Paths alone cannot tell a new
release of `docs/` from another team's, so the files are compared too. In doubt, they are kept
apart: a second copy can be deleted, and an overwritten document may not be noticed.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from hashlib import sha256
from pathlib import Path, PurePosixPath

from msgspec import Struct

from threadkeep.db import Database
from threadkeep.errors import ThreadkeepError
from threadkeep.knowledge import documents, files
from threadkeep.knowledge.documents import Stored
from threadkeep.parsers import parse
from threadkeep.scope import Scope
from threadkeep.search import analyser

SAMPLE = 200
"""How many of a folder's files are looked up."""
_COMPARED_FILES, _COMPARED_FOLDERS, _COMPARED_CHARACTERS = 12, 8, 20_000
_RELEASE = re.compile(r"(release|deploy|deployment|build|rev)[-_.]?v?[\d.a-f_-]+")
_RELEASES = re.compile(r"(release|deploy|deployment|build|revision)s?|_?revs?")
_STAMPED = re.compile(r".*(20\d\d[-_.]?[01]\d[-_.]?[0-3]\d|(?=[a-f]*\d)[\da-f]{7}).*")
_VERSION = re.compile(r"(.+?)[-_. ](?:v|version[-_ ]?|(?=\d+\.\d))\d+(?:\.\d+)*", re.IGNORECASE)
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class Earlier(Struct):
    """A folder in the store that has files of the same names as the one being added."""

    prefix: str
    """What the ids of its documents start with."""
    shared: dict[str, Stored]
    """Those documents, by their path within it."""
    place: Path
    """Where it was last read from."""
    size: int
    guessed: bool = False
    """Whether it took a comparison of the files to decide about it."""


class Verdict(Struct):
    """What the store already has of the folder or file being added."""

    same: list[Earlier]
    """The folders that it is, with the one to carry on first."""
    doubtful: list[Earlier]
    """Those that it may be, but is kept apart from."""


class Recogniser:
    """Compares a folder, or a single file in it, with those of a scope's namespace."""

    def __init__(
        self,
        db: Database,
        scope: Scope,
        namespace: str,
        project: Path | None,
        given: Path,
        password: str | None,
    ) -> None:
        """`given` is the path as the caller wrote it, with its links still in it."""
        self._linked = {path.resolve() for path in (given, *given.parents) if path.is_symlink()}
        self._db, self._scope, self._namespace, self._project = db, scope, namespace, project

        @cache
        def text_of(path: str) -> str:
            try:
                return parse(Path(path).read_bytes(), path, password=password).text
            except (OSError, ThreadkeepError):  # It is reported when it is added.
                return ""

        self._text_of: Callable[[str], str] = text_of

    def recognise(self, root: Path, sample: Mapping[str, str], whole: bool) -> Verdict:
        """`sample` has files of `root`, by their path within it. `whole` is false for one file."""
        own, verdict = files.name_of(str(root)).rstrip("/") + "/", Verdict([], [])
        found = self._earlier(root, own, sample, whole)
        known = any(earlier.size and earlier.place == root for earlier in found)
        for number, earlier in enumerate(found):
            if earlier.prefix == own or earlier.place == root or _are_releases(earlier.place, root):
                verdict.same.append(earlier)
            elif number < _COMPARED_FOLDERS:
                same = self._is_same(earlier, root, sample, whole, known)
                if same is not False:
                    earlier.guessed = True
                    (verdict.same if same else verdict.doubtful).append(earlier)
        verdict.same.sort(key=lambda one: (not one.size, one.place != root, -one.size))
        return verdict

    def _earlier(
        self, root: Path, own: str, sample: Mapping[str, str], whole: bool
    ) -> list[Earlier]:
        by_name, groups = defaultdict(list), defaultdict[str, dict[str, Stored]](dict)
        for path in sample:
            by_name[path.rpartition("/")[2]].append(path)
        with self._db.read() as tx:
            for stored in documents.of_files(tx, self._scope, self._namespace, list(by_name)):
                for path in by_name[stored.name.rpartition("/")[2]]:
                    if stored.name.endswith(f"/{path}") and _ABSOLUTE.match(stored.name):
                        groups[stored.name.removesuffix(path)][path] = stored
            # Of an old hr/docs and it/docs, a new hr/docs can only be the first.
            ends = {prefix: _common_end(prefix, own) for prefix in groups.keys() - {own}}
            best = max(ends.values(), default=0)
            likely = [prefix for prefix in groups if ends.get(prefix, best) == best]
            likely.sort(key=lambda prefix: (prefix != own, -len(groups[prefix])))
            found = []
            for prefix in likely[:SAMPLE]:
                shared = groups[prefix]
                path, stored = min(shared.items(), key=lambda pair: not pair[1].stamp)
                uri = documents.latest(tx, self._scope, [stored])[0].source_uri
                file = files.path_of(uri) if uri and uri.startswith("file:") else Path(stored.name)
                depth = min(path.count("/"), len(file.parents) - 1)
                size = 1 - stored.deleted
                if whole:
                    size = documents.count_under(tx, self._scope, self._namespace, prefix, SAMPLE)
                found.append(Earlier(prefix, shared, file.parents[depth], size))
        return found

    def _is_same(
        self, earlier: Earlier, root: Path, sample: Mapping[str, str], whole: bool, known: bool
    ) -> bool | None:
        """Whether the files show the two to be one. None if they may be.

        A `known` folder already has documents of its own, so it takes more to merge another in.
        """
        place, home = earlier.place, self._project or Path.cwd()
        gone = not any(files.exists(place / path) for path in earlier.shared)
        overlap = len(earlier.shared) / max(len(sample), earlier.size)
        shares = cache(lambda: [overlap * share for share in self._compare(earlier, sample)])

        def identical() -> bool:
            return shares()[0] >= 0.5

        def similar() -> bool:
            return shares()[1] >= 0.5

        if swapped := _swapped(place, root):
            names = [path.name for path in swapped]
            relinked = swapped[1] in self._linked
            # A project that names its folders may want two versions side by side.
            replaces = whole and not known and (gone or self._project is None)
            next_version = replaces and _are_versions(*names)
            stamped = whole and all(map(_STAMPED.fullmatch, names))
            slots = {name.lower() for name in names} == {"blue", "green"}  # Or they are two teams.
            if ((relinked or next_version or slots) and similar()) or (stamped and identical()):
                return True

        was_home, is_home = (len(home.parts) > 1 and p.is_relative_to(home) for p in (place, root))
        neighbours, same_name = was_home and is_home, place.name == root.name
        if is_home and not was_home and place.as_posix().endswith(_within(root, home)):
            # Each checkout of a project has it at the same path, as `docs`.
            return (gone and overlap >= 0.5) or similar() or None
        if known:
            return gone and not neighbours and shares()[0] > 0.5
        copied = whole and same_name and not neighbours
        if gone:  # Files from one template are similar, so a single one has to be identical.
            same = similar() if whole and same_name else identical()
        else:
            same = copied and shares()[0] > 0 and shares()[1] > 0.5
        return same or (None if (copied and overlap >= 0.5) or (whole and similar()) else False)

    def _compare(self, earlier: Earlier, sample: Mapping[str, str]) -> tuple[float, float]:
        """The share of the files in both that are identical, and that keep half their words."""
        paths = list(earlier.shared)[:: -(-len(earlier.shared) // _COMPARED_FILES)]
        identical = similar = 0
        for path in paths:
            stored, text = earlier.shared[path], self._text_of(sample[path])
            if sha256(text.encode()).hexdigest() == stored.digest:
                identical, similar = identical + 1, similar + 1
                continue
            with self._db.read() as tx:
                old = documents.get(tx, self._scope, self._namespace, stored.name, stored.version)
            before, after = _words(old.text if old and old.text else ""), _words(text)
            similar += 2 * len(before & after) >= max(len(before), len(after), 1)
        return identical / len(paths), similar / len(paths)


def _words(text: str) -> set[str]:
    return set(analyser.content_words(text[:_COMPARED_CHARACTERS]))


def _within(path: Path, home: Path) -> str:
    return "".join(f"/{part}" for part in path.relative_to(home).parts)


def _common_end(first: str, second: str) -> int:
    """How many names two paths end with in common."""
    ends = (reversed(PurePosixPath(path).parts) for path in (first, second))
    pairs = enumerate(zip(*ends, strict=False))
    return next((count for count, (a, b) in pairs if a != b), 0)


def _swapped(first: Path, second: Path) -> tuple[Path, Path] | None:
    """If two paths differ in one folder's name alone, those two folders."""
    pairs = list(zip((first, *first.parents), (second, *second.parents), strict=False))
    differing = [(a, b) for a, b in pairs if a.name != b.name]
    return differing[0] if len(first.parts) == len(second.parts) and len(differing) == 1 else None


def _are_versions(first: str, second: str) -> bool:
    """Whether two names differ only as `docs-v1` and `docs-v2` do, or `docs` and `docs-2.1`."""
    stems = {match[1] if (match := _VERSION.fullmatch(name)) else name for name in (first, second)}
    return len(stems) == 1


def _are_releases(first: Path, second: Path) -> bool:
    """Whether two paths differ only as `releases/41/docs` and `releases/42/docs` do."""
    if len(first.parts) != len(second.parts):
        return False
    steps = zip(("", *first.parts), first.parts, second.parts, strict=False)
    return all(
        _is_release(parent.lower(), a.lower()) and _is_release(parent.lower(), b.lower())
        for parent, a, b in steps
        if a != b
    )


def _is_release(parent: str, name: str) -> bool:
    numbered = any(map(str.isdigit, name))
    return numbered and bool(_RELEASES.fullmatch(parent) or _RELEASE.fullmatch(name))
