// Builds the page from elements and text nodes. Nothing is ever parsed as markup.

// h("button.primary", { onclick }, "Save"). Empty children and attributes are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const CONTROLS = "a, button, summary, input, select, textarea";
const drawn = new WeakMap();

// Makes `parent` show `items`, and touches only the children whose item has changed.
// If one that had the focus is replaced or removed, the focus stays at that place.
export function keyed(parent, items, keyOf, render) {
  const before = [...parent.children];
  const byKey = new Map(before.map((child) => [drawn.get(child).key, child]));
  const after = items.map((item) => {
    const [key, json] = [keyOf(item), JSON.stringify(item)];
    const old = byKey.get(key);
    const child = old && drawn.get(old).json === json ? old : render(item);
    drawn.set(child, { key, json });
    return child;
  });
  const focused = document.activeElement;
  const holder = before.find((child) => child.contains(focused));
  const kept = new Set(after);
  for (const child of before) if (!kept.has(child)) child.remove();
  let place = parent.firstElementChild;
  for (const child of after) {
    if (child === place) place = place.nextElementSibling;
    else parent.insertBefore(child, place);
  }
  if (!holder || focused === document.activeElement) return;
  const heir = after.find((child) => drawn.get(child).key === drawn.get(holder).key);
  const same = heir && controlLike(focused.textContent, heir);
  const neighbour = after[Math.min(before.indexOf(holder), after.length - 1)];
  focus(same ?? heir ?? neighbour ?? document.querySelector("main"));
}

export const controlLike = (text, within) =>
  [...within.querySelectorAll(CONTROLS)].find((control) => control.textContent === text);

export function focus(element) {
  if (!element.matches(`${CONTROLS}, [tabindex]`)) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

// Scrolls to what a link named. One that is taller than the window shows its start.
export const reveal = (element) =>
  element?.scrollIntoView({ block: element.offsetHeight > innerHeight / 2 ? "start" : "center" });

// The same within a part that scrolls. The page moves only if the element would stay out of sight.
export function revealIn(part, element) {
  if (!element) return;
  const top = () => element.getBoundingClientRect().top;
  const margin = Math.max((part.clientHeight - element.offsetHeight) / 2, 16);
  part.scrollTop += top() - part.getBoundingClientRect().top - margin;
  if (top() < 0 || top() > innerHeight - 60) reveal(element);
}

// A text with the characters [start, end) marked. The server counts characters, not UTF-16 units.
export function marked(text, start, end) {
  const characters = Array.from(text);
  const part = (from, to) => characters.slice(from, to).join("");
  return [part(0, start), h("mark", part(start, end)), part(end)];
}

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const field = (label, control) => h("label.field", h("span", label), control);
export const empty = (...text) => h("p.empty", text);
export const said = (text) => h("p.said", { dir: "auto" }, text);
export const named = (id) => h("bdi", id);
export const facts = (...items) =>
  h(
    "p.muted.facts",
    items.map((item) => item && h("span", [item])),
  );
export const heading = (title, note, ...tools) =>
  h("div.heading", h("div", h("h1", title), h("p.muted", note)), h("div.row", tools));

// `options` is a list of values, or maps each value to its label.
export const select = (attributes, options, chosen) =>
  h(
    "select",
    attributes,
    (Array.isArray(options) ? options.map((value) => [value, value]) : Object.entries(options)).map(
      ([value, label]) => h("option", { value, selected: value === chosen }, label),
    ),
  );

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const tokensOf = (usage) => usage.input_tokens + usage.output_tokens;
export const pretty = (value) =>
  typeof value === "string" ? value : JSON.stringify(value, null, 2);
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
export const time = (at) => at && h("time", { datetime: at, title: at }, TIME.format(new Date(at)));

const TONES = { succeeded: "good", active: "good", failed: "bad", running: "info", queued: "info" };
export const stateBadge = (state) =>
  badge(state.replace("_", " "), /^(needs|proposed|over)/.test(state) ? "warn" : TONES[state]);
