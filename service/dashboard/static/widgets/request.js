// The fields of a submission, but for its text.

import { Problem } from "../app/api.js";
import { h } from "../app/dom.js";
import { deviceName } from "./devices.js";
import { card } from "./frames.js";

const [USUAL_SIZE, USUAL_CONSTANT] = [256, 1];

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
      h("label.check.wide", fields.hard_check, "Refuse it if the advisor warns"),
    ),
  );
  const values = new Map(); // by name, also of sizes that an edit has taken away for a moment
  let defs = [];
  let shownNames = null;
  let wantedEntry = null;

  const signature = () => defs.find(({ name }) => name === fields.entry.value);

  function showSizes() {
    const { sizes = [], constants = [] } = signature() ?? {};
    const names = JSON.stringify([sizes, constants]);
    if (names === shownNames) return;
    shownNames = names;
    const sizeField = (name, usual, min) => {
      if (!values.has(name)) values.set(name, usual);
      const oninput = (event) => values.set(name, event.target.value);
      return field(
        h("code", name),
        h("input", { type: "number", required: true, min, value: values.get(name), oninput }),
      );
    };
    const all = [
      ...sizes.map((name) => sizeField(name, USUAL_SIZE, 0)),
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
    for (const [name, value] of Object.entries(sizes)) values.set(name, value);
    [shownNames, wantedEntry] = [null, entry];
    for (const [name, value] of Object.entries(settings)) {
      if (fields[name]) fields[name][fields[name].type === "checkbox" ? "checked" : "value"] = value ?? "";
    }
    if (!fields.device.value) fields.device.selectedIndex = 0;
    more.open ||= Boolean(fields.pin.value || fields.layouts.value);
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
    const numbers = (names = []) =>
      Object.fromEntries(
        names.filter((name) => values.get(name) !== "").map((name) => [name, Number(values.get(name))]),
      );
    const number = ({ value }) => (value === "" ? null : Number(value));
    return {
      entry: fields.entry.value || null,
      sizes: numbers(signature()?.sizes),
      constants: numbers(signature()?.constants),
      device: fields.device.value,
      budget: { seconds: number(fields.seconds), trials: number(fields.trials) },
      strategy: fields.strategy.value,
      seed: number(fields.seed),
      pin: parsed(fields.pin),
      layouts: parsed(fields.layouts),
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
  return { elements, setDefs, fill, draft, read };
}

function parsed({ name, value, placeholder }) {
  try {
    return value.trim() ? JSON.parse(value) : null;
  } catch {
    throw new Problem({ detail: `${name} should be JSON, like ${placeholder}` });
  }
}
