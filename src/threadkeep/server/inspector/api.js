// Calls the HTTP API. The token stays in this tab and is never a cookie, so no other site can use it.

import { explain } from "./errors.js";

const TOKEN = "threadkeep.token";
const RECONNECTS = 8;

export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);
export const dropToken = () => sessionStorage.removeItem(TOKEN);
export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(8)), (n) =>
    n.toString(16).padStart(2, "0"),
  ).join("");

export const query = (values = {}) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));

// JavaScript would round an id such as 1234567890123456789, so its digits are kept as they came.
export const parse = (json) =>
  JSON.parse(json, (_, value, context) => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    return JSON.rawJSON?.(context.source) ?? `about ${value}: this browser cannot show all digits`;
  });

const address = (path, params) => `api/${path}?${query(params)}`;
const credentials = () =>
  hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};

// The error for a response, or with the status 0 for the lack of one.
function failure(status, body = "") {
  let problem;
  try {
    problem = JSON.parse(body).error;
  } catch {} // It is a proxy's own page.
  if (status === 401) dispatchEvent(new Event("signed-out"));
  return Object.assign(new Error(explain(status, problem)), { status, code: problem?.code });
}

function unreachable(error) {
  throw error.name === "AbortError" ? error : failure(0);
}

async function send(method, path, params, body, { headers, signal } = {}) {
  const response = await fetch(address(path, params), {
    method,
    signal,
    body: body && JSON.stringify(body),
    headers: { ...(body && { "Content-Type": "application/json" }), ...credentials(), ...headers },
  }).catch(unreachable);
  if (!response.ok) throw failure(response.status, await response.text().catch(unreachable));
  return response;
}

export async function call(method, path, params, body, signal) {
  const response = await send(method, path, params, body, { signal });
  return response.status === 204 ? null : parse(await response.text().catch(unreachable));
}

export const get = (path, params, signal) => call("GET", path, params, undefined, signal);

// For `.catch`: what does not exist is null.
export function orNull(error) {
  if (error.status !== 404) throw error;
  return null;
}

export async function download(path, params, name) {
  const url = URL.createObjectURL(
    await (await send("GET", path, params)).blob().catch(unreachable),
  );
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

// `onprogress` gets the share that has been sent, which fetch cannot tell.
export const upload = (path, params, file, onprogress) =>
  new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", address(path, params));
    for (const header of Object.entries(credentials())) request.setRequestHeader(...header);
    request.upload.onprogress = ({ loaded, total }) => onprogress(loaded / (total || 1));
    request.onloadend = () =>
      request.status === 200
        ? resolve(parse(request.responseText))
        : reject(failure(request.status, request.responseText));
    request.send(file);
  });

// Yields a run's events up to "done", and takes the stream up again if it drops.
// The signal only ends the listening: a turn is still sent, and its run goes on.
export async function* events(method, path, { body, commandId, signal }) {
  const headers = {
    Accept: "text/event-stream",
    ...(commandId && { "Idempotency-Key": commandId }),
  };
  for (let attempt = 0; ; attempt++) {
    try {
      const response = await send(method, path, {}, body, { headers });
      for await (const [id, event] of frames(response, signal)) {
        if (event.kind === "error") throw failure(503, JSON.stringify(event));
        if (id !== headers["Last-Event-ID"]) attempt = 0;
        headers["Last-Event-ID"] = id;
        yield event;
        if (event.kind === "done") return;
      }
      throw failure(0);
    } catch (error) {
      if (signal.aborted && error.status === undefined) return;
      const refused = error.status >= 400 && error.status < 500;
      if (refused || attempt >= RECONNECTS) throw error.status ? error : failure(0);
      await new Promise((resume) => setTimeout(resume, 250 * (attempt + 1)));
    }
  }
}

async function* frames(response, signal) {
  const reader = response.body.pipeThrough(new TextDecoderStream(), { signal }).getReader();
  let rest = "";
  try {
    for (let read; !(read = await reader.read()).done;) {
      const blocks = (rest + read.value).split("\n\n");
      rest = blocks.pop();
      for (const block of blocks) {
        const match = /^id: (.*?)\ndata: (.*)$/s.exec(block);
        if (match) yield [match[1], parse(match[2])];
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
