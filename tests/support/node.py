"""Runs Node.js projects, whose packages are installed once for each package.json."""

import fcntl
import hashlib
import os
import shutil
import subprocess

from tests.support.programs import CACHE, from_conda, skip_or_fail


def run_node(project, folder, *command, **variables):
    """Run `node` or `npm` in a copy of the project, made in `folder`, and return its output."""
    node = from_conda("node-22", "node", "nodejs=22") or skip_or_fail("Node.js")
    environment = os.environ | variables | {"NO_UPDATE_NOTIFIER": "1"}
    environment["PATH"] = f"{node.parent}{os.pathsep}{environment['PATH']}"
    manifest = (project / "package.json").read_bytes()
    installed = CACHE / f"npm-{hashlib.sha256(manifest).hexdigest()[:12]}"
    installed.mkdir(exist_ok=True)
    with (installed / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (installed / "ready").exists():
            (installed / "package.json").write_bytes(manifest)
            options = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
            if subprocess.run(
                ["npm", "install", *options], cwd=installed, env=environment
            ).returncode:
                skip_or_fail(f"The packages of {project.name}")
            (installed / "ready").touch()
    shutil.copytree(project, folder, ignore=shutil.ignore_patterns("node_modules"))
    (folder / "node_modules").symlink_to(installed / "node_modules")
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
