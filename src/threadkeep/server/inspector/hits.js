// Says where a recalled or found item is and whose it is, and links to that very place.

import { badge, h, named } from "./dom.js";
import { link } from "./view.js";

function span(unit, [first, last] = []) {
  return first && (first === last ? `${unit} ${first}` : `${unit}s ${first}–${last}`);
}

const brief = (text) => text.replace(/^(.{48}).+$/su, "$1…");

function passageName(hit) {
  const places = [
    ...["file", "page", "slide", "sheet"].map((unit) => hit[unit] && `${unit} ${hit[unit]}`),
    span("row", hit.rows),
    span("line", hit.lines),
  ];
  const headings = (hit.heading ?? []).slice(0, hit.in_table ? -1 : undefined);
  const name = hit.document_id?.split(/[/\\]/).pop() ?? hit.title ?? "a document";
  return [[name, ...headings].join(" › "), ...places].filter(Boolean).join(", ");
}

// `user` is the one for whom it was found. If its text is `quoted` nearby, the link leaves it out.
export function sourceOf(hit, user, me, quoted = false) {
  const { kind, id, version, start, end } = hit;
  if (kind === "turn") {
    const label = `${hit.session_id ?? "a past session"}, message ${hit.position}`;
    const params = { user, id: hit.session_id, at: hit.position, start, end };
    return hit.session_id ? link(label, "session", params) : named(hit.name ?? "a past session");
  }
  const owner = hit.group ? { group: hit.group } : { user: hit.shared ? null : user };
  const label =
    kind === "document" ? passageName(hit) : quoted ? `the stored ${kind}` : brief(hit.text);
  // A user may not open shared data, and a retriever's hit is stored elsewhere.
  if ((hit.shared && !me.admin) || !hit.ref) return named(label);
  if (kind !== "document") return link(label, "memory", { ...owner, [kind]: id, version });
  return link(label, "documents", {
    ...owner,
    id: hit.document_id,
    namespace: hit.namespace,
    version,
    start,
    end,
  });
}

export function ownerOf(hit, user) {
  if (hit.group) return badge(["of the group ", named(hit.group)], "info");
  if (hit.shared) return badge("shared by all users", "info");
  return hit.ref && user && badge(["of ", named(user)]);
}

export const origin = (hit, user, me, quoted = true) =>
  h("span.row.origin", sourceOf(hit, user, me, quoted), ownerOf(hit, user));
