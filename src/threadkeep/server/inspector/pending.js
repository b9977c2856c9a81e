// The calls that wait for a decision, and the runs that cannot go on. A card never moves or goes
// while it is looked at: once decided, it says what became of its call.

import { button, change, destroy, dialog, form, notify } from "./actions.js";
import { call, orNull } from "./api.js";
import {
  badge,
  count,
  empty,
  field,
  fill,
  focus,
  h,
  heading,
  named,
  pretty,
  said,
  time,
} from "./dom.js";
import { progressLine, userFilter } from "./lists.js";
import { link, userLink } from "./view.js";

const PAGE = 100;
const OUTCOMES = {
  queued: "The turn is about to go on.",
  running: "The turn is going on.",
  succeeded: "The turn has finished.",
  failed: "The turn then failed.",
  cancelled: "The turn was stopped.",
  over_budget: "The turn then reached its limit.",
};

export function approvals(view) {
  const [cards, line, tally] = [
    board(view, true),
    progressLine(),
    h("p.muted", { "aria-live": "polite" }),
  ];
  const none = empty(
    view.me.admin && view.user
      ? ["Nothing is waiting for ", named(view.user), "."]
      : "Nothing is waiting.",
  );
  async function readAll() {
    let page = await view.get("approvals", { user: view.user, limit: 1000 });
    const { items } = page;
    while (page.next)
      items.push(
        ...(page = await view.get("approvals", { user: view.user, limit: 1000, after: page.next }))
          .items,
      );
    return items;
  }
  const update = () =>
    line.run(async (isLatest) => {
      const asked = performance.now();
      const [waiting, { items: stalled }] = await Promise.all([
        readAll(),
        view.get("stalled", { user: view.user }),
      ]);
      if (!isLatest()) return;
      const calls = waiting.flatMap(({ calls, ...place }) =>
        calls.map((each) => ({ ...each, ...place })),
      );
      const room = Number(view.params.shown) || PAGE;
      more.hidden = !(await cards.show(calls, stalled, asked, room));
      none.hidden = calls.length + stalled.length > 0;
      const text = calls.length ? `${count(calls.length, "call")} waiting` : "";
      if (tally.textContent !== text) fill(tally, text);
    });
  const more = button("Show more", () => (view.set({ shown: cards.open() + PAGE }), update()));
  more.hidden = none.hidden = true;
  view.load(update);
  view.poll(update);
  return h(
    "div.page",
    heading(
      "Approvals",
      view.me.admin && view.user
        ? ["Only the calls of ", named(view.user), "."]
        : "Tool calls that wait for an approval, an answer, or word of how they ended.",
      userFilter(view),
    ),
    cards,
    none,
    more,
    tally,
    line,
  );
}

// Holds the cards. With `placed`, each names its user and session.
export function board(view, placed) {
  const [element, cards] = [h("div.stack.board"), new Map()];
  const keyOf = (pending) => [pending.run_id, pending.id, pending.kind, pending.digest].join();
  function add(key, card) {
    cards.set(key, card);
    element.append(card.element);
  }
  element.open = () => [...cards.values()].filter((card) => !card.settledAt).length;

  // Takes what waited at the time `asked`, and says whether any of it found no room.
  element.show = async (calls, stalled, asked, room = Infinity) => {
    const waiting = new Map(calls.map((pending) => [keyOf(pending), pending]));
    for (const [key, card] of cards) {
      if (!card.pending) continue;
      if (!waiting.has(key) && !card.settledAt) card.settle("This call no longer waits.");
      else if (waiting.has(key) && card.settledAt < asked) card.reopen();
    }
    const fresh = [...waiting].filter(([key]) => !cards.has(key));
    const fitting = fresh.slice(0, Math.max(room - element.open(), 0));
    for (const [key, pending] of fitting) add(key, callCard(pending, view.me, placed));
    for (const { run } of stalled)
      if (![...cards.values()].some((card) => card.run === run.id && card.settledAt))
        add(run.id, runCard(run, placed));
    const followed = [...cards.values()].filter((card) => card.settledAt && !card.ended);
    await Promise.all(followed.map((card) => follow(card, stalled)));
    return fitting.length < fresh.length;
  };

  async function follow(card, stalled) {
    const stall = stalled.find(({ run }) => run.id === card.run);
    if (stall) return card.tell(stall.reason, () => stallControls(stall, view.me));
    const run = await view.get(`runs/${card.run}`).catch(orNull);
    card.ended = !run || run.finished_at;
    card.tell(
      run
        ? (OUTCOMES[run.state] ?? "The turn waits for another decision.")
        : "Its session is gone.",
    );
  }

  // For a transcript, which says itself how they ended. It returns whether the focus was on one.
  element.clear = () => {
    const focused = element.contains(document.activeElement);
    cards.clear();
    fill(element);
    return focused;
  };
  return element;
}

