// What one model call saw: a token bar, what was recalled, and what was left out and why.

import { get } from "./api.js";
import { tokenChart } from "./chart.js";
import { badge, button, dialog, empty, fill, h, number, pretty } from "./dom.js";
import { partView } from "./parts.js";
import { sourceOf } from "./search.js";

const wasSent = (row) => row.action === "kept" || row.action === "recalled";

export function contextPanel(key, calls, choose) {
  const account = h("section.stack", empty("No model has been called in this session yet."));
  const chart = calls.items.length && tokenChart(key, calls, choose);
  const panel = h(
    "aside.why",
    { "aria-label": "What the model saw", tabindex: 0 },
    account,
    chart || null,
  );
  let wanted;
  panel.show = async (position) => {
    wanted = position;
    const known = calls.items.find((call) => call.position === position);
    const report = known?.report ?? (await get("session/context", { ...key, position }));
    if (wanted !== position) return;
    fill(account, reportView(key, position, report));
    if (chart) chart.mark(position);
  };
  return panel;
}

function reportView(key, position, report) {
  const sent = report.rows.filter(wasSent);
  const leftOut = report.rows.filter((row) => !wasSent(row));
  const usage = report.usage;
  const notes = [
    ...report.notes,
    ...(report.truncated ? ["The answer was cut off. Raise max_output_tokens."] : []),
  ];
  return [
    h(
      "div.row",
      h("h2.grows", `What the model saw for #${position}`),
      button("Exact request", () => showRequest(key, position), "small"),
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
    h(
      "ul.rows",
      { "aria-label": "Sent" },
      sent.map((row) => rowView(row, key)),
    ),
    leftOut.length > 0 && [
      h("h3", "Left out"),
      h(
        "ul.rows.left-out",
        { "aria-label": "Left out" },
        leftOut.map((row) => rowView(row, key)),
      ),
    ],
    notes.map((note) => h("p.problem", note)),
  ];
}

function label({ kind, number: cited, first, last }) {
  if (cited) return `${kind} [${cited}]`;
  return first ? `${kind} #${first}${last === first ? "" : `–${last}`}` : kind;
}

const rowView = (row, key) =>
  h(
    "li",
    h(`span.swatch.of-${row.kind}`),
    h(
      "div",
      h("strong", label(row)),
      !wasSent(row) && badge(row.action, "warn"),
      h("span.muted.reason", row.reason),
      row.hit &&
        h(
          "blockquote",
          h("p.said.brief", { title: row.hit.text }, row.hit.text),
          sourceOf(row.hit, key.user, `Open the ${row.hit.kind}`),
        ),
    ),
    h("span.end", number(row.tokens)),
  );

async function showRequest(key, position) {
  const sent = await get("session/request", { ...key, position });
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
    sent.messages.map((message) => block(message.role, message.parts.map(partView))),
  ]);
}
