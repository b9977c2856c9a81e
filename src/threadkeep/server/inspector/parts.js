// One part of a message: words, thinking, a tool call or its result, or a file.

import { badge, h, pretty, said } from "./dom.js";

// `words` shows a text. By default it is shown as it is.
export function partView(part, words = said) {
  const folded = (label, text, open) =>
    h("details.part", { open }, h("summary", label), h("pre", text));
  switch (part.kind) {
    case "text":
      return words(part.text);
    case "thinking":
      return folded("Thinking", part.text);
    case "tool_call":
      return folded(["Calls ", h("code", part.name)], pretty(part.arguments ?? {}), true);
    case "tool_result":
      return folded(
        [h("code", part.name || "The tool"), part.is_error ? badge("error", "bad") : " returned"],
        pretty(part.content),
        true,
      );
    case "file":
      return h("p", badge(`file: ${part.name ?? part.mime_type}`));
    default:
      return folded(`Data of ${part.source}`, pretty(part.data));
  }
}
