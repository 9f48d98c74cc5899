// The fields of a submission, but for its text.

import { Problem } from "../app/api.js";
import { h } from "../app/dom.js";
import * as format from "../app/format.js";
import { deviceName } from "./devices.js";
import { card } from "./frames.js";

const [USUAL_SIZE, USUAL_CONSTANT] = [256, 1];
const SIZE = String.raw`\s*-?\d+\s*(\.\.\s*-?\d+\s*)?`;

export function requestFields(devices) {
  const input = (name, properties) => h("input", { name, autocomplete: "off", ...properties });
  const choice = (name, choices) =>
    h(
      "select",
      { name },
      choices.map(([value, text]) => h("option", { value }, text)),
    );
  const fields = {
    entry: choice("entry", []),
    device: choice(
      "device",
      devices.map((device) => [device.id, deviceName(device)]),
    ),
    seconds: input("seconds", { type: "number", min: 0.1, step: "any", value: 60, placeholder: "no limit" }),
    trials: input("trials", { type: "number", min: 1, placeholder: "no limit" }),
    strategy: choice("strategy", [
      ["genetic", "Genetic"],
      ["random", "Random"],
    ]),
    seed: input("seed", { type: "number", value: 0 }),
    pin: input("pin", { placeholder: '{"s0.rows": 4}', spellcheck: "false" }),
    layouts: input("layouts", { placeholder: '{"B": [1, 0]}', spellcheck: "false" }),
    weights: input("weights", { placeholder: '[{"sizes": {"M": 1}, "weight": 80}]', spellcheck: "false" }),
    leading: input("leading", { pattern: `${SIZE}(,${SIZE})*`, placeholder: "none, or as 8, 1..64" }),
    retune: input("retune", { type: "checkbox" }),
    hard_check: input("hard_check", { type: "checkbox" }),
  };
  const field = (label, control, width = "") => h(`label.field${width}`, label, control);
  const entryField = field("Def", fields.entry, ".wide");
  const sizeFields = h("div.fields.sizes");
  const more = h(
    "details.more",
    h("summary", "More"),
    h(
      "div.fields",
      field("Strategy", fields.strategy),
      field("Seed", fields.seed),
      field("Pinned genes, as JSON", fields.pin, ".wide"),
      field("Layouts, as JSON", fields.layouts, ".wide"),
      field("Weights within the ranges, as JSON", fields.weights, ".wide"),
      h("label.check.wide", fields.hard_check, "Refuse it if the advisor warns"),
    ),
  );
  const values = new Map(); // by name, also of sizes that an edit has taken away for a moment
  let defs = [];
  let shownNames = null;
  let wantedEntry = null;

  const signature = () => defs.find(({ name }) => name === fields.entry.value);

  function showSizes() {
    const { sizes = [], constants = [], types = [], has_leading: hasLeading } = signature() ?? {};
    const names = JSON.stringify([sizes, constants, types, hasLeading]);
    if (names === shownNames) return;
    shownNames = names;
    const sizeField = (name, usual, properties = { pattern: SIZE, title: "A number, or a range such as 1..700" }) => {
      if (!values.has(name)) values.set(name, usual);
      const oninput = (event) => values.set(name, event.target.value);
      return field(
        h("code", name),
        h("input", { ...properties, required: true, value: values.get(name), oninput }),
      );
    };
    const all = [
      ...types.map((name) => sizeField(name, "float32", { spellcheck: "false" })),
      ...(hasLeading ? [field("Leading sizes", fields.leading, ".wide")] : []),
      ...sizes.map((name) => sizeField(name, USUAL_SIZE)),
      ...constants.map((name) => sizeField(name, USUAL_CONSTANT)),
    ];
    sizeFields.replaceChildren(
      ...(all.length ? all : [h("p.dim.wide", "The sizes that the program names appear here.")]),
    );
  }

  function setDefs(found) {
    const chosen = wantedEntry ?? fields.entry.value;
    [defs, wantedEntry] = [found, null];
    fields.entry.replaceChildren(...defs.map(({ name }) => h("option", { selected: name === chosen }, name)));
    entryField.hidden = defs.length < 2;
    showSizes();
  }

  /** Take over what an example, a draft or an earlier job has. */
  function fill({ entry, sizes = {}, ...settings }) {
    for (const [name, value] of Object.entries(sizes)) values.set(name, format.size(value));
    [shownNames, wantedEntry] = [null, entry];
    for (const [name, value] of Object.entries(settings)) {
      if (fields[name]) fields[name][fields[name].type === "checkbox" ? "checked" : "value"] = value ?? "";
    }
    if (!fields.device.value) fields.device.selectedIndex = 0;
    more.open ||= Boolean(fields.pin.value || fields.layouts.value || fields.weights.value);
  }

  function draft() {
    const settings = Object.entries(fields).map(([name, each]) => [
      name,
      each.type === "checkbox" ? each.checked : each.value,
    ]);
    return { ...Object.fromEntries(settings), sizes: Object.fromEntries(values) };
  }

  /** As POST /kernels takes them. What is left empty is left out, for the server to ask for. */
  function read() {
    const given = (names = [], parse = sizeOf) =>
      Object.fromEntries(
        names.filter((name) => values.get(name) !== "").map((name) => [name, parse(String(values.get(name)))]),
      );
    const number = ({ value }) => (value === "" ? null : Number(value));
    return {
      entry: fields.entry.value || null,
      types: given(signature()?.types, (text) => text.trim()),
      leading: signature()?.has_leading ? (fields.leading.value.match(/[^,]+/g) ?? []).map(sizeOf) : null,
      sizes: given(signature()?.sizes),
      constants: given(signature()?.constants),
      device: fields.device.value,
      budget: { seconds: number(fields.seconds), trials: number(fields.trials) },
      strategy: fields.strategy.value,
      seed: number(fields.seed),
      pin: parsed(fields.pin),
      layouts: parsed(fields.layouts),
      weights: parsed(fields.weights),
      retune: fields.retune.checked,
      hard_check: fields.hard_check.checked,
    };
  }

  fields.entry.oninput = showSizes;
  setDefs([]);
  const search = [
    field("Device", fields.device, ".wide"),
    field("Seconds", fields.seconds),
    field("Trials", fields.trials),
  ];
  const retune = h("label.check.wide", fields.retune, "Search even if it is tuned already");
  const elements = [
    card({ title: "Sizes" }, entryField, sizeFields),
    card({ title: "Search" }, h("div.fields", search, retune), more),
  ];
  const hasRange = () => [...sizeFields.querySelectorAll("input")].some(({ value }) => value.includes(".."));
  return { elements, setDefs, fill, draft, read, hasRange };
}

/** What is neither a number nor a range goes to the server as it is, and is refused there. */
function sizeOf(text) {
  if (!new RegExp(`^${SIZE}$`).test(text)) return text;
  return text.includes("..") ? text.split("..").map(Number) : Number(text);
}

function parsed({ name, value, placeholder }) {
  try {
    return value.trim() ? JSON.parse(value) : null;
  } catch {
    throw new Problem({ detail: `${name} should be JSON, like ${placeholder}` });
  }
}
