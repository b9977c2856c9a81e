// The list of sessions, which can be searched by their ids, titles and messages.

import { button } from "./actions.js";
import { randomId } from "./api.js";
import { badge, facts, h, heading, named, number, stateBadge, time, tokensOf } from "./dom.js";
import { choice, filters, listing, searchBox, unknownUser, userFilter } from "./lists.js";
import { go, link, userLink } from "./view.js";

export function sessions(view) {
  const { user } = view;
  const list = sessionList(view);
  const start = () => go("session", { user, id: `chat-${randomId().slice(0, 8)}`, new: true });
  return h(
    "div.page",
    heading(
      "Sessions",
      user
        ? ["The conversations of ", named(user), "."]
        : "Everyone's conversations, the latest first.",
      userFilter(view),
      button(view.me.admin && user ? ["New chat as ", named(user)] : "New chat", start, "primary"),
    ),
    unknownUser(view),
    filters(
      view,
      list.restart,
      searchBox(view, "Search titles, ids and messages"),
      choice(view, "Show", "archived", { "": "current", true: "archived" }),
    ),
    list,
  );
}

export const sessionList = (view, archived = () => view.params.archived) =>
  listing(view, {
    path: "sessions",
    params: () => ({ user: view.user, q: view.params.q, archived: archived() }),
    key: ({ user, id }) => JSON.stringify([user, id]),
    nothing: "There are no sessions here yet.",
    columns: {
      Session: ({ user, id, title, match, ...session }) => [
        h(
          "div.row",
          link(title ?? id, "session", { user, id, at: match?.position }),
          session.state && stateBadge(session.state),
          session.private && badge("private"),
          session.archived && badge("archived"),
        ),
        match && h("p.said.found", { dir: "auto" }, excerpt(match, view.params.q)),
        facts(title && named(id), match && `message ${match.position}`),
      ],
      User: ({ user }) => userLink(user),
      "#Tokens": ({ usage }) => number(tokensOf(usage)),
      "#Last written": ({ updated_at }) => time(updated_at),
    },
  });

// A match's text, with each of the query's words marked.
export function excerpt({ before, found, after }, query) {
  const words = (query?.match(/\S+/g) ?? [found]).sort((a, b) => b.length - a.length);
  const escaped = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const parts = (before + found + after).split(new RegExp(`(${escaped.join("|")})`, "iu"));
  return parts.map((part, index) => (index % 2 ? h("mark", part) : part));
}
