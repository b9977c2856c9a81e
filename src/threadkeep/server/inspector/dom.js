// Builds the page from elements and text nodes. Nothing is ever parsed as markup.

import { get, query } from "./api.js";

const SVG_TAGS = new Set(["svg", "g", "rect", "line", "text", "title"]);

// h("button.primary", { onclick }, "Save"). Empty children and attributes are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), reporting(value));
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

let noticeTimer;
export function notify(text, failed = false) {
  const notice = document.getElementById("notice");
  fill(notice, h(failed ? "p.failed" : "p", text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => fill(notice), failed ? 15_000 : 8000);
}

export const reporting = (action) => async (event) => {
  try {
    await action(event);
  } catch (error) {
    notify(error.message, true);
  }
};

export const href = (page, params) => `#/${page}?${query(params)}`.replace(/\?$/, "");
export const go = (page, params) => (location.hash = href(page, params));
export const refresh = () => dispatchEvent(new Event("refresh"));
export const link = (text, page, params) => h("a", { href: href(page, params) }, text);
export const button = (text, onclick, kind = "quiet") =>
  h(`button.${kind}`, { type: "button", onclick }, text);
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const field = (label, control) => h("label.field", h("span", label), control);
export const empty = (text) => h("p.empty", text);
export const heading = (title, note, ...tools) =>
  h("div.heading", h("div", h("h1", title), h("p.muted", note)), h("div.row", tools));
export const select = (attributes, options, chosen) =>
  h(
    "select",
    attributes,
    options.map((value) => h("option", { value, selected: value === chosen }, value)),
  );

export function form(selector, submit, ...children) {
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)), event.target);
    } finally {
      busy = false;
    }
  }
  return h(selector, { onsubmit }, children);
}

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const pretty = (value) =>
  typeof value === "string" ? value : JSON.stringify(value, null, 2);
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
export const time = (at) => at && h("time", { datetime: at, title: at }, TIME.format(new Date(at)));

const TONES = { succeeded: "good", active: "good", failed: "bad", running: "info", queued: "info" };
export const stateBadge = (state) =>
  badge(state.replace("_", " "), /^(needs|proposed|over)/.test(state) ? "warn" : TONES[state]);

// `columns` maps each heading to its cell. One that starts with "#" holds numbers.
export function table(columns, items) {
  const cell = (tag, name) => tag + (name[0] === "#" || name === "Actions" ? ".end" : "");
  const head = Object.keys(columns).map((name) =>
    h(cell("th", name), { scope: "col" }, name.replace("#", "")),
  );
  const body = h("tbody");
  const row = (item) =>
    h(
      "tr",
      Object.entries(columns).map(([name, show]) => h(cell("td", name), [show(item)])),
    );
  const add = (more) => body.append(...more.map(row));
  add(items);
  return Object.assign(h("div.card.scrolls", h("table", h("thead", h("tr", head)), body)), { add });
}

// Shows a listing's first page with `show`, whose result has `add` for the later ones.
export async function paged(path, params, nothing, show) {
  let page = await get(path, params);
  if (!page.items.length) return empty(nothing);
  const shown = show(page.items);
  const more = button("Show more", async () => {
    page = await get(path, { ...params, after: page.next });
    shown.add(page.items);
    more.hidden = !page.next;
  });
  more.hidden = !page.next;
  return h("div.stack", shown, more);
}

export const pagedTable = (path, params, nothing, columns) =>
  paged(path, params, nothing, (items) => table(columns, items));

// A modal form. It stays open, with the error, if `action` fails.
export function dialog(title, content, verb, action, kind = "primary") {
  const problem = h("p.problem", { role: "alert" });
  async function submit(values) {
    try {
      await action(values);
      box.close();
    } catch (error) {
      fill(problem, error.message);
    }
  }
  const buttons = [
    button(verb ? "Cancel" : "Close", () => box.close()),
    verb && h(`button.${kind}`, verb),
  ];
  const body = form(
    "form.stack",
    submit,
    h("h2", title),
    content,
    problem,
    h("div.row.last", buttons),
  );
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, body);
  document.body.append(box);
  box.showModal();
}

// A button that asks before something that cannot be undone, then draws the page again.
export const destroy = (verb, consequence, action) =>
  button(
    verb,
    () => dialog(`${verb}?`, h("p", consequence), verb, () => action().then(refresh), "danger"),
    "quiet.risky",
  );
