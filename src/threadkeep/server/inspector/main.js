// Signs in, and draws the page that the address names.

import { form } from "./actions.js";
import { dropToken, get, hasToken, keepToken, randomId } from "./api.js";
import { artifacts } from "./artifacts.js";
import { documents } from "./documents.js";
import { controlLike, empty, field, fill, focus, h } from "./dom.js";
import { groups } from "./groups.js";
import { drawHeader } from "./header.js";
import { progressLine } from "./lists.js";
import { memory } from "./memory.js";
import { approvals } from "./pending.js";
import { profile } from "./profile.js";
import { runs } from "./runs.js";
import { search } from "./search.js";
import { session } from "./session.js";
import { sessions } from "./sessions.js";
import { forgetUploads } from "./uploads.js";
import { usage } from "./usage.js";
import { users } from "./users.js";
import { View, href, leave, readAddress } from "./view.js";

// Each returns its element at once, and fills it in as answers come.
const PAGES = {
  sessions,
  session,
  approvals,
  runs,
  search,
  users,
  groups,
  profile,
  memory,
  documents,
  artifacts,
  usage,
};
const main = document.querySelector("main");
// What was typed in each `data-draft` field, and where each entry of the history was left.
const [drafts, places] = [new Map(), new Map()];
let me, lastUser, entry;

async function start() {
  const token = /^#token=(\w+)$/.exec(location.hash);
  if (token) {
    keepToken(token[1]);
    history.replaceState(null, "", href("sessions"));
  }
  if (me && !token) return draw();
  const line = progressLine();
  fill(main, h("div.page", line));
  await line.run(identify);
}

async function identify() {
  me = await get("me");
  if (me.user !== lastUser) forgetWork();
  lastUser = me.user;
  draw();
}

function draw() {
  keepPlace();
  document.querySelector("dialog")?.close();
  const { page = "sessions", params } = readAddress();
  const view = new View(page, params, me);
  if (!history.state) history.replaceState({ entry: randomId() }, "");
  const [again, place] = [entry === history.state.entry, places.get(history.state.entry)];
  entry = history.state.entry;
  view.returning = !again && place !== undefined;
  document.title = `${page[0].toUpperCase()}${page.slice(1)} · Threadkeep`;
  drawHeader(view, { draw, signOut });
  fill(main, Object.hasOwn(PAGES, page) ? PAGES[page](view) : empty("There is no such page."));
  main.scrollTo(0, 0);
  for (const input of main.querySelectorAll("[data-draft]")) {
    Object.assign(input, drafts.get(input.dataset.draft));
    drafts.delete(input.dataset.draft);
  }
  if (!document.activeElement.closest("#top nav, #account"))
    focus(main.querySelector("[autofocus]") ?? main);
  if (view.returning) view.loaded().then(() => view.signal.aborted || returnTo(place));
}

const scrollers = () => [main, ...main.querySelectorAll("[data-scrolls]")];

function keepPlace() {
  const followed = main.contains(document.activeElement) && document.activeElement.closest("a");
  if (entry)
    places.set(entry, {
      scrolls: scrollers().map((element) => element.scrollTop),
      followed: followed && { href: followed.hash, text: followed.textContent },
    });
  for (const input of main.querySelectorAll("[data-draft]")) {
    const { files, value } = input;
    drafts.set(input.dataset.draft, files ? { files } : { value });
  }
}

function returnTo({ scrolls, followed }) {
  scrollers().forEach((element, index) => element.scrollTo(0, scrolls[index] ?? 0));
  if (!followed) return;
  const same = [...main.querySelectorAll("a")].find((each) => each.hash === followed.href);
  focus(same ?? controlLike(followed.text, main) ?? main);
}

function forgetWork() {
  drafts.clear();
  forgetUploads();
}

function signOut() {
  dropToken();
  signIn();
  forgetWork();
}

// It leaves the address alone, so signing in leads back to the same page.
function signIn() {
  const ended = hasToken() && me;
  dropToken();
  if (main.querySelector(".sign-in")) return;
  keepPlace();
  leave();
  me = entry = undefined;
  document.querySelector("dialog")?.close();
  drawHeader(null);
  async function submit({ token }) {
    keepToken(encodeURIComponent(token.trim()));
    await identify().catch((error) => {
      throw error.status === 401 ? new Error("That token is unknown, expired or revoked.") : error;
    });
  }
  const input = h("input", { name: "token", type: "password", required: true });
  fill(
    main,
    form(
      "form.card.stack.sign-in",
      submit,
      h("h1", "Sign in"),
      ended &&
        h("p.note", "Your token has expired or was revoked. Sign in to go on where you were."),
      h("p.muted", "The server printed a token at its first start. For another, run:"),
      h("pre", "threadkeep tokens create --admin"),
      field("Token", input),
      h("button.primary", "Sign in"),
    ),
  );
  input.focus();
}

// A link to where one already is changes no address, so it has to be told to load again.
addEventListener("click", (event) => {
  const plain = !(event.ctrlKey || event.metaKey || event.shiftKey);
  if (me && plain && event.target.closest("a")?.href === location.href) {
    event.preventDefault();
    draw();
  }
});
document.getElementById("skip").addEventListener("click", () => main.focus());
addEventListener("hashchange", start);
addEventListener("signed-out", signIn);
start();
