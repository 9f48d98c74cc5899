// The fields of a submission that every program has.

import { Problem } from "../app/api.js";
import { h } from "../app/dom.js";
import { deviceName } from "../widgets/devices.js";
import { card } from "../widgets/frames.js";

const USUAL_SECONDS = 60;
const JSON_EXAMPLES = {
  pin: '{"s0.rows": 4}',
  layouts: '{"B": [1, 0]}',
  weights: '[{"sizes": {"M": 1}, "weight": 80}]',
};

/** Its state has each field's text, or whether it is ticked. */
export function searchFields(devices) {
  const input = (properties) => h("input", { autocomplete: "off", ...properties });
  const json = (name) => input({ placeholder: JSON_EXAMPLES[name], spellcheck: "false" });
  const choice = (choices) =>
    h(
      "select",
      choices.map(([value, text]) => h("option", { value }, text)),
    );
  const fields = {
    device: choice(devices.map((device) => [device.id, deviceName(device)])),
    seconds: input({ type: "number", min: 0.1, step: "any", value: USUAL_SECONDS }),
    trials: input({ type: "number", min: 1, placeholder: "no limit" }),
    strategy: choice([
      ["genetic", "Genetic"],
      ["random", "Random"],
    ]),
    seed: input({ type: "number", value: 0, placeholder: 0 }),
    pin: json("pin"),
    layouts: json("layouts"),
    weights: json("weights"),
    retune: input({ type: "checkbox" }),
    hard_check: input({ type: "checkbox" }),
  };
  const field = (label, control, width = "") => h(`label.field${width}`, label, control);
  const usual = h(
    "div.fields",
    { oninput: explain },
    field("Device", fields.device, ".wide"),
    field("Seconds", fields.seconds),
    field("Trials", fields.trials),
    h("label.check.wide", fields.retune, "Search even if it is tuned already"),
  );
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
  const holder = (control) => (control.type === "checkbox" ? "checked" : "value");
  const state = () => Object.fromEntries(Object.entries(fields).map(([name, each]) => [name, each[holder(each)]]));

  function explain() {
    fields.seconds.placeholder = fields.trials.value ? "no limit" : USUAL_SECONDS;
    fields.device.title = fields.device.selectedOptions[0]?.text ?? "";
  }

  function fill(settings) {
    for (const [name, value] of Object.entries(settings)) fields[name][holder(fields[name])] = value ?? "";
    if (!fields.device.value) fields.device.selectedIndex = 0;
    const { strategy, seed, pin, layouts, weights, hard_check: isStrict } = state();
    more.open ||= Boolean(strategy !== "genetic" || Number(seed) || pin || layouts || weights || isStrict);
    explain();
  }

  return { element: card({ title: "Search" }, usual, more), state, fill };
}

/** As POST /kernels takes them. */
export function searchOf({ device, seconds, trials, seed, ...others }) {
  const number = (text) => (text === "" ? null : Number(text));
  const parsed = Object.keys(JSON_EXAMPLES).map((name) => [name, parse(name, others[name])]);
  const budget = { seconds: number(seconds) ?? (trials ? null : USUAL_SECONDS), trials: number(trials) };
  return { ...others, ...Object.fromEntries(parsed), device: device || null, budget, seed: number(seed) };
}

function parse(name, text) {
  try {
    return text.trim() ? JSON.parse(text) : null;
  } catch {
    throw new Problem({ detail: `${name} should be JSON, like ${JSON_EXAMPLES[name]}` });
  }
}
