// The users who have any data, to find, export and erase.

import { button, destroy } from "./actions.js";
import { call, download } from "./api.js";
import { facts, h, heading } from "./dom.js";
import { filters, listing, searchBox } from "./lists.js";
import { link, userLink } from "./view.js";

const PAGES = ["profile", "memory", "documents", "artifacts", "groups", "runs", "usage"];

export function users(view) {
  const list = listing(view, {
    path: "users",
    params: () => ({ q: view.params.q }),
    key: (user) => user.id,
    nothing: "No user has any data yet.",
    columns: {
      User: ({ id }) => userLink(id),
      Data: ({ id: user }) => facts(...PAGES.map((page) => link(page, page, { user }))),
      Actions: ({ id: user }) =>
        h(
          "div.row.last",
          button("Export", () => download("user/export", { user }, `${user}.zip`)),
          destroy(
            "Erase",
            user,
            "This removes everything that they have, and their tokens, for good.",
            () => call("DELETE", "user", { user }),
          ),
        ),
    },
  });
  return h(
    "div.page",
    heading("Users", "Everyone who has any data in this app."),
    filters(view, list.restart, searchBox(view, "Search users")),
    list,
  );
}
