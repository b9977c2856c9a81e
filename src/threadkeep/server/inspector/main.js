// Signs in, and draws the page that the address names: #/page?user=...

import { dropStreams, dropToken, get, hasToken, keepToken } from "./api.js";
import { approvals, runs, sessions, users } from "./browse.js";
import { button, field, fill, form, go, h, href } from "./dom.js";
import { artifacts, documents } from "./files.js";
import { memory } from "./memory.js";
import { search } from "./search.js";
import { session } from "./session.js";

const PAGES = { sessions, users, runs, approvals, memory, documents, artifacts, search, session };
const main = document.querySelector("main");
const title = (name) => name[0].toUpperCase() + name.slice(1);
let drawing = 0;

async function draw() {
  const token = /^#token=(\w+)$/.exec(location.hash);
  if (token) {
    keepToken(token[1]);
    history.replaceState(null, "", href("sessions"));
  }
  const [, asked, rest] = /^#\/(\w+)\??(.*)$/s.exec(location.hash) ?? [];
  const name = Object.hasOwn(PAGES, asked) ? asked : "sessions";
  const params = Object.fromEntries(new URLSearchParams(rest));
  const mine = ++drawing;
  let content;
  try {
    const me = await get("me");
    params.user = me.user ?? params.user;
    drawHeader(name, params, me);
    content = await PAGES[name](params, me);
  } catch (error) {
    content =
      error.status === 401 ? signIn() : h("p.empty.problem", { role: "alert" }, error.message);
  }
  if (mine !== drawing) return;
  document.title = `${title(name)} · Threadkeep`;
  dropStreams();
  const typed = main.querySelector("[data-keep]");
  const chooser = document.activeElement.closest("select[id]")?.id;
  fill(main, content);
  const box = main.querySelector("[data-keep]");
  if (box && box.dataset.keep === typed?.dataset.keep) box.value = typed.value;
  (main.querySelector(chooser ? `#${chooser}` : "[autofocus]") ?? main).focus({
    preventScroll: true,
  });
  main.firstElementChild.dispatchEvent(new Event("shown"));
}

function drawHeader(name, params, me) {
  const current = name === "session" ? "sessions" : name;
  const listed = Object.keys(PAGES).filter(
    (page) => page !== "session" && (me.admin || page !== "users"),
  );
  const tab = (page) =>
    h(
      "a",
      { href: href(page, { user: params.user }), "aria-current": page === current && "page" },
      title(page),
    );
  fill(document.querySelector("nav"), listed.map(tab));
  const choice = h("input", {
    name: "user",
    value: params.user,
    placeholder: "the whole app",
    autocomplete: "off",
  });
  fill(
    document.getElementById("account"),
    me.admin
      ? form(
          "form",
          ({ user }) => go(current, { user }),
          h("label.row", h("span.muted", "User"), choice),
        )
      : h("span.muted", me.user),
    hasToken() && button("Sign out", () => (dropToken(), draw())),
  );
}

function signIn() {
  const refused = hasToken();
  dropToken();
  fill(document.querySelector("nav"));
  fill(document.getElementById("account"));
  return form(
    "form.card.stack.sign-in",
    ({ token }) => (keepToken(encodeURIComponent(token.trim())), draw()),
    h("h1", "Sign in"),
    h("p.muted", "The server printed a token at its first start. For another, run:"),
    h("pre", "threadkeep tokens create --admin"),
    field(
      "Token",
      h("input", { name: "token", type: "password", required: true, autofocus: true }),
    ),
    refused && h("p.problem", { role: "alert" }, "That token is unknown, expired or revoked."),
    h("button.primary", "Sign in"),
  );
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  const toggle = document.getElementById("theme");
  toggle.title = toggle.ariaLabel = `Theme: ${theme}`;
  toggle.textContent = { dark: "●", light: "○" }[theme] ?? "◐";
}

setTheme(localStorage.getItem("threadkeep.theme") ?? "system");
document.getElementById("theme").addEventListener("click", () => {
  const next =
    { system: "dark", dark: "light" }[document.documentElement.dataset.theme] ?? "system";
  localStorage.setItem("threadkeep.theme", next);
  setTheme(next);
});
document.getElementById("skip").addEventListener("click", () => main.focus());
addEventListener("hashchange", () => {
  document.querySelector("dialog")?.close();
  main.scrollTo(0, 0);
  draw();
});
addEventListener("refresh", draw);
draw();
