// One session: its transcript and a chat on the left, and what the model saw on the right.
// It reads the session every moment, and changes only what differs.

import { button, change, destroy } from "./actions.js";
import { call, orNull } from "./api.js";
import { chat } from "./chat.js";
import { contextPanel } from "./context.js";
import {
  badge,
  count,
  empty,
  facts,
  fill,
  h,
  keyed,
  named,
  revealIn,
  stateBadge,
  tokensOf,
} from "./dom.js";
import { finder } from "./finder.js";
import { progressLine } from "./lists.js";
import { board } from "./pending.js";
import { transcript } from "./transcript.js";
import { go, link, userLink } from "./view.js";

const NONE = { items: [] };

export function session(view) {
  const key = { user: view.user, session_id: view.params.id };
  const [header, line, cards, none] = [
    h("header"),
    progressLine(),
    board(view, false),
    h("div.contents"),
  ];
  const talk = chat(view, key, { update, reachEnd: () => jump(null), follow });
  const messages = transcript(view, key, { choose, retry: talk.retry });
  const panel = view.me.admin && contextPanel(view, key, jump);
  const find = finder(view, key, jump);
  const log = h(
    "div.log",
    { role: "log", "aria-label": "Transcript", tabindex: 0, "data-scrolls": true },
    messages,
    none,
    talk.drafts,
    cards,
  );
  talk.composer.hidden = find.hidden = !view.params.new;
  let [seen, opened] = [undefined, false];

  // Makes a change, and stays at the end of the log if that is where the reader was.
  function follow(redraw) {
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40 && !view.params.at;
    redraw();
    if (atEnd) log.scrollTop = log.scrollHeight;
  }

  function mark() {
    messages.mark();
    return panel && panel.show(messages.callFor(Number(view.params.at)));
  }

  async function choose(position) {
    view.set({ at: position, start: null, end: null, run: null });
    await mark();
    panel.scrollIntoView({ block: "nearest" }); // On a phone it is below the transcript.
  }

  // Goes to a message, or with null to the end.
  async function jump(position) {
    view.set({ at: position, start: null, end: null, run: null });
    await messages.reach();
    await Promise.all([mark(), showTarget()]);
  }

  function showTarget() {
    const target = view.params.run && cards.querySelector("section");
    target?.classList.add("target");
    if (target || view.params.at) revealIn(log, target || messages.querySelector(".target"));
    else log.scrollTop = log.scrollHeight;
  }

  // A link to a run names its answer or its end, unless the run still waits.
  async function locateRun() {
    const run = await view.get(`runs/${view.params.run}`).catch(orNull);
    if (!run) fill(none, empty("That turn is no longer stored."));
    else if (run.finished_at && run.last_position) view.set({ at: run.last_position, run: null });
    else if (run.finished_at) fill(none, messages.stoppedCard(run, true));
  }

  function update() {
    return line.run(async (isLatest) => {
      const asked = performance.now();
      const detail = await view.get("session", key).catch(orNull);
      if (!isLatest()) return;
      if (!detail) return showAbsence();
      const { info, status } = detail;
      const state = JSON.stringify([info.revision, info.updated_at, status]);
      const active = ["queued", "running"].includes(status.state);
      if (!opened) fill(none);
      if (!opened && view.params.run) await locateRun();
      const [forks, stalled, showMessages] = await Promise.all([
        view.get("session/forks", key),
        active ? view.get("stalled", key) : NONE,
        state !== seen && (opened ? messages.readLatest() : messages.open()),
        state !== seen && panel && panel.read(),
      ]);
      if (!isLatest()) return;
      if (view.params.new) view.set({ new: null });
      keyed(
        header,
        [{ detail, forks }],
        () => "only",
        (found) => summary(view, key, found),
      );
      let following;
      follow(() => {
        if (showMessages) showMessages();
        talk.show(detail, messages, stalled.items.length > 0);
        if (status.pending.length || stalled.items.length)
          following = cards.show(status.pending, stalled.items, asked);
        else if (cards.clear()) talk.focus();
      });
      find.hidden = false;
      if (!opened && !view.returning) showTarget();
      [seen, opened] = [state, true];
      await Promise.all([mark(), following]);
    });
  }

  function showAbsence() {
    const [{ id }, isNew] = [view.params, view.params.new];
    const whose = view.user ? [" of ", named(view.user)] : " without a user";
    keyed(
      header,
      [{}],
      () => "only",
      () => h("div", h("h1", isNew ? "New chat" : id), facts(userLink(view.user ?? null))),
    );
    messages.clear();
    cards.clear();
    talk.composer.hidden = !isNew;
    find.hidden = true;
    if (isNew)
      return fill(
        none,
        !talk.drafts.children.length && empty("There are no messages yet. Say something below."),
      );
    if (seen === null) return;
    [seen, opened] = [null, false];
    fill(
      none,
      empty(
        "There is no session ",
        named(id),
        whose,
        ". It may have been deleted, or be another user's. ",
        link("Search all sessions", "sessions", { q: id }),
      ),
    );
  }

  view.load(update);
  view.poll(update);
  return h("div.session", h("section.conversation", header, find, line, log, talk.composer), panel);
}

function summary(view, key, { detail: { info, status, origin, title }, forks }) {
  const { user, session_id: id } = key;
  const branch = ({ session_id, at }) => [
    link(session_id, "session", { user, id: session_id, at: at || null }),
    ` at ${at}`,
  ];
  return h(
    "div",
    h(
      "div.row",
      h("h1.grows", { dir: "auto" }, title ?? id),
      h(
        "div.row",
        link("Artifacts", "artifacts", key),
        button(
          info.archived ? "Unarchive" : "Archive",
          change(() => call("PATCH", "session", key, { archived: !info.archived })),
        ),
        destroy(
          "Delete",
          `the session ${id}`,
          "This erases it with its state, artifacts and runs.",
          () => call("DELETE", "session", key).then(() => go("sessions", { user })),
        ),
      ),
    ),
    facts(
      userLink(user ?? null),
      named(id),
      count(info.usage.requests, "model call"),
      count(tokensOf(info.usage), "token"),
      origin && ["forked from ", branch(origin)],
      ...forks.items.map((fork) => ["fork ", branch(fork)]),
      forks.next && "and more forks",
      status.state && stateBadge(status.state),
      info.private && badge("private"),
      info.archived && badge("archived"),
    ),
  );
}
