"""Checks that the declared ranges of the dependencies are true: `make compatibility`.

The package must resolve beside the current release of each popular neighbour, and its core tests
must pass with every direct dependency at the lowest version that it allows.
"""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
LOWEST = ROOT / "build" / "lowest"
NEIGHBOURS = ("transformers", "sentence-transformers", "litellm", "llama-index", "crewai")
EXTRAS = "postgres,documents,server,metrics,prices"
MORE_EXTRAS = "anthropic,gemini,bedrock,mcp,redis,s3,otel"
TEST_TOOLS = ("hypothesis", "pytest", "pytest-timeout", "xlwt")
CORE_TESTS = [
    *(f"tests/{name}" for name in ("knowledge", "parsers", "search/ranking", "sessions")),
    *(f"tests/agent/test_{name}.py" for name in ("config", "grounded", "loop")),
    *(f"tests/context/test_{name}.py" for name in ("condense", "recall")),
    *(f"tests/memory/test_{name}.py" for name in ("facts", "profile")),
    *(f"tests/search/test_{name}.py" for name in ("analyser", "finding", "vectors")),
    "tests/cli/test_commands.py",
    "tests/db/test_transactions.py",
    "tests/models/embedders/test_local.py",
    "tests/server/test_resources.py",
]


def uv(*arguments, given=""):
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, arguments)]
    done = subprocess.run(command, input=given, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"Failed: uv {' '.join(command[4:])} {given}")
    return done.stdout


def resolve(*requirements, options=()):
    return uv("pip", "compile", "-", "--no-annotate", *options, given="\n".join(requirements))


def pin_of(name, resolved):
    return re.search(rf"^{name}==\S+", resolved, re.MULTILINE)[0]


def check_neighbours():
    for name in NEIGHBOURS:
        current = pin_of(name, resolve(name))
        openai = "" if name == "crewai" else ",openai"  # It needs an older SDK than pydantic-ai.
        resolve(current, f".[{EXTRAS},{MORE_EXTRAS}{openai}]")
        print(f"Resolves beside {current}")


def check_lowest():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = [*project["dependencies"]]
    declared += [r for extra in EXTRAS.split(",") for r in project["optional-dependencies"][extra]]
    declared = [requirement for requirement in declared if not requirement.startswith("threadkeep")]
    tools = [pin_of(name, (ROOT / "constraints.txt").read_text()) for name in TEST_TOOLS]
    pins = resolve(*declared, *tools, options=["--resolution", "lowest-direct"])
    python = LOWEST / "bin" / "python"
    uv("venv", "--allow-existing", "--python", sys.executable, LOWEST)
    uv("pip", "sync", "--python", python, "-", given=f"{pins}\n-e .")
    # PostgreSQL's driver is tested with transactions. The other tests would only repeat themselves.
    chosen = "(not postgres or test_transactions) and not provider and not sdk"
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen]
    sys.exit(subprocess.run([*command, *sys.argv[1:], *CORE_TESTS], cwd=ROOT).returncode)


if __name__ == "__main__":
    check_neighbours()
    check_lowest()
