// Uploads files one after another. Each keeps a row with its progress and then its result, also
// while another page is open, and one bad file does not keep the others out.

import { button, form } from "./actions.js";
import { upload } from "./api.js";
import { field, fill, h, named } from "./dom.js";
import { refresh } from "./view.js";

const lists = new Map();
let queue = Promise.resolve();

export const forgetUploads = () => lists.clear();

// `whose()` names their owner, `paramsOf(file)` gives a file's query, and `describe(answer)` says what became of it.
export function uploader({ whose, path, paramsOf, describe }) {
  if (!lists.has(path))
    lists.set(path, h("ul.uploads", { "aria-label": "Uploads", "aria-live": "polite" }));
  const list = lists.get(path);

  function add(file, more) {
    const bar = h("progress", { max: 1, value: 0, "aria-label": file.name });
    const state = h("span.row", bar, "Waiting");
    const row = h(
      "li",
      h("span", h("strong", named(file.name)), h("span.muted", " for ", whose())),
      state,
    );
    list.append(row);
    function onprogress(share) {
      if (share < 1) bar.value = share;
      else bar.removeAttribute("value");
      fill(state, bar, share < 1 ? `Sending, ${Math.round(100 * share)}%` : "Reading");
    }
    queue = queue.then(async () => {
      onprogress(0);
      const result = await upload(path, { ...paramsOf(file), ...more }, file, onprogress).then(
        (answer) => h("span.good", describe(answer)),
        (error) => h("span.problem", "Not added. ", error.message),
      );
      fill(
        state,
        result,
        button("Dismiss", () => row.remove(), "small"),
      );
      if (list.isConnected) refresh();
    });
  }
  function submit(_, element) {
    for (const file of element.elements.files.files) add(file);
    element.reset();
  }
  const element = form(
    "form.row.tools",
    submit,
    field(
      ["Files for ", whose()],
      h("input", {
        type: "file",
        name: "files",
        multiple: true,
        required: true,
        "data-draft": path,
      }),
    ),
    h("button.primary", "Upload"),
  );
  return Object.assign(h("div.card.stack", element, list), { add });
}
