// Stacked bars, of which one can be chosen by pointer or with the arrow keys.

import { h } from "./dom.js";

const LABELS = 5;

// Each bar has a `label`, a `description`, and an amount for each of `series`, which maps their
// names to what the legend says. `format` writes an amount. `choose` is given a bar.
export function barChart(title, bars, series, format, choose) {
  const total = (bar) => Object.keys(series).reduce((sum, name) => sum + bar[name], 0);
  const most = bars.reduce((largest, bar) => Math.max(largest, total(bar)), 0) || 1;
  const unit = 10 ** Math.floor(Math.log10(most)) / 5;
  const top = Math.ceil(most / unit) * unit;
  const every = Math.ceil(bars.length / LABELS);
  const columns = bars.map((bar, place) => {
    function onkeydown(event) {
      const next = columns[place + { ArrowLeft: -1, ArrowRight: 1 }[event.key]];
      next?.focus();
      next?.click();
    }
    return h(
      "button.column",
      {
        type: "button",
        "aria-label": bar.description,
        title: bar.description,
        onclick: () => choose(bar),
        onkeydown,
      },
      Object.keys(series).map((name) =>
        h(`span.of-${name}`, { style: { height: `${(100 * bar[name]) / top}%` } }),
      ),
      place % every === 0 && h("small", bar.label),
    );
  });
  const element = h(
    "div.chart",
    h(
      "div.axis",
      [top, top / 2, 0].map((amount) => h("small", format(amount))),
    ),
    h("div.plot", { role: "group", "aria-label": title }, columns),
    h(
      "div.row.muted.legend",
      Object.entries(series).map(([name, text]) =>
        h("span", h(`span.swatch.of-${name}`), ` ${text}`),
      ),
    ),
  );
  element.mark = (isChosen) => {
    const chosen = bars.findIndex(isChosen);
    columns.forEach((column, place) => {
      column.ariaPressed = place === chosen;
      column.tabIndex = place === Math.max(chosen, 0) ? 0 : -1;
    });
  };
  element.mark(() => false);
  return element;
}

export const TOKEN_SERIES = { cached: "read from cache", fresh: "other input", output: "output" };
export const tokenAmounts = ({ input_tokens, cached_tokens = 0, output_tokens = 0 }) => ({
  cached: cached_tokens,
  fresh: Math.max(input_tokens - cached_tokens, 0),
  output: output_tokens,
});
