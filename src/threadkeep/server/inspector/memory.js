// Facts to find, add, edit, confirm and forget.

import { button, change, clearSent, dialog, form, notify } from "./actions.js";
import { call, orNull } from "./api.js";
import { badge, facts, field, fill, h, heading, named, said, stateBadge, time } from "./dom.js";
import { entityList } from "./entities.js";
import { forgetButton } from "./forget.js";
import { choice, filters, listing, searchBox, table, unknownUser } from "./lists.js";
import { link } from "./view.js";

const STATUSES = ["any", "active", "proposed", "retracted", "rejected", "expired", "superseded"];
const pathOf = (id) => `memory/facts/${encodeURIComponent(id)}`;

export function memory(view) {
  const { owner } = view;
  async function add({ text, key }, element) {
    await call("POST", "memory/facts", owner, { text, key: key.trim() || null });
    clearSent(element, { text, key });
    notify(["Added for ", view.whose, "."]);
  }
  const note = h("p.note");
  async function target() {
    const { fact: id, version } = view.params;
    const versions = id && (await view.get(`${pathOf(id)}/history`, owner).catch(orNull));
    const [linked, latest] = [
      versions?.find((each) => each.version === Number(version)),
      versions?.at(-1),
    ];
    const changed = linked && linked.text !== latest.text;
    fill(
      note,
      id && !versions && "That fact is not here. It may have been forgotten.",
      changed && ["The marked fact has changed. It then said: ", named(linked.text)],
    );
    return latest;
  }
  const list = listing(view, {
    path: "memory/facts",
    params: () => ({ ...owner, q: view.params.q, status: view.params.status ?? "any" }),
    key: (fact) => (fact.status === "superseded" ? `${fact.id} ${fact.version}` : fact.id),
    target,
    nothing: "There are no such facts.",
    columns: {
      Fact: ({ text, key, category, entities, source }) => [
        said(text),
        facts(
          key && h("code", key),
          category,
          entities.length > 0 && `about ${entities.join(", ")}`,
          source?.session_id && [
            "said in ",
            link(source.session_id, "session", {
              user: owner.user,
              id: source.session_id,
              at: source.position,
            }),
          ],
        ),
      ],
      Status: (fact) => [
        stateBadge(fact.status),
        fact.pinned && badge("pinned", "info"),
        !fact.confirmed && fact.status === "active" && badge("unconfirmed", "warn"),
      ],
      By: (fact) => h("span.whole", fact.author),
      Changed: (fact) => time(fact.valid_from),
      Actions: (fact) => actions(view, fact),
    },
  });
  return h(
    "div.page",
    heading(
      "Memory",
      owner.user || owner.group
        ? ["The facts of ", view.whose, "."]
        : "The facts that all users share. Type a user above to see theirs.",
    ),
    unknownUser(view),
    form(
      "form.card.row.tools",
      change(add),
      field(
        ["New fact for ", view.whose],
        h("input", {
          name: "text",
          required: true,
          autocomplete: "off",
          dir: "auto",
          "data-draft": "fact",
        }),
      ),
      field("Key", h("input", { name: "key", placeholder: "optional", "data-draft": "key" })),
      h("button.primary", "Add"),
    ),
    filters(
      view,
      list.restart,
      searchBox(view, "Search facts"),
      choice(view, "Status", "status", STATUSES),
    ),
    note,
    list,
    entityList(view),
  );
}

function actions(view, fact) {
  const [{ owner }, path, expected_version] = [view, pathOf(fact.id), fact.version];
  const review = (verb) =>
    change(() => call("POST", `${path}/${verb}`, { ...owner, expected_version }));
  const withdrawn = ["retracted", "rejected"].includes(fact.status);
  const edit = () =>
    dialog(
      "Edit the fact",
      [
        field(
          "Text",
          h("textarea", { name: "text", rows: 4, required: true, dir: "auto" }, fact.text),
        ),
        h(
          "label.row",
          h("input", { type: "checkbox", name: "pinned", checked: fact.pinned }),
          "Pinned: sent with every turn",
        ),
      ],
      "Save",
      ({ text, pinned }) =>
        call("PATCH", path, owner, { text, pinned: Boolean(pinned), expected_version }),
    );
  const columns = {
    Text: (version) => said(version.text),
    "#Version": (version) => version.version,
    Status: (version) => stateBadge(version.status),
    By: (version) => version.changed_by,
    From: (version) => time(version.valid_from),
  };
  const history = async () =>
    dialog("The fact's versions", table(columns, await view.get(`${path}/history`, owner)));
  return h(
    "div.row.last",
    { "data-guard": true },
    fact.status !== "superseded" && [
      !fact.confirmed && !withdrawn && button("Confirm", review("confirm"), "primary"),
      !withdrawn && button("Edit", edit),
      withdrawn
        ? button("Restore", review("restore"))
        : button(fact.status === "proposed" ? "Reject" : "Retract", review("retract")),
    ],
    button("History", history),
    forgetButton(view, fact.id),
  );
}
