// Tries a search, and shows what each signal added to each hit's place.

import { call } from "./api.js";
import { badge, count, empty, field, form, go, h, heading, link, select, time } from "./dom.js";

const RECALLED_FROM = 0.5;
const MEANINGS = {
  "addresses speaker": "It names the person asked about, so someone else said it",
  asks: "It is a question",
  "asked of assistant": "The query is about what the assistant said",
  assistant: "The assistant said it, and people's own words count for more",
  "best reply": "It is the best match among the assistant's turns",
  coverage: "The share of the query that its words cover",
  date: "It was said in the period that the query names",
  "date told of": "It tells of the period that the query names",
  distinctive: "It is close in meaning, apart from what all items share",
  echo: "It is the same question, asked before",
  feedback: "It resembles the best few passages",
  "first speaker": "The first person that the query names said it",
  importance: "The fact's importance, against the default",
  keywords: "Its words match the query's",
  "keywords alone": "Its words match, though its meaning is further off",
  "keywords nearby": "The turns around it match the query's words",
  "keywords two back": "The turn two before it matches the query's words",
  "kind of answer": "It holds the sort of thing asked for, such as a time or a number",
  length: "A longer statement tends to say more",
  named: "The query names its entity",
  personal: "It is about the person who said it",
  "question's keywords": "It answers a question whose words match",
  "question's vector": "It answers a question that is close in meaning",
  session: "The best match in its session. A fact stands in for its own",
  speaker: "The person that the query names said it",
  "speaker alone": "That person said it, though its meaning is further off",
  "standing wish": "It states a lasting preference",
  stated: "It is a stored fact or entity",
  vectors: "It is close in meaning",
};

export async function search({ user, q, within = "memory", mode = "hybrid" }, me) {
  const source = within === "documents" ? "documents" : "memory";
  const found =
    q &&
    (await call(
      "POST",
      `${source}/search`,
      { user },
      { query: q, mode, explain: true, shared: me.admin },
    ));
  return h(
    "div.page",
    heading(
      "Search",
      user
        ? `What an agent can find for ${user}, and why.`
        : "The app's shared facts and documents. Choose a user to search their turns too.",
    ),
    form(
      "form.card.row.tools",
      (values) => go("search", { user, ...values }),
      field(
        "Query",
        h("input", { name: "q", type: "search", value: q, required: true, autofocus: true }),
      ),
      field("In", select({ name: "within" }, ["memory", "documents"], source)),
      field("Mode", select({ name: "mode" }, ["hybrid", "keyword", "vector"], mode)),
      h("button.primary", "Search"),
    ),
    found && [
      h(
        "p.muted",
        `${count(found.hits.length, "hit")} among ${count(found.scanned, "item")}. By default an agent recalls those that score ${RECALLED_FROM} or more.`,
      ),
      found.degraded && h("p.problem", found.degraded),
      found.hits.length ? found.hits.map((hit) => hitCard(hit, user)) : empty("Nothing was found."),
    ],
  );
}

export function sourceOf(hit, user, label) {
  const owner = hit.shared ? null : user;
  if (hit.kind === "turn")
    return link(label ?? `session ${hit.session_id}`, "session", { user, id: hit.session_id });
  if (hit.kind !== "document")
    return link(label ?? `${hit.shared ? "shared " : ""}memory`, "memory", { user: owner });
  const name = [
    hit.document_id?.split("/").pop(),
    ...(hit.heading ?? []),
    hit.page && `page ${hit.page}`,
  ]
    .filter(Boolean)
    .join(" › ");
  return link(label ?? name, "documents", {
    user: owner,
    id: hit.document_id,
    namespace: hit.namespace,
    version: hit.version,
  });
}

function hitCard(hit, user) {
  const all = Object.entries(hit.explanation ?? {});
  const isScore = ([name]) => name.startsWith("score: ");
  const signals = all
    .filter((entry) => !isScore(entry) && Math.abs(entry[1]) >= 0.005)
    .sort((a, b) => b[1] - a[1]);
  const most = Math.max(...signals.map(([, value]) => Math.abs(value)));
  const signal = ([name, value]) =>
    h(
      "li",
      h("abbr", { title: MEANINGS[name] }, name),
      h(
        "span",
        h(value < 0 ? "span.meter.against" : "span.meter", {
          style: { width: `${(100 * Math.abs(value)) / most}%` },
        }),
      ),
      h("span.end", `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`),
    );
  return h(
    "article.card.hit",
    h(
      "div.stack",
      h(
        "div.row",
        h("strong.figure", hit.score.toFixed(2)),
        hit.score >= RECALLED_FROM ? badge("relevant", "good") : badge("weak"),
        badge(hit.role ? `turn of the ${hit.role}` : hit.kind),
        sourceOf(hit, user),
        h("span.muted", time(hit.at)),
      ),
      h("p.said", { dir: "auto" }, hit.text),
      h(
        "p.muted",
        "The score rests on ",
        all
          .filter(isScore)
          .map(([name, value]) => `${name.slice(7)} ${value.toFixed(2)}`)
          .join(" and "),
        ".",
      ),
    ),
    h("div", h("h3", "What set its place"), h("ul.signals", signals.map(signal))),
  );
}
