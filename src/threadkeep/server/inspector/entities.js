// The people, projects and systems that facts are about, to correct or erase.

import { button, destroy, dialog } from "./actions.js";
import { call, orNull, parse } from "./api.js";
import { facts, field, fill, h, named, pretty, said } from "./dom.js";
import { filters, listing, searchBox } from "./lists.js";

export function entityList(view) {
  const note = h("p.note");
  async function target() {
    const name = view.params.entity;
    const entity = name && (await view.get("memory/entity", { ...view.owner, name }).catch(orNull));
    fill(note, name && !entity && "That entity is not here. It may have been erased.");
    return entity;
  }
  const list = listing(view, {
    name: "entities",
    path: "memory/entities",
    params: () => ({ ...view.owner, q: view.params.named }),
    key: (entity) => entity.id,
    target,
    nothing: "There are no entities.",
    columns: {
      Name: ({ name, aliases }) => [
        named(name),
        facts(aliases.length > 0 && `also ${aliases.join(", ")}`),
      ],
      Type: (entity) => entity.type,
      Description: ({ description, attributes }) => [
        description && said(description),
        Object.keys(attributes).length > 0 &&
          facts(...Object.entries(attributes).map(([name, value]) => `${name}: ${pretty(value)}`)),
      ],
      Actions: (entity) =>
        h(
          "div.row.last",
          button("Correct", () => correct(view, entity)),
          destroy(
            "Erase",
            `the entity ${entity.name}`,
            "This erases it for good. Its facts stay, without the link.",
            () => call("DELETE", "memory/entity", { ...view.owner, name: entity.id }),
          ),
        ),
    },
  });
  return [
    h(
      "div.heading",
      h("h2", "Entities"),
      filters(view, list.restart, searchBox(view, "Search entities", "named")),
    ),
    note,
    list,
  ];
}

// An attribute that was not text is shown as JSON, and so is read back as JSON if it still is.
function valueLike(old, text) {
  try {
    if (typeof old !== "string") return parse(text);
  } catch {} // It has become text.
  return text || null;
}

function correct(view, entity) {
  const attributes = Object.entries(entity.attributes);
  const input = (label, name, value, required) =>
    field(label, h("input", { name, value, required, dir: "auto" }));
  const lines = (label, name, text) =>
    field(label, h("textarea", { name, rows: 2, dir: "auto" }, text));
  const oneLine = (value) =>
    typeof value === "string" ? value.replace(/[\r\n]/g, "") : JSON.stringify(value);
  function save({ name, type, aliases, description, ...values }) {
    // Only the attributes that were edited are sent, so that the others keep their types.
    const edited = attributes.flatMap(([key, old], index) =>
      values[index] === oneLine(old) ? [] : [[key, valueLike(old, values[index])]],
    );
    const body = {
      name: name.trim(),
      type: type.trim() || null,
      aliases: aliases
        .split("\n")
        .map((alias) => alias.trim())
        .filter(Boolean),
      description,
      attributes: Object.fromEntries(edited),
      expected_version: entity.version,
    };
    return call("PATCH", "memory/entity", { ...view.owner, name: entity.id }, body);
  }
  dialog(
    `Correct ${entity.name}`,
    [
      input("Name", "name", entity.name, true),
      input("Type", "type", entity.type, entity.type !== null),
      lines("Other names, one on each line", "aliases", entity.aliases.join("\n")),
      lines("Description", "description", entity.description),
      attributes.map(([key, value], index) =>
        input(`${key} (empty to remove)`, String(index), oneLine(value)),
      ),
    ],
    "Save",
    save,
  );
}