const placeOf = ({ user, session_id: id }, run) => [
  "for ",
  userLink(user),
  ", in the session ",
  link(id, "session", { user, id, run }),
];

// The foot holds the controls, and later the decision and what followed.
function card(run, label, ...content) {
  const [foot, decision, outcome] = [h("div.foot"), h("strong"), h("span.row")];
  const element = h(
    "section.card.stack.pending",
    { "aria-label": label, "data-guard": true },
    content,
    foot,
  );
  let told;
  const made = {
    run,
    element,
    foot,
    settle(text) {
      const focused = foot.contains(document.activeElement);
      element.style.minHeight = `${element.getBoundingClientRect().height}px`;
      element.classList.add("settled");
      made.settledAt = performance.now();
      fill(foot, h("div.row", { "aria-live": "polite" }, fill(decision, text), outcome));
      if (focused) focus(foot);
    },
    tell(text, controls) {
      if (told === text) return;
      const focused = outcome.contains(document.activeElement);
      element.classList.toggle("settled", !controls);
      fill(outcome, h(controls ? "span.problem" : "span.muted", (told = text)), controls?.());
      if (focused) focus(foot);
    },
  };
  return made;
}

function runCard(run, placed) {
  const title = h(
    "div.row",
    badge("cannot go on", "bad"),
    h("span.muted.grows", placed && placeOf(run, run.id)),
  );
  const made = card(run.id, `The turn ${run.id}`, title);
  made.settle("");
  return made;
}

const stallControls = ({ run, resumable }, me) => [
  resumable &&
    me.admin &&
    button(
      "Resume with the changes",
      change(() => call("POST", `runs/${run.id}/resume`, { allow_changes: true })),
      "primary",
    ),
  endRun(run.id),
];

export const endRun = (id) =>
  destroy(
    "End run",
    id,
    "This cancels the turn and frees its session. A call that has not run never will.",
    () => call("POST", `runs/${id}/cancel`),
  );

function callCard(pending, me, placed) {
  const made = card(
    pending.run_id,
    `Pending call to ${pending.tool}`,
    h(
      "div.row",
      badge(`needs ${pending.kind}`, "warn"),
      h("strong", h("code", pending.tool)),
      h("span.muted.grows", placed && placeOf(pending, pending.run_id)),
      pending.expires_at && h("span.muted.deadline", "Counts as denied after ", time(pending.expires_at)),
    ),
    pending.question && said(pending.question),
    h("pre", pretty(pending.arguments)),
  );
  // Each decision is bound to the digest of the arguments that the card shows.
  async function decide(verb, done, extra) {
    const body = { action: pending.id, digest: pending.digest, ...extra };
    await call("POST", `runs/${pending.run_id}/${verb}`, {}, body);
    if (!placed) notify(`${done} ${pending.tool}.`); // In a transcript the card soon goes.
    made.settle([
      `${done} ${pending.tool}`,
      placed && pending.user && [" for ", named(pending.user)],
      ".",
    ]);
  }
  const ask = (title, name, label, verb, done) => () =>
    dialog(
      `${title}: ${pending.tool}`,
      [
        h("pre", pretty(pending.arguments)),
        field(label, h("textarea", { name, rows: 3, autofocus: true })),
      ],
      title,
      async (values) => {
        await decide(verb, done, values);
        setTimeout(() => focus(made.foot)); // The button that opened the dialog has gone.
      },
    );
  const controls = {
    approval: () =>
      h(
        "div.row",
        me.may_approve
          ? button(
              "Approve",
              change(() => decide("approve", "Approved")),
              "primary",
            )
          : h("span.muted", "An admin has to approve this."),
        button("Deny", ask("Deny the call", "reason", "What to tell the model", "deny", "Denied")),
      ),
    input: () =>
      form(
        "form.row",
        change((values) => decide("answer", "Answered", values)),
        h("input.grows", {
          name: "text",
          required: true,
          dir: "auto",
          "aria-label": "Your answer",
        }),
        h("button.primary", "Answer"),
      ),
    reconciliation: () =>
      h(
        "div.row",
        h("span.muted", "It may or may not have taken effect."),
        me.admin && [
          button(
            "It took effect",
            ask("Supply the result", "result", "What it returned", "reconcile", "Settled"),
            "primary",
          ),
          button(
            "Run it again",
            change(() => decide("retry", "Allowed another run of")),
          ),
        ],
      ),
  };
  made.reopen = () => {
    made.settledAt = made.ended = undefined;
    made.element.classList.remove("settled");
    fill(made.foot, controls[pending.kind]());
  };
  made.reopen();
  return Object.assign(made, { pending });
}
