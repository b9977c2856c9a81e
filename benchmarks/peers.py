"""The peers. Those that run turns are driven with a model that answers at once."""

import os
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
        self.config = agents.RunConfig(
            tracing_disabled=True, session_settings=agents.SessionSettings(limit=last)
        )
        self.session = agents.SQLiteSession("s", path)

    def append(self, items):
        self._loop.run_until_complete(self.session.add_items(items))

    def turn(self, text=TEXT):
        run = self._runner.run(self._agent, text, session=self.session, run_config=self.config)
        return self._loop.run_until_complete(run)


class Lance:
    """LanceDB's hybrid search, with a vector index and a full-text one, both held in memory.

    `batches` gives pairs of texts and their vectors. It is read only if `folder` has no table yet.
    """

    def __init__(self, folder, batches, **index):
        os.environ["LANCEDB_LOG"] = "error"
        import lancedb
        import pyarrow as pa

        database = lancedb.connect(folder)
        if not (built := folder / "built").exists():
            parts = (
                pa.record_batch(
                    {
                        "text": texts,
                        "vector": pa.FixedSizeListArray.from_arrays(vs.ravel(), vs.shape[1]),
                    }
                )
                for texts, vs in batches
            )
            table = database.create_table("t", pa.Table.from_batches(parts), mode="overwrite")
            table.create_index(metric="cosine", **index)
            table.create_fts_index("text")
            built.touch()
        self._table = database.open_table("t")

    def search(self, text, vector, **settings):
        """The top 10, with their text. `settings` are methods of its query, such as `nprobes`."""
        query = self._table.search(query_type="hybrid").vector(vector).text(text)
        return self._top(query, settings)

    def nearest(self, vector, **settings):
        return self._top(self._table.search(vector), settings)

    def _top(self, query, settings):
        for name, value in settings.items():
            query = getattr(query, name)(value)
        return query.distance_type("cosine").select(["text"]).limit(10).to_arrow()["text"]
