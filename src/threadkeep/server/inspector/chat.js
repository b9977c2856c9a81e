// Sends turns, and shows each answer while it is written. All that is stored is the transcript's.

import { button, change, dialog, form, notify } from "./actions.js";
import { call, events, randomId } from "./api.js";
import { fill, focus, h, named, said, select } from "./dom.js";
import { markdown } from "./markdown.js";

const DRAW_MILLISECONDS = 50;
// A turn whose stream failed may have been taken, so sending it again must repeat its command id.
let unconfirmed;

async function resume(run) {
  const go = (params) => call("POST", `runs/${run}/resume`, params);
  await go().catch((error) => {
    if (error.code !== "agent_changed") throw error;
    dialog("Retry with the changed agent?", h("p", error.message), "Retry", () =>
      go({ allow_changes: true }),
    );
  });
}

export function chat(view, key, { update, reachEnd, follow }) {
  const drafts = h("div.stack");
  const live = new Set();

  // Shows a stream until it ends. `began` is called once the server has named its run.
  async function watch(open, { run, message, began }) {
    const stop = new AbortController();
    const [words, state] = [h("div"), h("span.muted.grows", "working…")];
    const cancel = change(() => call("POST", `runs/${turn.run}/cancel`));
    const byline = h(
      "div.row.byline",
      h("strong", "assistant"),
      state,
      button("Stop", cancel, "small"),
    );
    const turn = {
      run,
      stop,
      state,
      echo:
        message &&
        h("article.message.user", h("div.row.byline", h("strong", "user")), said(message)),
      answer: h("article.message.assistant", { hidden: !run }, byline, words),
    };
    live.add(turn);
    follow(() => drafts.append(...[turn.echo, turn.answer].filter(Boolean)));
    let [text, timer] = ["", null];
    function draw() {
      timer = null;
      follow(() => fill(words, markdown(text)));
    }
    try {
      for await (const event of open(AbortSignal.any([view.signal, stop.signal]))) {
        if (event.kind === "run") {
          [turn.run, turn.answer.hidden] = [event.run_id, false];
          began?.();
        }
        if (event.kind === "done") await update();
        else if (event.kind === "text") text += event.text;
        else if (event.kind !== "thinking") {
          text = "";
          if (event.kind !== "retry") update();
        }
        timer ??= setTimeout(draw, DRAW_MILLISECONDS);
      }
    } finally {
      if (turn.answer.contains(document.activeElement)) focus(box);
      turn.echo?.remove();
      turn.answer.remove();
      live.delete(turn);
    }
  }

  // Resolves once the server has taken the turn.
  async function send(message, agent, commandId) {
    const body = { ...key, message, agent };
    const request = JSON.stringify(body);
    if (unconfirmed?.request !== request)
      unconfirmed = { request, commandId: commandId ?? randomId() };
    const { commandId: id } = unconfirmed;
    if (view.params.at) reachEnd();
    await new Promise((resolve, reject) => {
      let taken = false;
      const open = (signal) => events("POST", "chat", { body, commandId: id, signal });
      watch(open, { message, began: () => resolve((taken = true)) }).then(resolve, (error) =>
        taken ? notify(error.message, true) : reject(error),
      );
    });
    unconfirmed = undefined;
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.requestSubmit();
  }
  const box = h("textarea.grows", {
    name: "message",
    rows: 2,
    dir: "auto",
    required: true,
    autofocus: Boolean(view.params.new),
    onkeydown,
    "data-draft": view.params.new ? "new chat" : JSON.stringify(key),
    "aria-label": "Message",
    placeholder: "Send a message. Shift+Enter makes a new line.",
  });
  const agents = select(
    { name: "agent", "aria-label": "Agent", onchange: () => view.set({ agent: agents.value }) },
    view.me.agents,
    view.params.agent,
  );
  agents.hidden = view.me.agents.length < 2;
  const speaker = h("p.muted.whole-row");
  const describe = (more) =>
    fill(
      speaker,
      view.me.admin && (key.user ? ["You write as ", named(key.user), ". "] : "You write as no user. "),
      more,
    );
  describe();
  async function submit({ message, agent }) {
    box.value = "";
    await send(message, agent).catch((error) => {
      box.value = [message, box.value].filter(Boolean).join("\n");
      throw error;
    });
  }
  const composer = form(
    "form.row.composer",
    submit,
    box,
    agents,
    h("button.primary", "Send"),
    speaker,
  );

  let lastAgent;
  return {
    drafts,
    composer,
    focus: () => focus(box),

    // Follows the session as it was just read: its agent, and a turn that was begun elsewhere.
    show({ info, status, agent }, messages, stalled) {
      composer.hidden = info.archived;
      box.dataset.draft = JSON.stringify(key);
      if (agent && agent !== lastAgent && !view.params.agent) {
        const served = view.me.agents.includes(agent);
        if (served) agents.value = agent;
        describe(!served && `Its agent, ${agent}, is not on this server, so another one answers.`);
      }
      lastAgent = agent;
      for (const turn of live) {
        const [stored, current] = [messages.hasRun(turn.run), turn.run === status.run_id];
        const waits = current && (stalled || status.state.startsWith("needs"));
        if (stored) turn.echo?.remove();
        if (turn.run) turn.answer.hidden = waits || (stored && !current);
        fill(
          turn.state,
          current && status.state === "running" ? "working…" : "waiting for its turn…",
        );
        if (current && stalled) turn.stop.abort();
      }
      const active = ["queued", "running"].includes(status.state) && !stalled;
      if (active && ![...live].some((turn) => !turn.run || turn.run === status.run_id)) {
        const open = (signal) => events("GET", `runs/${status.run_id}/stream`, { signal });
        watch(open, { run: status.run_id }).catch(() => {}); // The next look at the session says why.
      }
    },

    // A turn that can be resumed goes on from its last step. Any other is asked anew.
    retry(run, asked) {
      if (run.resumable && view.me.admin)
        return button(
          "Retry",
          change(() => resume(run.id)),
          "primary",
        );
      const commandId = run.resumable ? run.command_id : null;
      return (
        asked &&
        button(
          commandId ? "Retry" : "Send again",
          () => send(asked.text, run.agent, commandId),
          "primary",
        )
      );
    },
  };
}
