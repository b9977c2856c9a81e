// Every turn in order of time, with how it ended and its audit.

import { button, dialog } from "./actions.js";
import { badge, h, heading, named, number, stateBadge, time, tokensOf } from "./dom.js";
import { choice, filters, listing, table, unknownUser, userFilter } from "./lists.js";
import { endRun } from "./pending.js";
import { link, userLink } from "./view.js";

const STATES =
  "queued running needs_approval needs_input needs_reconciliation succeeded over_budget cancelled failed".split(
    " ",
  );

export function runs(view) {
  const list = listing(view, {
    path: "runs",
    params: () => ({ user: view.user, state: view.params.state }),
    key: (run) => run.id,
    nothing: "There are no such runs.",
    columns: {
      Turn: ({ id, user, session_id, note }) => [
        link([h("code", id), " in ", named(session_id)], "session", {
          user,
          id: session_id,
          run: id,
        }),
        note && h("p.muted", note),
      ],
      State: (run) => [stateBadge(run.state), run.stranded && badge("unattended", "warn")],
      User: (run) => userLink(run.user),
      Agent: (run) => run.agent,
      "#Tokens": (run) => number(tokensOf(run.usage)),
      "#Started": (run) => time(run.created_at),
      Actions: (run) =>
        h(
          "div.row.last",
          !run.finished_at && endRun(run.id),
          view.me.admin && button("Events", () => showEvents(view, run.id)),
        ),
    },
  });
  const states = Object.fromEntries([["", "any"], ...STATES.map((s) => [s, s.replace("_", " ")])]);
  return h(
    "div.page",
    heading(
      "Runs",
      [view.user ? ["The turns of ", named(view.user)] : "Everyone's turns", ", the latest first."],
      userFilter(view),
      filters(view, list.restart, choice(view, "State", "state", states)),
    ),
    unknownUser(view),
    list,
  );
}

async function showEvents(view, run) {
  const { items, next } = await view.get(`runs/${run}/events`, { limit: 1000 });
  const columns = {
    Event: (event) => h("span.whole", `${event.sequence}. ${event.kind.replaceAll("_", " ")}`),
    Data: (event) => h("code", JSON.stringify(event.data)),
  };
  dialog(`The audit of ${run}`, [
    table(columns, items),
    next && h("p.muted", "These are its first 1,000 events."),
  ]);
}
