import { EventSourceParserStream } from "eventsource-parser/stream";
import createClient from "openapi-fetch";
import type { components, paths } from "./api.js";

const api = createClient<paths, "application/json">({
  baseUrl: process.env.THREADKEEP_URL ?? "http://127.0.0.1:8000",
  headers: { Authorization: `Bearer ${process.env.THREADKEEP_TOKEN}` },
});

const added = await api.POST("/api/documents", {
  body: { id: "exports.md", text: "An export times out after 60 seconds." },
});
if (added.error) throw new Error(added.error.error.message);

// A retry with the same key returns the same reply, and never doubles the turn.
const { data: reply, error } = await api.POST("/api/chat", {
  params: { header: { "Idempotency-Key": crypto.randomUUID() } },
  body: { message: "When does an export time out?" },
});
if (error) throw new Error(error.error.message);
console.log(
  reply.text,
  reply.citations.map((citation) => citation.source),
);

const { data: stream } = await api.POST("/api/chat", {
  body: {
    message: "How many seconds does an export get?",
    session_id: reply.session_id,
    stream: true,
  },
  parseAs: "stream",
});
const frames = stream!
  .pipeThrough(new TextDecoderStream())
  .pipeThrough(new EventSourceParserStream());
for await (const frame of frames) {
  const event: components["schemas"]["ChatEvent"] = JSON.parse(frame.data);
  if (event.kind === "text") process.stdout.write(event.text ?? "");
  if (event.kind === "done") console.log(`\n(${event.reply?.state})`);
}

const { data: page } = await api.GET("/api/session/messages", {
  params: { query: { session_id: reply.session_id } },
});
console.log(page?.items.map((message) => `${message.position} ${message.role}`));
