// Tries a search, and says in words why each hit has its score and its place.

import { call } from "./api.js";
import { badge, count, empty, h, heading, said, time } from "./dom.js";
import { origin } from "./hits.js";
import { choice, filters, loaded, searchBox, unknownUser } from "./lists.js";
import { sessionList } from "./sessions.js";

const RECALLED_FROM = 0.5;
const MEANINGS = {
  "addresses speaker": "It names the person asked about, so someone else said it",
  "answers alone": "It would answer the query by itself",
  asks: "It is a question",
  "asked of assistant": "The query is about what the assistant said",
  assistant: "The assistant said it, and people's own words count for more",
  "beside the point": "It is a stored fact, but barely bears on the query",
  "best reply": "It is the best match among the assistant's turns",
  coverage: "Its words cover much of the query",
  date: "It was said in the period that the query names",
  "date told of": "It tells of the period that the query names",
  distinctive: "It is close in meaning, apart from what all items share",
  echo: "It is the same question, asked before",
  "exact id": "It has the very id, code or version that the query names",
  feedback: "It resembles the best few passages",
  "first speaker": "The first person that the query names said it",
  importance: "The importance that the fact was given",
  keywords: "Its words match the query's",
  "keywords alone": "Its words match, though its meaning is further off",
  "keywords nearby": "The turns around it match the query's words",
  "keywords two back": "The turn two before it matches the query's words",
  "kind of answer": "It holds the sort of thing asked for, such as a time or a number",
  length: "A longer statement tends to say more",
  named: "The query names it, or its file",
  personal: "It is about the person who said it",
  "question's keywords": "It answers a question whose words match",
  "question's vector": "It answers a question that is close in meaning",
  session: "Its conversation has a good match",
  speaker: "The person that the query names said it",
  "speaker alone": "That person said it, though its meaning is further off",
  "standing wish": "It states a lasting preference",
  stated: "It is a stored fact or entity",
  vectors: "It is close in meaning",
};

const MODES = { hybrid: "words and meaning", keyword: "words", vector: "meaning" };

export function search(view) {
  const { user, group } = view.owner;
  const sources = {
    ...(!user && !group && { conversations: "everyone's conversations" }),
    memory: user ? "memory" : "facts",
    documents: "documents",
    ...(user && { conversations: "conversations, word for word" }),
  };
  const within = () =>
    view.params.within in sources ? view.params.within : Object.keys(sources)[0];
  const inConversations = () => within() === "conversations";
  const ranked = loaded(
    view,
    async () => {
      const query = view.params.q;
      const mode = (view.me.has_embedder && view.params.mode) || "hybrid";
      if (!query || inConversations()) return null;
      const body = { query, mode, explain: true, shared: view.me.admin && !group };
      return call("POST", `${within()}/search`, view.owner, body, view.signal);
    },
    (found) => found && results(view, found),
  );
  const modes = choice(view, "By", "mode", MODES);
  const conversations = h("div");
  function arrange() {
    modes.hidden = inConversations() || !view.me.has_embedder;
    conversations.hidden = !inConversations() || !view.params.q;
    if (conversations.hidden) return;
    if (conversations.firstChild) conversations.firstChild.restart();
    else conversations.append(sessionList(view, () => "any"));
  }
  arrange();
  const box = searchBox(view, "Query");
  box.lastChild.autofocus = true;
  return h(
    "div.page",
    heading(
      "Search",
      user || group
        ? ["What an agent can find for ", view.whose, ", and why."]
        : "Everyone's conversations, or the shared facts and documents. Type a user above to search as their agent does.",
    ),
    unknownUser(view),
    filters(
      view,
      () => (arrange(), ranked.reload()),
      box,
      choice(view, "In", "within", sources),
      modes,
      h("button.primary", "Search"),
    ),
    ranked,
    conversations,
  );
}

const results = (view, { hits, scanned, degraded }) => [
  h(
    "p.muted",
    `${count(hits.length, "hit")} among ${count(scanned, "item")}. A score runs from 0 to 1, and says how surely a hit bears on the query.`,
  ),
  degraded && h("p.note", degraded),
  hits.length ? hits.map((hit) => hitCard(hit, view)) : empty("Nothing was found."),
];

function scoreInWords({ score, explanation = {} }) {
  const [covered, closeness] = [explanation["score: coverage"], explanation["score: closeness"]];
  return [
    score >= RECALLED_FROM
      ? `It bears on the query, so by default an agent recalls it: the bar is ${RECALLED_FROM}.`
      : `It is below ${RECALLED_FROM}, so by default an agent does not take it for an answer.`,
    covered !== undefined && `Its words cover ${Math.round(100 * covered)}% of the query.`,
    closeness &&
      `Its closeness in meaning is ${closeness.toFixed(2)}, where 0 is unrelated and 1 is usual for an answer.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function hitCard(hit, view) {
  const signals = Object.entries(hit.explanation ?? {})
    .filter(([name, value]) => !name.startsWith("score: ") && Math.abs(value) >= 0.005)
    .sort((a, b) => b[1] - a[1]);
  const most = Math.max(...signals.map(([, value]) => Math.abs(value)));
  const signal = ([name, value]) =>
    h(
      "li",
      h("span", MEANINGS[name] ?? name),
      h(value < 0 ? "span.meter.against" : "span.meter", {
        style: { width: `${(100 * Math.abs(value)) / most}%` },
      }),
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
        badge(hit.role ? `said by the ${hit.role}` : hit.kind),
        h("span.muted", time(hit.at)),
      ),
      said(hit.text),
      origin(hit, view.owner.user, view.me),
      h("p.muted", scoreInWords(hit)),
    ),
    h("div", h("h3", "What moved it up or down"), h("ul.signals", signals.map(signal))),
  );
}
