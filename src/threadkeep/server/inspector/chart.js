// Tokens and cache hits over a session: a bar for each model call, which chooses it.

import { get } from "./api.js";
import { button, fill, h, number } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [460, 140, 44, 8, 18];
const SERIES = { cached: "read from cache", fresh: "other input", output: "output" };

function measure({ position, report: { usage, used } }) {
  const cached = usage?.cached_tokens ?? 0;
  const [input, output] = [usage?.input_tokens ?? used, usage?.output_tokens ?? 0];
  return { position, cached, input, output, fresh: Math.max(input - cached, 0) };
}

export function tokenChart(key, firstPage, choose) {
  const section = h("section.stack.chart");
  let { items, next } = firstPage;
  let chosen;

  async function showEarlier() {
    const page = await get("session/calls", { ...key, after: next });
    [items, next] = [[...items, ...page.items], page.next];
    draw();
    section.mark(chosen);
  }
  function draw() {
    const calls = items.toReversed().map(measure);
    const sum = (name) => calls.reduce((total, call) => total + call[name], 0);
    const counted = items.some((call) => call.report.usage);
    fill(
      section,
      h(
        "div.row",
        h("h2.grows", "Tokens for each call"),
        h(
          "span.muted",
          counted
            ? `${Math.round((100 * sum("cached")) / (sum("input") || 1))}% of input was cached`
            : "estimated: the model gave no counts",
        ),
      ),
      plot(calls, choose),
      h(
        "div.row.muted",
        Object.entries(SERIES).map(([name, text]) =>
          h("span", h(`span.swatch.of-${name}`), ` ${text}`),
        ),
        next && button("Earlier calls", showEarlier, "small"),
      ),
    );
  }
  section.mark = (position) => {
    chosen = position;
    const bars = [...section.querySelectorAll("g")];
    const marked = bars.find((bar) => Number(bar.dataset.call) === position);
    for (const bar of bars) {
      bar.setAttribute("aria-pressed", bar === marked);
      bar.setAttribute("tabindex", bar === (marked ?? bars[0]) ? 0 : -1);
    }
  };
  draw();
  return section;
}

function plot(calls, choose) {
  const most = Math.max(10, ...calls.map((call) => call.input + call.output));
  const unit = 10 ** Math.floor(Math.log10(most)) / 5;
  const top = Math.ceil(most / unit) * unit;
  const y = (tokens) => HEIGHT - BOTTOM - (tokens / top) * (HEIGHT - BOTTOM - TOP);
  const step = Math.min((WIDTH - LEFT) / calls.length, 52);
  const grid = [0, top / 2, top].map((tokens) => [
    h("line", { x1: LEFT, x2: WIDTH, y1: y(tokens), y2: y(tokens) }),
    h("text", { x: LEFT - 6, y: y(tokens) + 3, "text-anchor": "end" }, number(tokens)),
  ]);
  const bars = calls.map((call, place) => {
    const x = LEFT + place * step;
    const said = `#${call.position}: ${number(call.input)} in, ${number(call.cached)} of them cached, ${number(call.output)} out`;
    function onkeydown(event) {
      const to = place + { ArrowLeft: -1, ArrowRight: 1, Enter: 0, " ": 0 }[event.key];
      if (!calls[to]) return;
      event.preventDefault();
      bars[to].focus();
      return choose(calls[to].position);
    }
    let below = 0;
    return h(
      "g",
      {
        role: "button",
        "aria-label": said,
        "data-call": call.position,
        onclick: () => choose(call.position),
        onkeydown,
      },
      h("title", said),
      h("rect.column", { x, y: 0, width: step, height: HEIGHT, rx: 3 }),
      Object.keys(SERIES).map((name) =>
        h(`rect.of-${name}`, {
          x: x + step * 0.18,
          width: step * 0.64,
          height: y(0) - y(call[name]),
          y: y((below += call[name])),
        }),
      ),
      place % Math.ceil(calls.length / 12) === 0 &&
        h("text", { x: x + step / 2, y: HEIGHT - 5, "text-anchor": "middle" }, `#${call.position}`),
    );
  });
  return h(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "group", "aria-label": "Tokens for each call" },
    grid,
    bars,
  );
}
