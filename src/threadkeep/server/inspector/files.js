// Documents to upload and read, and artifacts, which are only ever downloaded.

import { call, download, get } from "./api.js";
import {
  button,
  count,
  destroy,
  dialog,
  field,
  form,
  h,
  heading,
  link,
  notify,
  number,
  pagedTable,
  refresh,
  table,
  time,
} from "./dom.js";

// One bad file does not keep the others out.
function uploader(label, send) {
  async function submit(_, element) {
    const said = [];
    let failed = false;
    notify("Uploading…");
    for (const file of element.elements.files.files) {
      said.push(await send(file).catch((error) => ((failed = true), error.message)));
    }
    notify(said.join("\n"), failed);
    refresh();
  }
  return form(
    "form.card.row.tools",
    submit,
    field(label, h("input", { type: "file", name: "files", multiple: true, required: true })),
    h("button.primary", "Upload"),
  );
}

export async function documents({ user, id, namespace, version }) {
  if (id) return documentPage({ user, id, namespace }, version);
  async function send(file) {
    const receipt = await call("POST", "documents/upload", { user, filename: file.name }, file);
    return [
      `${file.name}: ${receipt.status}, ${count(receipt.chunks, "chunk")}.`,
      ...receipt.warnings,
    ].join(" ");
  }
  const keyOf = (doc) => ({ user, id: doc.id, namespace: doc.namespace });
  return h(
    "div.page",
    heading(
      "Documents",
      user
        ? `The documents that only ${user}'s turns can recall.`
        : "The documents that every user's turns can recall.",
    ),
    uploader("Text, Markdown, HTML, PDF or DOCX files", send),
    await pagedTable("documents", { user }, "There are no documents yet.", {
      Document: (doc) => [
        link(doc.title ?? doc.id, "documents", keyOf(doc)),
        doc.title && h("p.muted", doc.id),
      ],
      Namespace: (doc) => doc.namespace,
      "#Version": (doc) => doc.version,
      "#Chunks": (doc) => number(doc.chunks),
      "#Stored": (doc) => time(doc.created_at),
      Actions: (doc) =>
        destroy(
          "Delete",
          `This takes ${doc.id} out of search. Old runs keep their citations.`,
          () => call("DELETE", "document", keyOf(doc)),
        ),
    }),
  );
}

async function documentPage(key, version) {
  const [doc, versions] = await Promise.all([
    get("document", { ...key, version }),
    get("document/versions", key),
  ]);
  const other = ({ version }) =>
    version === doc.version
      ? h("strong", `version ${version}`)
      : link(`version ${version}`, "documents", { ...key, version });
  return h(
    "div.page",
    heading(
      doc.title ?? doc.id,
      [`${doc.id}, as the index read it on `, time(doc.created_at)],
      versions.map(other),
    ),
    h("p.card.said", { dir: "auto" }, doc.text),
  );
}

export async function artifacts({ user, session_id }) {
  const owner = { user, session_id };
  async function send(file) {
    const saved = await call("POST", "artifacts", { ...owner, name: file.name }, file);
    return `${file.name}: version ${saved.version}.`;
  }
  const save = ({ name, version }) =>
    button("Download", () => download("artifact", { ...owner, name, version }, name));
  const details = {
    "#Version": (file) => file.version,
    "#Bytes": (file) => number(file.size),
    "#Stored": (file) => time(file.created_at),
  };
  const versions = async (name) =>
    dialog(
      `The versions of ${name}`,
      table({ ...details, Actions: save }, await get("artifact/versions", { ...owner, name })),
    );
  const whose = session_id
    ? ["the session ", link(session_id, "session", { user, id: session_id })]
    : (user ?? "the app");
  return h(
    "div.page",
    heading("Artifacts", [
      "The files of ",
      whose,
      session_id ? "." : ". A session's own are linked from its page.",
    ]),
    uploader("Any files", send),
    await pagedTable("artifacts", owner, "There are no artifacts yet.", {
      Name: (file) => file.name,
      Type: (file) => h("code", file.mime_type),
      ...details,
      Actions: (file) =>
        h(
          "div.row.last",
          save(file),
          button("Versions", () => versions(file.name)),
          destroy("Delete", `This erases every version of ${file.name}.`, () =>
            call("DELETE", "artifact", { ...owner, name: file.name }),
          ),
        ),
    }),
  );
}
