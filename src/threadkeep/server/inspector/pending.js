// A call that waits, with the decisions that this caller may make. Each is bound to its digest.

import { call } from "./api.js";
import { badge, button, dialog, field, form, h, notify, pretty, refresh, time } from "./dom.js";

export function pendingCard(pending, me, place) {
  async function decide(verb, extra) {
    await call(
      "POST",
      `runs/${pending.run_id}/${verb}`,
      {},
      { action: pending.id, digest: pending.digest, ...extra },
    );
    notify(`Recorded your decision on ${pending.tool}.`);
    refresh();
  }
  const ask = (title, name, label, verb) => () =>
    dialog(title, field(label, h("textarea", { name, rows: 3 })), title, (values) =>
      decide(verb, values),
    );
  const controls = {
    approval: () =>
      h(
        "div.row",
        me.may_approve
          ? button("Approve", () => decide("approve"), "primary")
          : h("span.muted", "An admin has to approve this."),
        button("Deny", ask("Deny the call", "reason", "What to tell the model", "deny")),
      ),
    input: () =>
      form(
        "form.row",
        (values) => decide("answer", values),
        h("input.grows", { name: "text", required: true, "aria-label": "Your answer" }),
        h("button.primary", "Answer"),
      ),
    reconciliation: () =>
      h(
        "div.row",
        h("span.muted", "It may or may not have taken effect."),
        me.admin && [
          button(
            "It took effect",
            ask("Supply the result", "result", "What it returned", "reconcile"),
            "primary",
          ),
          button("Run it again", () => decide("retry")),
        ],
      ),
  };
  return h(
    "section.card.stack.pending",
    { "aria-label": `Pending call to ${pending.tool}` },
    h(
      "div.row",
      badge(`needs ${pending.kind}`, "warn"),
      h("strong", h("code", pending.tool)),
      h("span.muted.grows", place),
      pending.expires_at && h("span.muted", "Counts as denied after ", time(pending.expires_at)),
    ),
    pending.question && h("p.said", pending.question),
    h("pre", pretty(pending.arguments)),
    controls[pending.kind](),
  );
}
