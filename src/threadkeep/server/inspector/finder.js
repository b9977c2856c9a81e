// Searches within one session, and jumps through it.

import { button, form } from "./actions.js";
import { count, fill, h, keyed } from "./dom.js";
import { filters, progressLine } from "./lists.js";
import { excerpt } from "./sessions.js";

const MOST = 200;

// `jump` goes to a position, or with null to the end.
export function finder(view, key, jump) {
  const [results, tally, line] = [
    h("ul.matches", { "aria-label": "Matches" }),
    h("span.muted"),
    progressLine(),
  ];
  const row = (match) =>
    h(
      "li",
      button(
        [h("span.muted", `#${match.position} `), h("bdi", excerpt(match, view.params.find))],
        () => jump(match.position),
        "match",
      ),
    );
  const find = () =>
    line.run(async (isLatest) => {
      const [q, found] = [view.params.find, []];
      let page = { next: null };
      if (q) fill(tally, "Searching…");
      do {
        page = q
          ? await view.get("session/matches", { ...key, q, after: page.next })
          : { items: [] };
        if (!isLatest()) return;
        found.push(...page.items);
        keyed(results, found, (match) => match.position, row);
      } while (page.next && found.length < MOST);
      const many = page.next
        ? `The latest ${found.length} messages`
        : count(found.length, "message");
      fill(tally, q && `${many} found`);
    });
  view.load(find);
  const box = h("input", {
    name: "find",
    type: "search",
    value: view.params.find,
    placeholder: "Find in this session",
    "aria-label": "Find in this session",
    dir: "auto",
    autocomplete: "off",
  });
  return h(
    "div.finder",
    h(
      "div.row",
      filters(view, find, box),
      tally,
      form(
        "form",
        ({ at }) => jump(Number(at)),
        h("input", {
          name: "at",
          type: "number",
          min: 1,
          max: 4e9,
          required: true,
          placeholder: "Go to #",
          "aria-label": "Go to message",
        }),
      ),
      button("First", () => jump(1), "small"),
      button("Latest", () => jump(null), "small"),
    ),
    line,
    results,
  );
}
