"""Shows the main job with real `threadkeep chat` commands, each in a new process."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]

# What is shown, the message, its options, and what the answer must hold.
STEPS = [
    (
        "Ada tells the agent something.",
        "Our billing service deploys from eu-west-1 every Tuesday.",
        "--user ada --session monday",
        "",
    ),
    (
        "In a new session, it remembers.",
        "Which region does our billing service deploy from?",
        "--user ada --session friday",
        "eu-west-1",
    ),
    (
        "She mentions an allergy in passing, and where she works.",
        "What is a quick dinner? No peanuts, I am severely allergic. I work at Northwind.",
        "--user ada --session dinner",
        "",
    ),
    (
        "The allergy reaches a request that never mentions it.",
        "Order me some pad thai",
        "--user ada --session lunch",
        "No peanuts",
    ),
    (
        "Things change.",
        "Big news: I just joined Contoso.",
        "--user ada --session news",
        "",
    ),
    (
        "The old employer never travels without the new one.",
        "Where do I work?",
        "--user ada --session form",
        "Contoso",
    ),
    (
        "It answers from Threadkeep's own docs, with a citation.",
        "What happens to an approval that is left for a day?",
        "--user ada --session docs --docs docs",
        "runs.md",
    ),
    (
        "Another user gets nothing of Ada's.",
        "Which region does our billing service deploy from?",
        "--user bob --session monday",
        "found nothing",
    ),
]


def main():
    environment = {k: v for k, v in os.environ.items() if not k.startswith("THREADKEEP_")}
    with tempfile.TemporaryDirectory() as folder:
        environment["THREADKEEP_DB"] = str(Path(folder, "demo.db"))
        for title, message, options, expected in STEPS:
            arguments = ["chat", message, *options.split()]
            print(f"\n# {title}\n$ threadkeep {shlex.join(arguments)}", flush=True)
            command = [sys.executable, "-m", "threadkeep", *arguments]
            done = subprocess.run(
                command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True
            )
            print(done.stdout, end="")
            if done.returncode or expected not in done.stdout:
                sys.exit(f"The demo failed: that answer should hold {expected!r}.")


if __name__ == "__main__":
    main()
