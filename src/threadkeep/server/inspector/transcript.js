// A window on a session's messages, which opens around the one that the address names.

import { button, dialog } from "./actions.js";
import { call } from "./api.js";
import { field, fill, focus, h, keyed, marked, said, stateBadge, time } from "./dom.js";
import { origin } from "./hits.js";
import { markdown } from "./markdown.js";
import { partView } from "./parts.js";
import { go } from "./view.js";

const PAGE = 100;
const ENDINGS = {
  failed: "This turn failed.",
  cancelled: "This turn was stopped.",
  over_budget: "This turn reached its limit.",
};

export function transcript(view, key, { choose, retry }) {
  const [rows, missing] = [h("div.stack"), h("p.note")];
  // The window holds the positions up to `upto`, or with null to the end. `before` leads further back.
  let [messages, before, upto, opening] = [[], null, null, 0];

  async function read(params) {
    const { items, next } = await view.get("session/messages", { ...key, limit: PAGE, ...params });
    return { items: items.toReversed(), next };
  }
  // Reads up to a position. `upto` is null if nothing follows it.
  async function readUpTo(position) {
    const [page, last] = await Promise.all([
      read({ upto: position }),
      position && read({ limit: 1 }),
    ]);
    return { ...page, upto: position && last.items[0]?.position > position ? position : null };
  }
  // Reads the window around the message that the address names or, with none, the end.
  async function open() {
    const [at, mine] = [Number(view.params.at), ++opening];
    const page = await readUpTo(at > 0 ? at + PAGE / 2 : null);
    if (mine !== opening) return;
    [messages, before, upto] = [page.items, page.next, page.upto];
    show();
  }
  function merge({ items, next }) {
    const start = items[0]?.position ?? 0;
    const joins = next && messages.at(-1)?.position >= start - 1;
    const earlier = joins ? messages.filter((message) => message.position < start) : [];
    if (!earlier.length) before = next;
    messages = [...earlier, ...items];
  }
  function show() {
    const { at, start, end } = view.params;
    const shown = messages.map((message, index) => ({
      ...message,
      span: end && message.position === Number(at) ? [Number(start ?? 0), Number(end)] : undefined,
      isLast: message.stopped ? upto === null && index === messages.length - 1 : undefined,
    }));
    keyed(rows, shown, (message) => message.position, row);
    for (const [control, wanted, edge] of [
      [earlier, before, rows.firstChild],
      [later, upto, rows.lastChild],
    ]) {
      if (!wanted && edge && control === document.activeElement) focus(edge);
      control.hidden = !wanted;
    }
    for (const each of rows.children) {
      const isTarget = each.dataset.position === String(at);
      each.classList.toggle("target", isTarget);
      each.ariaCurrent = isTarget ? "true" : null;
    }
    const gone = at && messages.length && !rows.querySelector(".target");
    fill(
      missing,
      gone && `There is no message ${at} to show. It may have been taken back or erased.`,
    );
  }
  const earlier = button("Show earlier messages", async () => {
    const [cursor, anchor] = [before, rows.firstChild];
    const page = await read({ after: cursor });
    if (cursor !== before) return;
    const top = anchor?.getBoundingClientRect().top;
    [messages, before] = [[...page.items, ...messages], page.next];
    show();
    if (anchor) element.parentElement.scrollTop += anchor.getBoundingClientRect().top - top;
  });
  const later = button("Show later messages", async () => {
    const from = upto;
    const page = await readUpTo(from + PAGE);
    if (from !== upto) return;
    merge(page);
    upto = page.upto;
    show();
  });
  earlier.hidden = later.hidden = true;

  function stoppedCard(run, isTarget, isLast) {
    const asked = messages.find((message) => message.run_id === run.id && message.role === "user");
    return h(
      isTarget ? "div.card.stopped.target" : "div.stopped",
      h(
        "div.row",
        stateBadge(run.state),
        h("strong.grows", ENDINGS[run.state]),
        isLast && retry(run, asked),
      ),
      run.state !== "cancelled" && said(run.note),
    );
  }

  function row(message) {
    const { position, role, span } = message;
    async function fork({ id }) {
      const made = await call("POST", "session/forks", key, {
        id: id.trim() || null,
        at: position,
      });
      go("session", { user: key.user, id: made.id });
    }
    const askToFork = () =>
      dialog(
        `Fork after message ${position}`,
        field("The new session's id", h("input", { name: "id", placeholder: "any" })),
        "Fork",
        fork,
      );
    const oneText = message.parts.filter((part) => part.kind === "text").length === 1;
    const words =
      role === "assistant"
        ? markdown
        : (text) => said(span && oneText ? marked(text, ...span) : text);
    return h(
      `article.message.${role}`,
      { "data-position": position },
      h(
        "div.row.byline",
        h("strong", message.name ?? role),
        h("span.muted.grows", `#${position} `, time(message.at)),
        message.model_call && view.me.admin && button("Why?", () => choose(position), "small"),
        button("Fork here", askToFork, "small"),
      ),
      message.parts.map((part) => partView(part, words)),
      message.citations.length > 0 &&
        h(
          "ul.sources",
          { "aria-label": "Sources" },
          message.citations.map(({ number, hit }) =>
            h("li.row", h("span.muted", `[${number}]`), origin(hit, key.user, view.me, false)),
          ),
        ),
      message.stopped && stoppedCard(message.stopped, false, message.isLast),
    );
  }

  const element = h("div.stack", missing, earlier, rows, later);
  return Object.assign(element, {
    stoppedCard,
    mark: show,
    hasRun: (id) => messages.some((message) => message.run_id === id),

    open,

    // Moves the window only if it lacks the message that the address names or, with none, the end.
    async reach() {
      const at = Number(view.params.at);
      if (at ? messages.some((message) => message.position === at) : upto === null) opening++;
      else await open();
      show();
    },

    // Reads the end again, and returns the function that shows it.
    async readLatest() {
      if (upto !== null) return null;
      const page = await read();
      return () => upto === null && (merge(page), show());
    },

    // The model call that a message is or led to. With no message, the latest.
    callFor: (at) =>
      at
        ? (messages.find((message) => message.model_call && message.position >= at)?.position ??
          null)
        : (messages.findLast((message) => message.model_call)?.position ?? null),

    clear() {
      [messages, before, upto] = [[], null, null];
      show();
    },
  });
}
