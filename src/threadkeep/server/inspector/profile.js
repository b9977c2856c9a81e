// What every request of a user carries, with where each item was said.

import { button, change } from "./actions.js";
import { call, orNull } from "./api.js";
import { badge, empty, facts, h, heading, named, said, time } from "./dom.js";
import { forgetButton } from "./forget.js";
import { ownerOf, sourceOf } from "./hits.js";
import { progressLine, table, unknownUser } from "./lists.js";
import { link } from "./view.js";

export function profile(view) {
  const { user } = view;
  if (!user)
    return h(
      "div.page",
      heading("Profile", "What every request of a user carries."),
      empty("Type a user above, or choose one from ", link("Users", "users"), "."),
    );
  const keyOf = (hit) => hit.id ?? hit.ref;
  const mark = (hit, action) =>
    change(() => call("POST", "memory/profile", { user }, { ref: keyOf(hit), action }));
  const rows = table(
    {
      Item: (hit) => h(hit.removed ? "div.muted" : "div", said(hit.text)),
      From: (hit) =>
        facts(
          sourceOf(hit, user, view.me, true),
          hit.source?.session_id && sourceOf({ ...hit.source, kind: "turn" }, user, view.me),
          time(hit.at),
          ownerOf(hit),
        ),
      Status: (hit) =>
        hit.removed ? badge("removed", "warn") : hit.pinned && badge("pinned", "info"),
      Actions: (hit) =>
        !hit.shared &&
        !hit.group &&
        h(
          "div.row.last",
          { "data-guard": true },
          hit.removed
            ? button("Put back", mark(hit, "unpin"))
            : [
                hit.pinned ? button("Unpin", mark(hit, "unpin")) : button("Pin", mark(hit, "pin")),
                button("Remove", mark(hit, "exclude")),
                forgetButton(view, keyOf(hit)),
              ],
        ),
    },
    [],
    keyOf,
  );
  const [line, none] = [progressLine(), empty("Nothing lasting is known of them yet.")];
  rows.hidden = none.hidden = true;
  // A fact's hit does not say in which message it was said.
  const sources = new Map();
  async function withSource(hit) {
    if (hit.kind !== "fact" || hit.shared || hit.group) return hit;
    if (!sources.has(hit.ref))
      sources.set(
        hit.ref,
        (await view.get(`memory/facts/${hit.id}`, { user }).catch(orNull))?.source,
      );
    return { ...hit, source: sources.get(hit.ref) };
  }
  // Rows keep the places that they first had, so that pinning one moves none.
  const places = new Map();
  view.load(() =>
    line.run(async (isLatest) => {
      const read = async (path) =>
        Promise.all((await view.get(path, { user })).hits.map(withSource));
      const [kept, removed] = await Promise.all(
        ["memory/profile", "memory/profile/excluded"].map(read),
      );
      if (!isLatest()) return;
      const gone = new Set(removed.map(keyOf));
      const all = [
        ...kept.filter((hit) => !gone.has(keyOf(hit))),
        ...removed.map((hit) => ({ ...hit, removed: true })),
      ];
      for (const hit of all) if (!places.has(keyOf(hit))) places.set(keyOf(hit), places.size);
      rows.show(all.sort((a, b) => places.get(keyOf(a)) - places.get(keyOf(b))));
      none.hidden = !(rows.hidden = !all.length);
    }),
  );
  return h(
    "div.page",
    heading("Profile", [
      "What every request of ",
      named(user),
      " carries. A pinned item always stays. A removed one is still recalled when it matters, and a forgotten one never.",
    ]),
    unknownUser(view),
    rows,
    none,
    line,
  );
}
