"""Tells which files of a folder or an archive nobody means to index."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

# Hidden files, and the lock files that Office keeps beside open documents.
HIDDEN = (".", "~$")
_ALWAYS = re.compile(
    r"""node_modules|bower_components|site-packages|__pycache__|__macosx|\$recycle\.bin|venv
    |thumbs\.db|desktop\.ini|package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|go\.sum
    |.*\.(lock|pyc|map|egg-info|min\.js|min\.css|tmp|bak|swp)|.*~
    |(.*[._-])?(secrets?|credentials)\.(json|ya?ml|toml|ini)
    |(client_secret|service[_-]account).*\.json""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# Beside one of these files, these folders hold a build's output. Elsewhere they are mere names.
_PROJECT_FILES = frozenset(
    """package.json pyproject.toml setup.py Cargo.toml go.mod pom.xml build.gradle composer.json
    Gemfile CMakeLists.txt conf.py mkdocs.yml _config.yml""".split()  # noqa: SIM905
)
_OUTPUT = frozenset(("build", "_build", "coverage", "dist", "site", "_site", "target", "vendor"))
# A folder that holds one of these is a virtual environment or a cache.
_MARKERS = frozenset(("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"))


def clutter_in(names: Collection[str]) -> set[str]:
    """Those of the names in one folder that are to be skipped."""
    if not _MARKERS.isdisjoint(names):
        return set(names)
    skipped = {name for name in names if name.startswith(HIDDEN) or _ALWAYS.fullmatch(name)}
    return skipped if _PROJECT_FILES.isdisjoint(names) else skipped | _OUTPUT.intersection(names)


def clutter_among(paths: Iterable[str]) -> set[str]:
    """Those of an archive's paths that are to be skipped, or lie in a folder that is."""
    steps = {path: _steps(path) for path in paths}
    folders = defaultdict[int, set[str]](set)
    for way in steps.values():
        for folder, name in way:
            folders[folder].add(name)
    skipped = {folder: clutter_in(names) for folder, names in folders.items()}
    return {path for path, way in steps.items() if any(n in skipped[f] for f, n in way)}


def _steps(path: str) -> list[tuple[int, str]]:
    """Each name on a path, with a hash of the folder that it is in."""
    steps, folder = [], 0
    for name in path.removeprefix("./").split("/"):
        steps.append((folder, name))
        folder = hash((folder, name))
    return steps
