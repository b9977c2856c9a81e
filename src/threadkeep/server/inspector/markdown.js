// Shows a model's Markdown as elements. HTML stays text, and an image is only a link to it.

import { h } from "./dom.js";

const DEEPEST = 8;
const FENCE = /^ *(`{3,}|~{3,})[^`]*$/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)$/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,200} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
const DIVIDER = /^(?=.*\|)(?=.*-)[-|: ]+$/;
// Every span has a longest length, so that a text of unclosed marks takes no longer than another.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,5})(?!`)(?<code>.{1,1000}?)\k<ticks>(?!`)/,
    /(?<image>!?)\[(?<label>[^[\]\n]{0,500})\]\((?<url>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"\n]{0,200}")?\)/,
    /(?<bare>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?)*_'"])/,
    /(?<mark>\*{1,3}|~~)(?<inner>[^\s*](?:.{0,500}?[^\s*])??)\k<mark>(?!\*)/,
    /(?<![\p{L}\p{N}_])(?<line>_{1,3})(?<lined>[^\s_](?:.{0,500}?[^\s_])??)\k<line>(?![\p{L}\p{N}_])/u,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gu",
);
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/u;

export const markdown = (text) =>
  h(
    "div.markdown",
    blocks(text.replace(/^\t+/gm, (tabs) => "    ".repeat(tabs.length)).split(/\r?\n/), 0),
  );

// That of the first letter outside code. `dir="auto"` would pass over children that have their own.
function direction(lines) {
  const first = /\p{L}/u.exec(lines.join("\n").replace(/`[^`\n]*`/g, ""));
  return { dir: first && RIGHT_TO_LEFT.test(first[0]) ? "rtl" : "ltr" };
}

function blocks(lines, depth) {
  const found = [];
  let at = 0;
  // Takes the current line, and the following ones for as long as they pass the test.
  function take(test) {
    const start = at++;
    while (at < lines.length && test(lines[at])) at++;
    return lines.slice(start, at);
  }
  const startsTable = () => lines[at].includes("|") && DIVIDER.test(lines[at + 1] ?? "");
  const startsBlock = (line) =>
    [FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line)) || startsTable();
  while (at < lines.length) {
    const line = lines[at];
    let match;
    if (!line.trim()) at++;
    else if ((match = FENCE.exec(line))) {
      const closes = (next) => FENCE.test(next) && next.trim().startsWith(match[1]);
      found.push(
        h(
          "pre",
          { dir: "ltr" },
          h(
            "code",
            take((next) => !closes(next))
              .slice(1)
              .join("\n"),
          ),
        ),
      );
      at++;
    } else if ((match = HEADING.exec(line)))
      found.push(
        h(`h${Math.min(match[1].length + 3, 6)}`, direction(take(() => false)), inline(match[2])),
      );
    else if (RULE.test(line)) found.push(h("hr")) && at++;
    else if (QUOTE.test(line) && depth < DEEPEST) {
      const inner = take((next) => QUOTE.test(next)).map((each) => each.replace(QUOTE, ""));
      found.push(h("blockquote", direction(inner), blocks(inner, depth + 1)));
    } else if ((match = ITEM.exec(line)) && depth < DEEPEST) {
      const [indent, ordered] = [match[1].length, /\d/.test(match[2])];
      const sibling = (next = "") => {
        const item = ITEM.exec(next);
        return (
          item && item[1].length <= indent && /\d/.test(item[2]) === ordered && !RULE.test(next)
        );
      };
      const items = [];
      while (sibling(lines[at])) {
        const [marker] = ITEM.exec(lines[at]);
        const [first, ...rest] = take((next) => !next.trim() || next.search(/\S/) > indent);
        const margin = new RegExp(`^ {0,${Math.min(marker.length, 40)}}`);
        items.push([first.slice(marker.length), ...rest.map((each) => each.replace(margin, ""))]);
      }
      found.push(
        h(
          ordered ? "ol" : "ul",
          { ...direction(items[0]), start: ordered && parseInt(match[2]) },
          items.map((item) => h("li", blocks(item, depth + 1))),
        ),
      );
    } else if (startsTable()) found.push(table(take((next) => next.includes("|"))));
    else {
      const inner = take((next) => next.trim() && !startsBlock(next));
      found.push(h("p", direction(inner), inline(inner.join("\n"))));
    }
  }
  return found;
}

function table([head, , ...body]) {
  const row = (tag) => (line) =>
    h(
      "tr",
      line
        .trim()
        .replace(/^\||(?<!\\)\|$/g, "")
        .split(/(?<!\\)\|/)
        .map((text) => h(tag, direction([text]), inline(text.trim()))),
    );
  return h(
    "div.scrolls",
    direction([head]),
    h("table", h("thead", row("th")(head)), h("tbody", body.map(row("td")))),
  );
}

function inline(text, depth = 0) {
  const parts = [];
  let at = 0;
  for (const match of depth < DEEPEST ? text.matchAll(INLINE) : []) {
    parts.push(text.slice(at, match.index), span(match, depth + 1));
    at = match.index + match[0].length;
  }
  return [parts, text.slice(at)];
}

function span({ 0: whole, groups: { escaped, code, image, label, url, bare, ...marks } }, depth) {
  if (escaped) return escaped;
  if (code) return h("code", { dir: "ltr" }, code);
  if (bare) return linkTo(bare, h("bdi", bare));
  if (url) {
    const text = image ? `image: ${label || url}` : label ? inline(label, depth) : url;
    return /^(https?:\/\/|mailto:)/i.test(url) ? linkTo(url, text) : whole;
  }
  const [mark, inner] = [marks.mark ?? marks.line, inline(marks.inner ?? marks.lined, depth)];
  if (mark === "~~") return h("del", inner);
  return mark.length === 1 ? h("em", inner) : h("strong", mark.length > 2 ? h("em", inner) : inner);
}

const linkTo = (href, text) =>
  h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, text);
