// Asks before a fact or a statement is forgotten, and quotes all that would go.

import { button, dialog, notify } from "./actions.js";
import { call } from "./api.js";
import { count, facts, h, named, said, stateBadge } from "./dom.js";

const section = (title, items, show) =>
  items.length > 0 && [
    h("h3", title),
    h(
      "ul.quotes",
      items.map((item) => h("li", show(item))),
    ),
  ];
const factView = (fact) => [
  said(fact.text),
  facts(`version ${fact.version}`, stateBadge(fact.status)),
];

// `id` is that of a fact, or the `ref` of a statement.
export const forgetButton = (view, id) =>
  button("Forget", () => askToForget(view, id), "quiet.risky");

async function askToForget(view, id) {
  const plan = await view.get("memory/forget/preview", { ...view.owner, id });
  const latest = plan.versions.findLast((fact) => fact.id === id);
  async function forget() {
    const path = `memory/facts/${encodeURIComponent(id)}`;
    const { transcripts, similar } = latest
      ? await call("DELETE", path, { ...view.owner, expected_version: latest.version })
      : await call("POST", "memory/forget", view.owner, { ref: id });
    const sessions = transcripts.map((mention) => mention.session_id).join(", ");
    const near = similar.map((hit) => `“${hit.text.slice(0, 80)}”`).join(", ");
    const notes = [
      "Forgotten.",
      near && `Similar, and still remembered: ${near}.`,
      sessions && `These transcripts still hold its words: ${sessions}`,
    ];
    notify(notes.filter(Boolean).join(" "));
  }
  dialog(
    latest
      ? `Forget this fact, with ${count(plan.versions.length, "version")}?`
      : "Forget this statement?",
    [
      section("Erased for good", plan.versions.toReversed(), factView),
      section("Entities that are erased with it", plan.entities, (entity) => said(entity.name)),
      section("Other facts that are retracted", plan.retracted, factView),
      section("Taken out of recall", plan.messages, (message) => [
        said(message.text),
        facts(
          message.role,
          named(message.session_id ?? "a deleted session"),
          `message ${message.position}`,
        ),
      ]),
      section("These confirmed facts say the same, and stay", plan.kept, factView),
      h(
        "p.muted",
        "Summaries and recalled copies of it are erased too. Transcripts keep their messages.",
      ),
    ],
    "Forget",
    forget,
    "danger",
  );
}
