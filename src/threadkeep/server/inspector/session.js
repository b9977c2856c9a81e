// One session: its transcript and a chat on the left, and what the model saw on the right.

import { call, events, get, randomId } from "./api.js";
import { contextPanel } from "./context.js";
import {
  badge,
  button,
  count,
  destroy,
  dialog,
  empty,
  field,
  fill,
  form,
  go,
  h,
  href,
  link,
  notify,
  refresh,
  select,
  stateBadge,
  time,
} from "./dom.js";
import { partView } from "./parts.js";
import { pendingCard } from "./pending.js";

let lastAgent;
// A turn whose stream failed may have been taken, so sending it again must repeat its command id.
let unconfirmed;

export async function session({ user, id, at }, me) {
  const key = { user, session_id: id };
  const detail = await get("session", key).catch((error) => {
    if (error.status !== 404) throw error;
  });
  const none = { items: [], next: null };
  const [page, forks, calls] = detail
    ? await Promise.all([
        get("session/messages", key),
        get("session/forks", key),
        me.admin ? get("session/calls", key) : none,
      ])
    : [none, none, none];

  const log = h("div.log", { role: "log", "aria-label": "Transcript", tabindex: 0 });
  const panel = contextPanel(key, calls, choose);
  let chosen = page.items.some((m) => m.position === Number(at) && !m.model_call)
    ? null
    : Number(at);
  chosen ||= calls.items[0]?.position;

  function mark() {
    for (const row of log.querySelectorAll("[data-position]"))
      row.classList.toggle("chosen", Number(row.dataset.position) === chosen);
  }
  async function choose(position) {
    chosen = position;
    history.replaceState(null, "", href("session", { user, id, at: position }));
    mark();
    log.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
    await panel.show(position);
  }
  const rows = (messages) =>
    messages.toReversed().map((message) => messageRow(message, key, me, choose));
  let cursor = page.next;
  const earlier = button("Show earlier messages", async () => {
    const more = await get("session/messages", { ...key, after: cursor });
    earlier.after(...rows(more.items));
    earlier.hidden = !(cursor = more.next);
    mark();
  });
  earlier.hidden = !cursor;
  fill(
    log,
    earlier,
    rows(page.items),
    !page.items.length && empty("There are no messages yet. Say something below."),
    detail?.status.pending.map((pending) => pendingCard(pending, me)),
  );
  mark();
  if (chosen && me.admin) await panel.show(chosen);

  async function onshown() {
    log.scrollTop = log.scrollHeight;
    if (at) log.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
    if (["queued", "running"].includes(detail?.status.state))
      await watch(log, events("GET", `runs/${detail.status.run_id}/stream`), key, true);
  }
  return h(
    "div.session",
    { onshown },
    h(
      "section.conversation",
      summary(key, detail, forks),
      log,
      !detail?.info.archived && composer(key, me, log),
    ),
    me.admin && panel,
  );
}

function summary(key, detail, forks) {
  const { user, session_id: id } = key;
  const branch = ({ session_id, at }) => [
    link(session_id, "session", { user, id: session_id }),
    ` at ${at}`,
  ];
  const change = (values) => () => call("PATCH", "session", key, values).then(refresh);
  const info = detail?.info;
  return h(
    "header",
    h(
      "div.row",
      h("h1", id),
      detail?.status.state && stateBadge(detail.status.state),
      info?.private && badge("private"),
      info?.archived && badge("archived"),
      info &&
        h(
          "div.row.last.grows",
          link("Artifacts", "artifacts", key),
          button(info.archived ? "Unarchive" : "Archive", change({ archived: !info.archived })),
          destroy("Delete", "This erases the session with its state, artifacts and runs.", () =>
            call("DELETE", "session", key).then(() => go("sessions", { user })),
          ),
        ),
    ),
    h(
      "p.muted.facts",
      h("span", user ? link(user, "sessions", { user }) : "no user"),
      info && [
        h("span", count(info.usage.requests, "model call")),
        h("span", count(info.usage.input_tokens + info.usage.output_tokens, "token")),
      ],
      detail?.origin && h("span", "forked from ", branch(detail.origin)),
      forks.items.map((fork) => h("span", "fork ", branch(fork))),
      forks.next && h("span", "and more forks"),
    ),
  );
}

function messageRow(message, key, me, choose) {
  const { position, role } = message;
  async function fork({ id }) {
    const made = await call("POST", "session/forks", key, { id: id || null, at: position });
    go("session", { user: key.user, id: made.id });
  }
  const askToFork = () =>
    dialog(
      `Fork after message ${position}`,
      field("The new session's id", h("input", { name: "id", placeholder: "any" })),
      "Fork",
      fork,
    );
  return h(
    `article.message.${role}`,
    { "data-position": position },
    h(
      "div.row.byline",
      h("strong", message.name ?? role),
      h("span.muted.grows", `#${position} `, time(message.at)),
      message.model_call && me.admin && button("Why?", () => choose(position), "small"),
      button("Fork here", askToFork, "small"),
    ),
    message.parts.map(partView),
  );
}

function composer(key, me, log) {
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  }
  const box = h("textarea.grows", {
    name: "message",
    rows: 2,
    "data-keep": JSON.stringify(key),
    required: true,
    autofocus: true,
    onkeydown,
    "aria-label": "Message",
    placeholder: "Send a message. Shift+Enter makes a new line.",
  });
  async function send({ message, agent }) {
    const said = h(
      "article.message.user",
      h("div.row.byline", h("strong", "user")),
      h("p.said", message),
    );
    log.querySelector(".empty")?.remove();
    log.append(said);
    box.value = "";
    const body = { ...key, message, agent: (lastAgent = agent) };
    const request = JSON.stringify(body);
    if (unconfirmed?.request !== request) unconfirmed = { request, commandId: randomId() };
    try {
      await watch(log, events("POST", "chat", body, unconfirmed.commandId), key, false);
      unconfirmed = undefined;
    } catch (error) {
      said.remove();
      box.value ||= message;
      throw error;
    }
  }
  return form(
    "form.row.composer",
    send,
    box,
    me.agents.length > 1 && select({ name: "agent", "aria-label": "Agent" }, me.agents, lastAgent),
    h("button.primary", "Send"),
  );
}

// Shows a run as it goes, then draws the page again from what was stored.
async function watch(log, stream, { user, session_id: id }, underWay) {
  let said = h("p.said");
  const byline = h("div.row.byline", h("strong", "assistant"), h("span.muted.grows", "working…"));
  const draft = h("article.message.assistant", byline, said);
  log.append(draft);
  try {
    for await (const event of stream) {
      if (event.kind === "run")
        byline.append(button("Stop", () => call("POST", `runs/${event.run_id}/cancel`), "small"));
      else if (event.kind === "text") said.append(event.text);
      else if (event.kind === "retry") fill(said);
      // The transcript already shows the calls of a run that was under way.
      else if ((event.call || event.result) && underWay) fill(said);
      else if (event.call || event.result)
        draft.append(partView(event.call ?? event.result), (said = h("p.said")));
      else if (event.reply && !/^(succeeded|needs)/.test(event.reply.state))
        notify(event.reply.text, true);
      log.scrollTop = log.scrollHeight;
    }
  } catch (error) {
    draft.remove();
    throw error;
  }
  // The address may already name another page, which is still being fetched.
  const asked = new URLSearchParams(location.hash.replace("#/session?", ""));
  if (!log.isConnected || asked.get("id") !== id) return;
  history.replaceState(null, "", href("session", { user, id }));
  refresh();
}
