// Documents to find, upload, read, delete and erase.

import { button, destroy, dialog } from "./actions.js";
import { call, orNull } from "./api.js";
import { count, empty, facts, field, h, heading, marked, named, number, time } from "./dom.js";
import { filters, listing, loaded, searchBox, unknownUser } from "./lists.js";
import { uploader } from "./uploads.js";
import { go, link } from "./view.js";

const RESULTS = { added: "Added", updated: "Updated", unchanged: "Unchanged" };
const STAYS_GONE =
  "If it comes from the project's folder, it stays gone after a restart, until its file changes.";

const keyOf = (view, { id, namespace }) => ({ ...view.owner, id, namespace });
const titleOf = (doc) => doc.title ?? doc.id.split("/").pop();

export function documents(view) {
  if (view.params.id) return documentPage(view);
  const uploads = uploader({
    whose: () => view.whose,
    path: "documents/upload",
    paramsOf: (file) => ({ ...view.owner, filename: file.name, keep: true }),
    describe: ({ status, version, chunks, warnings }) =>
      [`${RESULTS[status]}: version ${version}, ${count(chunks, "passage")}.`, ...warnings].join(
        " ",
      ),
  });
  const replace = (doc) => () =>
    dialog(
      `Replace ${titleOf(doc)}`,
      [
        field("The corrected file", h("input", { type: "file", name: "file", required: true })),
        h(
          "label.row",
          h("input", { type: "checkbox", name: "keep", checked: true }),
          "Keep its metadata and expiry",
        ),
      ],
      "Upload",
      ({ file, keep }) => uploads.add(file, { ...keyOf(view, doc), keep: Boolean(keep) }),
    );
  const list = listing(view, {
    path: "documents",
    params: () => ({ ...view.owner, q: view.params.q }),
    key: ({ namespace, id }) => JSON.stringify([namespace, id]),
    nothing: "There are no documents yet.",
    columns: {
      Document: (doc) => [
        link(titleOf(doc), "documents", keyOf(view, doc)),
        facts(
          titleOf(doc) !== doc.id && named(doc.id),
          doc.namespace !== "default" && `in ${doc.namespace}`,
        ),
      ],
      "#Version": (doc) => doc.version,
      "#Passages": (doc) => number(doc.chunks),
      "#Stored": (doc) => time(doc.created_at),
      Actions: (doc) =>
        h(
          "div.row.last",
          button("Replace", replace(doc)),
          deleteButton(view, doc),
          eraseButton(view, doc),
        ),
    },
  });
  return h(
    "div.page",
    heading(
      "Documents",
      ["The documents that are recalled for ", view.whose, "."],
      link("Search inside them", "search", { ...view.owner, within: "documents" }),
    ),
    unknownUser(view),
    uploads,
    filters(view, list.restart, searchBox(view, "Search names and titles")),
    list,
  );
}

const deleteButton = (view, doc) =>
  destroy(
    "Delete",
    titleOf(doc),
    `This takes it out of search. Old answers keep their citations. ${STAYS_GONE}`,
    () => call("DELETE", "document", keyOf(view, doc)),
  );

const eraseButton = (view, doc, then) =>
  destroy(
    "Erase",
    titleOf(doc),
    `This removes every version for good, also from what old turns recalled. ${STAYS_GONE}`,
    () => call("DELETE", "document", { ...keyOf(view, doc), erase: true }).then(then),
  );

function documentPage(view) {
  const { version, start, end } = view.params;
  const key = keyOf(view, view.params);
  const read = () =>
    Promise.all([
      view.get("document", { ...key, version }),
      view.get("document/versions", key),
    ]).catch(orNull);
  function render([doc, versions]) {
    const other = ({ version }) =>
      version === doc.version
        ? h("strong", `version ${version}`)
        : link(`version ${version}`, "documents", { ...key, version });
    return [
      heading(
        titleOf(doc),
        facts(named(doc.id), ["for ", view.whose], ["as it was read on ", time(doc.created_at)]),
        versions.map(other),
        eraseButton(view, doc, () => go("documents", view.owner)),
      ),
      h("p.card.said.document", end ? marked(doc.text, Number(start ?? 0), Number(end)) : doc.text),
    ];
  }
  const page = h(
    "div.page",
    loaded(view, read, (found) =>
      found ? render(found) : empty("There is no such document. It may have been erased."),
    ),
  );
  view.revealOnceLoaded(() => page.querySelector("mark"));
  return page;
}
