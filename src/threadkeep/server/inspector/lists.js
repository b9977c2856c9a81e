// The parts of a page that load: tables, listings that page and filter, and anything else.

import { button } from "./actions.js";
import { orNull } from "./api.js";
import { empty, field, fill, h, keyed, named, select } from "./dom.js";
import { link } from "./view.js";

const PAGE = 100;
const TYPING_MILLISECONDS = 250;

// A line that says that something is loading, or why it could not be. `run(work)` gives `work` a
// test of whether it is still the latest, so that a slow answer never replaces a newer one.
export function progressLine() {
  const line = h("div.progress", h("p.muted", "Loading…"));
  let latest = 0;
  line.run = async (work) => {
    const mine = ++latest;
    try {
      await work(() => mine === latest);
      if (mine === latest) fill(line);
    } catch (error) {
      if (error.name === "AbortError" || mine !== latest) return;
      if (line.querySelector(".problem")?.textContent === error.message) return;
      const again = button("Try again", () => line.run(work));
      fill(line, h("div.row", h("p.problem", { role: "alert" }, error.message), again));
    }
  };
  return line;
}

// Shows `render(data)` once `read` gives the data, and again whenever a refresh changes it.
export function loaded(view, read, render) {
  const [line, content] = [progressLine(), h("div.contents")];
  const draw = ({ data }) => h("div.contents", [render(data)]);
  const reload = () =>
    line.run(async (isLatest) => {
      const data = await read();
      if (isLatest()) keyed(content, [{ data }], () => "only", draw);
    });
  view.load(reload);
  return Object.assign(h("div.contents", line, content), { reload });
}

// `columns` maps each heading to its cell. One that starts with "#" holds numbers.
export function table(columns, items = [], key = (item) => item) {
  const cell = (tag, name) =>
    tag + (name === "Actions" ? ".actions" : name[0] === "#" ? ".end" : "");
  const names = Object.keys(columns);
  const label = (name) => name.replace("#", "");
  const head = names.map((name) => h(cell("th", name), { scope: "col" }, label(name)));
  const row = (item) =>
    h(
      item.isTarget ? "tr.target" : "tr",
      { "aria-current": item.isTarget && "true" },
      names.map((name) => h(cell("td", name), { "data-label": label(name) }, columns[name](item))),
    );
  const body = h("tbody");
  const element = h("div.card.table", h("table", h("thead", h("tr", head)), body));
  element.show = (rows) => keyed(body, rows, key, row);
  element.show(items);
  return element;
}

// A table of one of the API's listings. How many rows it shows is kept in the address, under `name`.
//   params: gives the query, from the address as it is now.
//   target: reads the item that a link named. It comes first, however far down it belongs.
export function listing(view, { path, params, key, columns, nothing, target, name = "shown" }) {
  const [rows, line, none] = [table(columns, [], key), progressLine(), h("div.contents")];
  let [items, next, first] = [[], null, null];

  function show(complete) {
    const shown = new Map([first, ...items].filter(Boolean).map((item) => [key(item), item]));
    if (first) shown.set(key(first), { ...first, isTarget: true });
    rows.show([...shown.values()]);
    rows.hidden = !shown.size;
    if (more === document.activeElement && complete && !next)
      rows.querySelector("tr:last-child a")?.focus();
    more.hidden = !complete || !next;
    const query = params().q;
    const text = query ? ["Nothing here has “", named(query), "”."] : nothing;
    fill(none, complete && !shown.size && empty(text));
  }
  // A search gives short pages while it looks, so this goes on until it has enough.
  const read = (found, after, wanted) =>
    line.run(async (isLatest) => {
      let [all, cursor] = [found, after];
      const linked = after ? first : await target?.();
      for (;;) {
        const limit = Math.min(Math.max(wanted - all.length, PAGE), 1000);
        const page = await view.get(path, { ...params(), limit, after: cursor });
        if (!isLatest()) return;
        [all, cursor] = [[...all, ...page.items], page.next];
        const complete = !cursor || all.length >= wanted;
        if (complete || all.length >= items.length) {
          [items, next, first] = [all, cursor, linked];
          show(complete);
        }
        if (complete) return;
        fill(line, h("p.muted", "Looking further…"));
      }
    });
  const more = button("Show more", async () => {
    view.set({ [name]: items.length + PAGE });
    await read(items, next, items.length + PAGE);
  });
  rows.hidden = more.hidden = true;
  view.load(() => read([], null, Number(view.params[name]) || PAGE));
  if (target) view.revealOnceLoaded(() => rows.querySelector(".target"));
  const element = h("div.stack", rows, none, line, more);
  element.restart = () => {
    view.set({ [name]: null });
    [items, more.hidden] = [[], true];
    fill(line, h("p.muted", "Loading…"));
    return read([], null, PAGE);
  };
  return element;
}

// A search box and choices, which put their values in the address and then call `apply`.
export function filters(view, apply, ...fields) {
  let timer;
  function onsubmit(event) {
    event?.preventDefault();
    clearTimeout(timer);
    if (view.signal.aborted) return;
    view.set(
      Object.fromEntries([...new FormData(form)].map(([name, text]) => [name, text.trim()])),
    );
    apply();
  }
  function oninput({ target }) {
    clearTimeout(timer);
    timer = setTimeout(onsubmit, target.matches("select") ? 0 : TYPING_MILLISECONDS);
  }
  const form = h("form.row.tools", { role: "search", onsubmit, oninput }, fields);
  return form;
}

export const searchBox = (view, label, name = "q") =>
  field(
    label,
    h("input", {
      name,
      type: "search",
      value: view.params[name],
      dir: "auto",
      autocomplete: "off",
    }),
  );
export const choice = (view, label, name, options, usual) =>
  field(label, select({ name }, options, view.params[name] ?? usual));

// Says that only one user's rows are shown, and leads to everyone's.
export const userFilter = (view, page = view.page) =>
  view.me.admin &&
  view.user &&
  link("Show everyone's", page, { ...view.params, user: null, shown: null });

// Says so if the user that the address names has no data, as after a slip of the finger.
export const unknownUser = (view) =>
  view.me.admin &&
  view.owner.user &&
  loaded(
    view,
    () => view.get("user", { user: view.user }).catch(orNull),
    (known) =>
      !known &&
      h(
        "p.note",
        "There is no user named ",
        named(view.user),
        " yet. Check the spelling before you add anything.",
      ),
  );
