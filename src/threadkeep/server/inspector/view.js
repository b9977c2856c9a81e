// One visit to a page. All that it shows follows from the address: #/page?user=...

import { get, query } from "./api.js";
import { h, named, reveal } from "./dom.js";

const POLL_MILLISECONDS = 1500;

export const href = (page, params) => `#/${page}?${query(params)}`.replace(/\?$/, "");
export const go = (page, params) => (location.hash = href(page, params));
export const link = (text, page, params) => h("a", { href: href(page, params), dir: "auto" }, text);
export const userLink = (user) =>
  user === null ? h("span.muted", "no user") : link(user, "sessions", { user });

export function readAddress() {
  const [, page, rest] = /^#\/(\w+)\??(.*)$/s.exec(location.hash) ?? [];
  return { page, params: Object.fromEntries(new URLSearchParams(rest)) };
}

let current;

// Reads again whatever the page shows, and changes only what differs.
export const refresh = () => current.refresh();
export const leave = () => current?.close();

export class View {
  #left = new AbortController();
  #loaders = [];
  #loading = [];

  constructor(page, params, me) {
    leave();
    current = Object.assign(this, { page, params, me, signal: this.#left.signal });
    this.user = me.user ?? (params.user || undefined);
    // Whose facts and documents these are. With neither a group nor a user, they are the app's.
    this.owner = params.group ? { group: params.group } : { user: this.user };
    // Whether it was opened by Back or Forward, and so keeps its old place.
    this.returning = false;
  }

  get whose() {
    const { user, group } = this.owner;
    return group ? ["the group ", named(group)] : user ? named(user) : "all users";
  }

  get(path, params) {
    return get(path, params, this.signal);
  }

  // Puts a change that the page has already made into the address.
  set(changes) {
    if (this.signal.aborted) return;
    this.params = { ...this.params, ...changes };
    history.replaceState(history.state, "", href(this.page, this.params));
  }

  // Runs `loader` now and at each refresh. It shows its own errors.
  load(loader) {
    this.#loaders.push(loader);
    this.#loading.push(loader());
  }

  // Resolves once every part has loaded for the first time.
  loaded() {
    return Promise.all(this.#loading);
  }

  // Scrolls to what a link named, when no other part of the page can still push it away.
  revealOnceLoaded(find) {
    if (!this.returning) queueMicrotask(() => this.loaded().then(() => reveal(find())));
  }

  refresh() {
    return Promise.all(this.#loaders.map((loader) => loader()));
  }

  // Calls `update` for as long as the page is looked at, and less often if it is slow.
  async poll(update) {
    for (let took = 0; ;) {
      await new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS + 2 * took));
      if (this.signal.aborted) return;
      const began = performance.now();
      if (!document.hidden) await update();
      took = Math.min(performance.now() - began, 5000);
    }
  }

  close() {
    this.#left.abort();
  }
}
