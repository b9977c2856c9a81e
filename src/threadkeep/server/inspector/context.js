// What one model call saw: a token bar, the profile, what was recalled, and what was left out.

import { button, dialog } from "./actions.js";
import { TOKEN_SERIES, barChart, tokenAmounts } from "./chart.js";
import { badge, empty, fill, h, keyed, number, pretty } from "./dom.js";
import { origin } from "./hits.js";
import { progressLine } from "./lists.js";
import { partView } from "./parts.js";

const wasSent = (row) => row.action === "kept" || row.action === "recalled";

// `jump` goes to a position in the transcript.
export function contextPanel(view, key, jump) {
  const [account, line, tokens] = [h("div.contents"), progressLine(), h("section.stack.tokens")];
  let [calls, earlier, chart, chosen] = [[], null, null, null];
  fill(line);

  async function read(after) {
    const page = await view.get("session/calls", { ...key, after, limit: 50 });
    const older = after
      ? []
      : calls.filter((call) => page.next && call.position < page.items.at(-1).position);
    if (after || !older.length) earlier = page.next;
    calls = after ? [...calls, ...page.items] : [...page.items, ...older];
    keyed(
      tokens,
      calls.length ? [calls.map((call) => call.position)] : [],
      () => "only",
      drawChart,
    );
  }

  function drawChart() {
    const bars = calls.toReversed().map(({ position, report: { usage, used } }) => {
      const { cached, fresh, output } = tokenAmounts(usage ?? { input_tokens: used });
      const description = `#${position}: ${number(cached + fresh)} in, ${number(cached)} of them cached, ${number(output)} out`;
      return { position, label: `#${position}`, description, cached, fresh, output };
    });
    const sum = (name) => bars.reduce((total, bar) => total + bar[name], 0);
    const note = calls.some((call) => call.report.usage)
      ? `${Math.round((100 * sum("cached")) / (sum("cached") + sum("fresh") || 1))}% of input was cached`
      : "estimated: the model gave no counts";
    chart = barChart(
      "Tokens for each call",
      bars,
      TOKEN_SERIES,
      (amount) => number(Math.round(amount)),
      (bar) => jump(bar.position),
    );
    chart.mark((bar) => bar.position === chosen);
    return h(
      "div.stack",
      h(
        "div.row",
        h("h2.grows", "Tokens for each call"),
        h("span.muted", note),
        earlier && button("Earlier calls", () => read(earlier), "small"),
      ),
      chart,
    );
  }

  const fetched = new Map();
  const show = (position) =>
    line.run(async (isLatest) => {
      chosen = position;
      let report =
        calls.find((call) => call.position === position)?.report ?? fetched.get(position);
      if (position && !report)
        fetched.set(position, (report = await view.get("session/context", { ...key, position })));
      if (!isLatest()) return;
      const draw = () =>
        h(
          "section.stack",
          report
            ? reportView(view, key, position, report, jump)
            : empty("No model call has answered here."),
        );
      keyed(account, [{ position, report }], () => "only", draw);
      chart?.mark((bar) => bar.position === position);
    });

  const panel = h(
    "aside.why",
    { "aria-label": "What the model saw", tabindex: 0, "data-scrolls": true },
    line,
    account,
    tokens,
  );
  return Object.assign(panel, { read: () => read(), show });
}

function reportView(view, key, position, report, jump) {
  const sent = report.rows.filter(wasSent);
  const [profile, rest] = [true, false].map((is) =>
    sent.filter((row) => (row.kind === "profile") === is),
  );
  const leftOut = report.rows.filter((row) => !wasSent(row));
  const usage = report.usage;
  const notes = [
    ...report.notes,
    ...(report.truncated ? ["The answer was cut off at the agent's limit of output tokens."] : []),
  ];
  const list = (name, rows) =>
    h(
      "ul.rows",
      { "aria-label": name },
      rows.map((row) => rowView(row, key.user, view.me, jump)),
    );
  return [
    h(
      "div.row",
      h("h2.grows", `What the model saw for #${position}`),
      report.model && button("Exact request", () => showRequest(view, key, position), "small"),
    ),
    h(
      "p",
      h("strong.figure", number(report.used)),
      h(
        "span.muted",
        ` of ${number(report.budget)} tokens, with ${number(report.reserved)} kept for output`,
      ),
    ),
    h(
      "div.bar",
      {
        role: "img",
        "aria-label": sent.map((row) => `${label(row)}: ${row.tokens} tokens`).join(", "),
      },
      sent.map((row) =>
        h(`span.of-${row.kind}`, {
          title: `${label(row)}: ${number(row.tokens)}`,
          style: { flexGrow: row.tokens },
        }),
      ),
    ),
    h(
      "p.muted.facts",
      h("span", report.model),
      usage && [
        h("span", `${number(usage.input_tokens)} counted by the provider`),
        h("span", `${number(usage.cached_tokens)} cached`),
      ],
    ),
    list("Sent", rest),
    profile.length > 0 && [h("h3", "The profile"), list("Profile", profile)],
    leftOut.length > 0 && [h("h3", "Left out"), list("Left out", leftOut)],
    notes.map((note) => h("p.note", note)),
  ];
}

function label({ kind, number: cited, first, last }) {
  if (cited) return `${kind} [${cited}]`;
  return first ? `${kind} #${first}${last === first ? "" : `–${last}`}` : kind;
}

// A hit's reason starts with its source, which the link below it gives.
const rowView = (row, user, me, jump) =>
  h(
    wasSent(row) ? "li" : "li.left-out",
    h(`span.swatch.of-${row.kind}`),
    h(
      "div",
      h("strong", label(row)),
      !wasSent(row) && badge(row.action, "warn"),
      h("span.muted.reason", row.hit ? row.reason.split("; ").at(-1) : row.reason),
      row.kind === "profile" &&
        row.first &&
        button("See its items", () => jump(row.first), "small"),
      row.hit &&
        h(
          "blockquote",
          h("p.said.brief", { dir: "auto" }, row.hit.text),
          origin(row.hit, user, me),
        ),
    ),
    h("span.end", number(row.tokens)),
  );

async function showRequest(view, key, position) {
  const sent = await view.get("session/request", { ...key, position });
  const block = (name, content) =>
    h("article.message", h("div.row.byline", h("strong", name)), content);
  dialog(`The request behind #${position}`, [
    sent.instructions && block("instructions", h("p.said", sent.instructions)),
    sent.tools.length > 0 &&
      block(
        "tools",
        sent.tools.map((tool) =>
          h("details.part", h("summary", h("code", tool.name)), h("pre", pretty(tool))),
        ),
      ),
    sent.messages.map((message) =>
      block(
        message.role,
        message.parts.map((part) => partView(part)),
      ),
    ),
  ]);
}
