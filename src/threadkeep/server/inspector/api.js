// Calls the HTTP API. The token stays in this tab and is never a cookie, so no other site can use it.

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

async function send(method, path, params, body, headers = {}) {
  const json = body !== undefined && !(body instanceof Blob);
  const response = await fetch(`api/${path}?${query(params)}`, {
    method,
    body: json ? JSON.stringify(body) : body,
    headers: {
      ...(json && { "Content-Type": "application/json" }),
      ...(hasToken() && { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` }),
      ...headers,
    },
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const message = problem.error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function call(method, path, params, body) {
  const response = await send(method, path, params, body);
  return response.status === 204 ? null : response.json();
}

export const get = (path, params) => call("GET", path, params);

export async function download(path, params, name) {
  const url = URL.createObjectURL(await (await send("GET", path, params)).blob());
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

let streams = new AbortController();

// Lets go of the streams of a page that is being replaced. Their runs go on.
export function dropStreams() {
  streams.abort();
  streams = new AbortController();
}

// Yields a run's events up to "done", and takes the stream up again if it drops.
export async function* events(method, path, body, commandId) {
  const headers = {
    Accept: "text/event-stream",
    ...(commandId && { "Idempotency-Key": commandId }),
  };
  const { signal } = streams;
  for (let attempt = 0; ; attempt++) {
    try {
      for await (const [id, event] of frames(await send(method, path, {}, body, headers), signal)) {
        if (event.kind === "error") throw new Error(event.error.message);
        if (id !== headers["Last-Event-ID"]) attempt = 0;
        headers["Last-Event-ID"] = id;
        yield event;
        if (event.kind === "done") return;
      }
      throw new Error("The connection dropped. The run goes on: reload to see it.");
    } catch (error) {
      if (signal.aborted && !error.status) return;
      if (error.status < 500 || attempt >= RECONNECTS) throw error;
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
        if (match) yield [match[1], JSON.parse(match[2])];
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
