// Groups, and the members of one.

import { button, change, clearSent, destroy, form } from "./actions.js";
import { call, download } from "./api.js";
import { badge, facts, field, h, heading, named } from "./dom.js";
import { filters, listing, searchBox, unknownUser, userFilter } from "./lists.js";
import { go, link, userLink } from "./view.js";

const dataOf = (group) =>
  facts(...["memory", "documents", "search"].map((page) => link(page, page, { group })));
const right = (mayWrite) => (mayWrite ? badge("reads and writes", "info") : badge("reads"));

export function groups(view) {
  const { user, me } = view;
  if (view.params.group && me.admin) return members(view, view.params.group);
  const list = listing(view, {
    path: "groups",
    params: () => ({ user, q: view.params.q }),
    key: (group) => group.id,
    nothing: user ? "They are in no group." : "There are no groups yet.",
    columns: {
      Group: ({ id }) => (me.admin ? link(id, "groups", { group: id }) : named(id)),
      ...(user && { Right: (group) => right(group.may_write) }),
      Data: ({ id }) => dataOf(id),
    },
  });
  return h(
    "div.page",
    heading(
      "Groups",
      user
        ? ["The groups of ", named(user), "."]
        : "A group's facts and documents are recalled only by its members.",
      userFilter(view),
    ),
    unknownUser(view),
    me.admin &&
      form(
        "form.card.row.tools",
        ({ group }) => go("groups", { group: group.trim() }),
        field("New group", h("input", { name: "group", required: true, autocomplete: "off" })),
        h("button.primary", "Choose its members"),
      ),
    filters(view, list.restart, searchBox(view, "Search groups")),
    list,
  );
}

function members(view, group) {
  const put = (user, may_write) => call("PUT", "group/members", { group }, { user, may_write });
  async function add({ user, may_write }, element) {
    await put(user.trim(), Boolean(may_write));
    clearSent(element, { user });
  }
  const erase = () => call("DELETE", "group", { group }).then(() => go("groups"));
  const list = listing(view, {
    path: "group/members",
    params: () => ({ group, q: view.params.q }),
    key: (member) => member.id,
    nothing: "This group has no members. It exists once it has one, or any data.",
    columns: {
      Member: ({ id: user }) => userLink(user),
      Right: (member) => right(member.may_write),
      Actions: ({ id: user, may_write }) =>
        h(
          "div.row.last",
          button(
            may_write ? "Only read" : "Let write",
            change(() => put(user, !may_write)),
          ),
          destroy(
            "Remove",
            `${user} from ${group}`,
            "They stop recalling its data at once, also in open sessions.",
            () => call("DELETE", "group/members", { group, user }),
          ),
        ),
    },
  });
  return h(
    "div.page",
    heading(
      ["The group ", named(group)],
      dataOf(group),
      button("Export", () => download("group/export", { group }, `${group}.zip`)),
      destroy(
        "Erase",
        `the group ${group}`,
        "This removes its facts, documents and memberships, for good.",
        erase,
      ),
    ),
    form(
      "form.card.row.tools",
      change(add),
      field("New member", h("input", { name: "user", required: true, autocomplete: "off" })),
      h("label.row.check", h("input", { type: "checkbox", name: "may_write" }), "May write"),
      h("button.primary", "Add"),
    ),
    filters(view, list.restart, searchBox(view, "Search members")),
    list,
  );
}
