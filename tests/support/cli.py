"""Runs the `threadkeep` command in this process."""

import json
import shlex

from typer.testing import CliRunner

from threadkeep.cli import app


def threadkeep(line, *arguments, code=0, input=None):
    """Run a command line, check its exit code and return its result. A traceback fails the test."""
    words = [*shlex.split(line), *map(str, arguments)]
    result = CliRunner().invoke(app, words, input=input, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def as_json(line, *arguments, code=0):
    return json.loads(threadkeep(line, *arguments, "--json", code=code).stdout)
