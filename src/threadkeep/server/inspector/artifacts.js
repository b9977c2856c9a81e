// Artifacts, which are only ever downloaded.

import { button, destroy, dialog } from "./actions.js";
import { call, download } from "./api.js";
import { h, heading, named, number, time } from "./dom.js";
import { filters, listing, searchBox, table, unknownUser } from "./lists.js";
import { uploader } from "./uploads.js";
import { link } from "./view.js";

export function artifacts(view) {
  const { user } = view;
  const { session_id } = view.params;
  const owner = { user, session_id };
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
      table({ ...details, Actions: save }, await view.get("artifact/versions", { ...owner, name })),
    );
  const whose = () =>
    session_id ? ["the session ", named(session_id)] : user ? named(user) : "the app";
  const list = listing(view, {
    path: "artifacts",
    params: () => ({ ...owner, q: view.params.q }),
    key: (file) => file.name,
    nothing: "There are no artifacts yet.",
    columns: {
      Name: (file) => named(file.name),
      Type: (file) => h("code", file.mime_type),
      ...details,
      Actions: (file) =>
        h(
          "div.row.last",
          save(file),
          button("Versions", () => versions(file.name)),
          destroy("Delete", file.name, "This erases every version of it.", () =>
            call("DELETE", "artifact", { ...owner, name: file.name }),
          ),
        ),
    },
  });
  return h(
    "div.page",
    heading(
      "Artifacts",
      ["The files of ", whose(), session_id ? "." : ". A session's own are linked from its page."],
      session_id && link("Open the session", "session", { user, id: session_id }),
    ),
    unknownUser(view),
    uploader({
      whose,
      path: "artifacts",
      paramsOf: (file) => ({ ...owner, name: file.name }),
      describe: ({ version }) => `Saved as version ${version}.`,
    }),
    filters(view, list.restart, searchBox(view, "Search names")),
    list,
  );
}
