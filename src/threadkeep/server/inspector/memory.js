// Facts to add, edit, confirm and forget, and the entities that they are about.

import { call, get } from "./api.js";
import {
  badge,
  button,
  destroy,
  dialog,
  field,
  form,
  go,
  h,
  heading,
  link,
  notify,
  pagedTable,
  refresh,
  select,
  stateBadge,
  table,
  time,
} from "./dom.js";

const STATUSES = ["any", "active", "proposed", "retracted", "rejected", "expired", "superseded"];

export async function memory({ user, status = "any" }) {
  const add = ({ text, key }) =>
    call("POST", "memory/facts", { user }, { text, key: key || null }).then(refresh);
  const onchange = ({ target }) => go("memory", { user, status: target.value });
  return h(
    "div.page",
    heading(
      "Memory",
      user
        ? `The facts about ${user}.`
        : "The facts that all users share. Choose a user to see theirs.",
      field("Status", select({ id: "status", onchange }, STATUSES, status)),
    ),
    form(
      "form.card.row.tools",
      add,
      field("New fact", h("input", { name: "text", required: true, autocomplete: "off" })),
      field("Key", h("input", { name: "key", placeholder: "optional" })),
      h("button.primary", "Add"),
    ),
    await pagedTable("memory/facts", { user, status }, "There are no such facts.", {
      Fact: (fact) => [
        h("p.said", { dir: "auto" }, fact.text),
        h(
          "p.muted.facts",
          fact.key && h("span", h("code", fact.key)),
          fact.category && h("span", fact.category),
          fact.source?.session_id &&
            h(
              "span",
              "from ",
              link(fact.source.session_id, "session", { user, id: fact.source.session_id }),
            ),
        ),
      ],
      Status: (fact) => [
        stateBadge(fact.status),
        fact.pinned && badge("pinned", "info"),
        !fact.confirmed && fact.status === "active" && badge("unconfirmed", "warn"),
      ],
      By: (fact) => h("span.whole", fact.author),
      Changed: (fact) => time(fact.valid_from),
      Actions: (fact) => actions(fact, user),
    }),
    h("h2", "Entities"),
    await pagedTable("memory/entities", { user }, "There are no entities.", {
      Name: (entity) => entity.name,
      Type: (entity) => entity.type,
      Aliases: (entity) => entity.aliases.join(", "),
      Description: (entity) => entity.description,
    }),
  );
}

function actions(fact, user) {
  const path = `memory/facts/${encodeURIComponent(fact.id)}`;
  const review = (change) => () =>
    call("POST", `${path}/${change}`, { user, expected_version: fact.version }).then(refresh);
  const withdrawn = ["retracted", "rejected"].includes(fact.status);
  const edit = () =>
    dialog(
      "Edit the fact",
      [
        field("Text", h("textarea", { name: "text", rows: 4, required: true }, fact.text)),
        h(
          "label.row",
          h("input", { type: "checkbox", name: "pinned", checked: fact.pinned }),
          "Pinned: sent with every turn",
        ),
      ],
      "Save",
      ({ text, pinned }) =>
        call(
          "PATCH",
          path,
          { user },
          { text, pinned: Boolean(pinned), expected_version: fact.version },
        ).then(refresh),
    );
  const history = async () =>
    dialog(
      "The fact's versions",
      table(
        {
          "#Version": (version) => version.version,
          Text: (version) => h("p.said", version.text),
          Status: (version) => stateBadge(version.status),
          By: (version) => version.changed_by,
          From: (version) => time(version.valid_from),
        },
        await get(`${path}/history`, { user }),
      ),
    );
  async function forget() {
    const { transcripts } = await call("DELETE", path, { user });
    const sessions = transcripts.map((mention) => mention.session_id).join(", ");
    notify(
      sessions ? `Forgotten. These transcripts still hold its words: ${sessions}` : "Forgotten.",
    );
  }
  return h(
    "div.row.last.whole",
    fact.status !== "superseded" && [
      !fact.confirmed && !withdrawn && button("Confirm", review("confirm"), "primary"),
      !withdrawn && button("Edit", edit),
      withdrawn
        ? button("Restore", review("restore"))
        : button(fact.status === "proposed" ? "Reject" : "Retract", review("retract")),
    ],
    button("History", history),
    destroy(
      "Forget",
      "This erases the fact with all its versions, and takes the turns that it came from out of recall.",
      forget,
    ),
  );
}
