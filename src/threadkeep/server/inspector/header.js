// The bar above every page: the tabs, whose data is shown, and the theme.

import { hasToken, randomId } from "./api.js";
import { fill, h, keyed, named } from "./dom.js";
import { href } from "./view.js";

// What each tab takes along from the address. Approvals takes nothing, so it always shows all.
const TABS = {
  sessions: ["user"],
  approvals: [],
  runs: ["user"],
  search: ["user", "group"],
  users: [],
  groups: [],
  profile: ["user"],
  memory: ["user", "group"],
  documents: ["user", "group"],
  artifacts: ["user"],
  usage: ["user"],
};
// What a page keeps when another user is typed.
const CHOICES = ["q", "state", "status", "archived", "within", "mode", "days"];

const [nav, account, themeButton] = ["nav", "#account", "#theme"].map((selector) =>
  document.querySelector(`#top ${selector}`),
);
const userBox = h("input", {
  placeholder: "everyone",
  autocomplete: "off",
  autocapitalize: "off",
  dir: "auto",
});
let signedIn;

export function drawHeader(view, { draw, signOut } = {}) {
  const tabs = Object.keys(TABS).filter((page) => view && (view.me.admin || page !== "users"));
  keyed(nav, tabs, String, (page) => h("a", page[0].toUpperCase() + page.slice(1)));
  if (view?.me !== signedIn) {
    signedIn = view?.me;
    fill(
      account,
      view &&
        (view.me.admin ? h("label.row", h("span.muted", "User"), userBox) : named(view.me.user)),
      view && hasToken() && h("button.quiet", { onclick: signOut }, "Sign out"),
    );
  }
  if (!view) return;
  const current = view.page === "session" ? "sessions" : view.page;
  tabs.forEach((page, index) => {
    nav.children[index].href = href(page, pick(view.params, TABS[page]));
    nav.children[index].ariaCurrent = page === current ? "page" : null;
  });
  if (userBox.value.trim() !== (view.user ?? "")) userBox.value = view.user ?? "";
  // Each key changes the address and the page at once, so no form can belong to an earlier user.
  userBox.oninput = () => {
    const user = userBox.value.trim();
    if (user === (view.user ?? "")) return;
    const address = view.params.new
      ? href(view.page, { ...view.params, user })
      : href(current, { user, ...pick(view.params, CHOICES) });
    history[history.state.typed ? "replaceState" : "pushState"](
      { entry: randomId(), typed: true },
      "",
      address,
    );
    draw();
  };
}

const pick = (params, names) => Object.fromEntries(names.map((name) => [name, params[name]]));

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  themeButton.title = themeButton.ariaLabel = `Theme: ${theme}`;
  themeButton.textContent = { dark: "●", light: "○" }[theme] ?? "◐";
}

setTheme(localStorage.getItem("threadkeep.theme") ?? "system");
themeButton.addEventListener("click", () => {
  const next =
    { system: "dark", dark: "light" }[document.documentElement.dataset.theme] ?? "system";
  localStorage.setItem("threadkeep.theme", next);
  setTheme(next);
});
