// Buttons, forms and dialogs. All of them act through one guard, so nothing is done twice.

import { fill, h } from "./dom.js";
import { refresh } from "./view.js";

const DOUBLE_CLICK = { milliseconds: 500, pixels: 30 };
let lastClick, actedAt;

// The second half of a double click or tap is dropped, whatever has moved under it meanwhile.
addEventListener(
  "click",
  (event) => {
    if (!event.detail) return; // It came from the keyboard.
    const near =
      actedAt && Math.hypot(event.x - actedAt.x, event.y - actedAt.y) < DOUBLE_CLICK.pixels;
    const soon = near && event.timeStamp - actedAt.timeStamp < DOUBLE_CLICK.milliseconds;
    if (soon || (near && event.detail > 1)) {
      event.preventDefault();
      event.stopPropagation();
    } else lastClick = event;
  },
  { capture: true },
);

let noticeTimer;
export function notify(text, failed = false) {
  const notice = document.getElementById("notice");
  fill(notice, h(failed ? "p.failed" : "p", text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => fill(notice), failed ? 15_000 : 8000);
}

// Runs `action` unless one is in flight for the same control, or the same `data-guard` around it.
// A busy control is not disabled, because that would take the focus from it.
async function guard(control, action, report = (text) => notify(text, true)) {
  const scope = control.closest("[data-guard]") ?? control;
  if (scope.ariaBusy === "true") return;
  if (lastClick?.eventPhase || control.contains(lastClick?.target ?? null)) actedAt = lastClick;
  scope.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError" && error.status !== 401) report(error.message);
  } finally {
    scope.ariaBusy = null;
  }
}

export function button(text, action, kind = "quiet") {
  const control = h(`button.${kind}`, { type: "button" }, text);
  control.addEventListener("click", () => guard(control, action));
  return control;
}

// An action that changes something. The page is read again even if it is refused as outdated.
export const change = (action) => (values, element) => action(values, element).finally(refresh);

export function form(selector, submit, ...children) {
  const problem = h("p.problem.whole-row", { role: "alert" });
  function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(element));
    const action = () => (fill(problem), submit(values, element));
    guard(element, action, (text) =>
      element.isConnected ? fill(problem, text) : notify(text, true),
    );
  }
  const element = h(selector, { onsubmit }, children, problem);
  return element;
}

// Empties the fields that were sent, but not what has been typed in them since.
export function clearSent(element, values) {
  for (const [name, value] of Object.entries(values))
    if (element.elements[name].value === value) element.elements[name].value = "";
}

// A modal form. It stays open, with the error, if `action` fails. With no verb it only shows.
export function dialog(title, content, verb, action, kind = "primary") {
  async function submit(values) {
    try {
      await action(values);
      box.close();
    } finally {
      await refresh();
    }
  }
  const close = h(
    "button",
    { type: "button", onclick: () => box.close() },
    verb ? "Cancel" : "Close",
  );
  const buttons = h("div.row.last", close, verb && h(`button.${kind}`, verb));
  const body = form("form.stack", submit, h("h2", title), h("div.stack.scrolls", content), buttons);
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, body);
  document.body.append(box);
  box.showModal();
}

// A button that names what it is about to do, and asks first.
export const destroy = (verb, what, consequence, action) =>
  button(
    verb,
    () => dialog(`${verb} ${what}?`, h("p", consequence), verb, action, "danger"),
    "quiet.risky",
  );
