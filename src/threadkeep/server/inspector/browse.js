// The pages that list users, sessions, runs and pending calls.

import { call, download, randomId } from "./api.js";
import {
  badge,
  button,
  destroy,
  dialog,
  field,
  go,
  h,
  heading,
  link,
  number,
  paged,
  pagedTable,
  select,
  stateBadge,
  time,
} from "./dom.js";
import { pendingCard } from "./pending.js";

const STATES = [
  "any",
  "queued",
  "running",
  "needs_approval",
  "needs_input",
  "needs_reconciliation",
  "succeeded",
  "over_budget",
  "cancelled",
  "failed",
];
const tokens = (usage) => number(usage.input_tokens + usage.output_tokens);
const owner = (user) =>
  user === null ? h("span.muted", "no user") : link(user, "sessions", { user });

export async function users() {
  const actions = ({ id: user }) =>
    h(
      "div.row.last",
      button("Export", () => download("user/export", { user }, `${user}.zip`)),
      destroy(
        "Erase",
        `This removes everything that ${user} has, and their tokens, for good.`,
        () => call("DELETE", "user", { user }),
      ),
    );
  return h(
    "div.page",
    heading("Users", "Everyone who has any data in this app."),
    await pagedTable("users", {}, "No user has any data yet.", {
      User: ({ id }) => owner(id),
      Data: ({ id }) =>
        h(
          "p.muted.facts",
          ["memory", "documents", "artifacts", "runs"].map((page) =>
            h("span", link(page, page, { user: id })),
          ),
        ),
      Actions: actions,
    }),
  );
}

export async function sessions({ user, archived }) {
  const toggle = link(archived ? "Show current" : "Show archived", "sessions", {
    user,
    archived: archived ? null : true,
  });
  return h(
    "div.page",
    heading(
      archived ? "Archived sessions" : "Sessions",
      user ? `The conversations of ${user}.` : "Everyone's conversations, the latest first.",
      toggle,
      button(
        "New chat",
        () => go("session", { user, id: `chat-${randomId().slice(0, 8)}` }),
        "primary",
      ),
    ),
    await pagedTable("sessions", { user, archived }, "There are no sessions here yet.", {
      Session: (s) => [
        link(s.id, "session", { user: s.user, id: s.id }),
        s.private && badge("private"),
      ],
      User: (s) => owner(s.user),
      "#Revision": (s) => number(s.revision),
      "#Tokens": (s) => tokens(s.usage),
      "#Cached": (s) =>
        s.usage.input_tokens
          ? `${Math.round((100 * s.usage.cached_tokens) / s.usage.input_tokens)}%`
          : "–",
      "#Last written": (s) => time(s.updated_at),
    }),
  );
}

export async function runs({ user, state }, me) {
  const onchange = ({ target }) =>
    go("runs", { user, state: target.value === "any" ? null : target.value });
  return h(
    "div.page",
    heading(
      "Runs",
      "Each turn of an agent, and how it ended.",
      field("State", select({ id: "state", onchange }, STATES, state)),
    ),
    await pagedTable("runs", { user, state }, "There are no such runs.", {
      Run: (run) => h("code", run.id),
      State: (run) => [
        stateBadge(run.state),
        run.stranded && badge("stranded", "warn"),
        run.error && h("p.problem", run.error),
      ],
      Session: (run) =>
        link(run.session_id, "session", {
          user: run.user,
          id: run.session_id,
          at: run.last_position,
        }),
      User: (run) => owner(run.user),
      Agent: (run) => run.agent,
      "#Tokens": (run) => tokens(run.usage),
      "#Started": (run) => time(run.created_at),
      Actions: (run) =>
        h(
          "div.row.last",
          !run.finished_at &&
            destroy("End run", "This cancels the run and frees its session.", () =>
              call("POST", `runs/${run.id}/cancel`),
            ),
          me.admin && button("Events", () => showEvents(run.id)),
        ),
    }),
  );
}

async function showEvents(run) {
  dialog(
    `The audit of ${run}`,
    await pagedTable(`runs/${run}/events`, {}, "It has no events.", {
      "#No.": (event) => event.sequence,
      Event: (event) => h("span.whole", event.kind.replaceAll("_", " ")),
      Data: (event) => h("code", JSON.stringify(event.data)),
    }),
  );
}

export async function approvals({ user }, me) {
  function show(first) {
    const cards = h("div.stack");
    cards.add = (items) =>
      cards.append(
        ...items.flatMap(({ user, session_id, calls }) =>
          calls.map((pending) =>
            pendingCard(pending, me, [
              "for ",
              owner(user),
              ", in the session ",
              link(session_id, "session", { user, id: session_id }),
            ]),
          ),
        ),
      );
    cards.add(first);
    return cards;
  }
  return h(
    "div.page",
    heading(
      "Approvals",
      "Tool calls that wait for an approval, an answer, or word of how they ended.",
    ),
    await paged("approvals", { user }, "Nothing is waiting.", show),
  );
}
