import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_what_a_langgraph_agent_heard_is_recalled_by_an_openai_agents_one(tmp_path):
    command = [sys.executable, EXAMPLES / "recall_across_frameworks.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.endswith("you said: We deploy from the eu-west-1 region.\n"), done.stderr
