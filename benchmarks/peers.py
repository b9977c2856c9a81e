"""The peers, each driven with a model that answers at once."""

import uuid

import benchmarks.harness  # noqa: F401 - switches their telemetry off

TEXT = ("The export of last month's invoices stops after about a minute. " * 4)[:200]


def chat(count):
    """That many messages of 200 characters, from a user and an assistant in turn."""
    return [{"role": ("user", "assistant")[i % 2], "content": TEXT} for i in range(count)]


class OpenAIAgents:
    """openai-agents with its SQLiteSession, which commits with WAL and synchronous=FULL."""

    def __init__(self, path, loop, last=None):
        import agents
        from openai.types import responses

        class Instant(agents.Model):
            async def get_response(self, *args, **kwargs):
                text = responses.ResponseOutputText(type="output_text", text=TEXT, annotations=[])
                message = responses.ResponseOutputMessage(
                    id=f"msg_{uuid.uuid4().hex}",
                    type="message",
                    role="assistant",
                    status="completed",
                    content=[text],
                )
                return agents.ModelResponse([message], agents.Usage(), None)

            def stream_response(self, *args, **kwargs):
                raise NotImplementedError

        self._loop, self._runner = loop, agents.Runner
        self._agent = agents.Agent(name="agent", instructions="Be brief.", model=Instant())
        self._config = agents.RunConfig(
            tracing_disabled=True, session_settings=agents.SessionSettings(limit=last)
        )
        self.session = agents.SQLiteSession("s", path)

    def append(self, items):
        self._loop.run_until_complete(self.session.add_items(items))

    def turn(self, text=TEXT):
        run = self._runner.run(self._agent, text, session=self.session, run_config=self._config)
        return self._loop.run_until_complete(run)
