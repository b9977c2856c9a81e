// Tokens and cost over time, and by model and user.

import { TOKEN_SERIES, barChart, tokenAmounts } from "./chart.js";
import { count, empty, fill, h, heading, named, number, tokensOf } from "./dom.js";
import { choice, filters, loaded, table, unknownUser, userFilter } from "./lists.js";
import { link } from "./view.js";

const DAY = 86_400_000;
const PERIODS = {
  7: "the last 7 days",
  30: "the last 30 days",
  90: "the last 90 days",
  365: "the last year",
};
const MOST_ROWS = 100;
const NOTHING = { requests: 0, input_tokens: 0, output_tokens: 0, cost: 0, known_cost: 0 };

const dollars = (amount) =>
  amount.toLocaleString("en", {
    style: "currency",
    currency: "USD",
    maximumFractionDigits: amount < 1 ? 4 : 2,
  });
// An unknown price is never shown as zero.
const costOf = ({ cost, known_cost }) =>
  cost !== null ? dollars(cost) : known_cost ? `at least ${dollars(known_cost)}` : "no price";
const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

export function usage(view) {
  async function read() {
    const length = Object.hasOwn(PERIODS, view.params.days) ? Number(view.params.days) : 30;
    const days = Array.from({ length }, (_, index) =>
      new Date(Date.now() - (length - 1 - index) * DAY).toISOString().slice(0, 10),
    );
    return { days, report: await view.get("usage", { user: view.user, since: days[0] }) };
  }
  return h(
    "div.page",
    heading(
      "Usage and cost",
      [
        view.user ? ["The model calls of ", named(view.user)] : "Everyone's model calls",
        ", by day in UTC.",
      ],
      userFilter(view),
      filters(view, () => view.refresh(), choice(view, "Period", "days", PERIODS, "30")),
    ),
    unknownUser(view),
    loaded(view, read, (found) => reportView(view, found)),
  );
}

function reportView(view, { days, report }) {
  if (!report.requests) return empty("No model was called in this period.");
  const figure = (value, label) => h("div.card", h("strong.figure", value), h("p.muted", label));
  const bars = days.map((day) => {
    const used = report.by_day[day] ?? NOTHING;
    const description = `${day}: ${count(used.requests, "call")}, ${count(tokensOf(used), "token")}, ${costOf(used)}`;
    return { label: day.slice(5), description, cost: used.known_cost, ...tokenAmounts(used) };
  });
  const unpriced = Object.keys(report.by_model).filter(
    (model) => report.by_model[model].cost === null,
  );
  const modelName = (model) => model || "not recorded";
  const userName = (user) =>
    user ? link(user, "usage", { user, days: view.params.days }) : "no user, or erased";
  return [
    h(
      "div.figures",
      figure(costOf(report), "cost"),
      figure(number(report.requests), "model calls"),
      figure(number(tokensOf(report)), "tokens"),
      figure(
        `${Math.round((100 * report.cached_tokens) / (report.input_tokens || 1))}%`,
        "of input was cached",
      ),
    ),
    unpriced.length > 0 &&
      h(
        "p.note",
        `No price is known for ${unpriced.map(modelName).join(", ")}. Add one under [prices] in agent.toml.`,
      ),
    h(
      "div.pair",
      report.known_cost > 0 && dayChart("Cost for each day", bars, { cost: "US dollars" }, dollars),
      dayChart("Tokens for each day", bars, TOKEN_SERIES, compact),
    ),
    breakdown("Model", report.by_model, modelName),
    !view.user && breakdown("User", report.by_user, userName),
  ];
}

function dayChart(title, bars, series, format) {
  const caption = h("p.muted");
  function choose(chosen) {
    chart.mark((bar) => bar === chosen);
    fill(caption, chosen.description);
  }
  const chart = barChart(title, bars, series, format, choose);
  choose(bars.at(-1));
  return h("section.card.stack", h("h2", title), chart, caption);
}

function breakdown(what, parts, nameOf) {
  const rows = Object.entries(parts)
    .map(([name, used]) => ({ name, ...used }))
    .sort((a, b) => b.known_cost - a.known_cost || tokensOf(b) - tokensOf(a));
  const columns = {
    [what]: (row) => nameOf(row.name),
    "#Calls": (row) => number(row.requests),
    "#Input": (row) => number(row.input_tokens),
    "#Cached": (row) => number(row.cached_tokens),
    "#Output": (row) => number(row.output_tokens),
    "#Cost": costOf,
  };
  return [
    table(columns, rows.slice(0, MOST_ROWS)),
    rows.length > MOST_ROWS &&
      h("p.muted", `These are the ${MOST_ROWS} that used most, of ${number(rows.length)}.`),
  ];
}
