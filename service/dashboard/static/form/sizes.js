// The fields that a program's text asks for: its def, element types, leading sizes, sizes and constants.

import { h } from "../app/dom.js";
import * as format from "../app/format.js";
import { card } from "../widgets/frames.js";

const [USUAL_SIZE, USUAL_CONSTANT, USUAL_TYPE] = ["256", "1", "float32"];
const SIZE = String.raw`\s*-?\d+\s*(\.\.\s*-?\d+\s*)?`;
const TYPES = "float32 float64 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool".split(" ");
const LEADING = "...";

const typeKey = (name) => `<${name}>`; // a size in another def may have the same name
const chosen = ({ defs, entry }) => defs.find(({ name }) => name === entry) ?? defs[0] ?? {};

/** The fields of the chosen def. One with a `usual` value must be filled in. */
function wanted(state) {
  const { types = [], has_leading: hasLeading, sizes = [], constants = [] } = chosen(state);
  return [
    ...types.map((name) => ({ key: typeKey(name), name, usual: USUAL_TYPE, choices: TYPES })),
    ...(hasLeading ? [{ key: LEADING, name: "the leading sizes" }] : []),
    ...sizes.map((name) => ({ key: name, name, usual: USUAL_SIZE })),
    ...constants.map((name) => ({ key: name, name, usual: USUAL_CONSTANT })),
  ];
}

/** Its state is {defs, entry, values}. `values` also has those of fields that an edit has taken away for a moment. */
export function sizeFields() {
  const entry = h("select", { oninput: () => show({ entry: entry.value }) });
  const entryField = h("label.field", "Def", entry);
  const list = h("div.fields.sizes");
  const note = h("p.note");
  const fields = new Map(); // by key. Each is made once, so no answer from the server replaces one that is being typed in
  let state = { defs: [], entry: null, values: {} };

  function fieldFor(each) {
    const { key, usual = "" } = each;
    if (!Object.hasOwn(state.values, key)) set(key, usual);
    if (!fields.has(key))
      fields.set(
        key,
        newField(each, (event) => set(key, event.target.value)),
      );
    const { control } = fields.get(key);
    if (control.value !== state.values[key]) control.value = state.values[key];
    return fields.get(key);
  }

  function set(key, value) {
    state = { ...state, values: { ...state.values, [key]: value } };
  }

  function show(changes) {
    state = { ...state, ...changes };
    state.entry = chosen(state).name;
    const names = state.defs.map(({ name }) => name);
    if (String(names) !== String([...entry.options].map(({ value }) => value)))
      entry.replaceChildren(...names.map((name) => h("option", name)));
    [entry.value, entryField.hidden] = [state.entry, names.length < 2];
    const shown = wanted(state).map(fieldFor);
    if (shown.length !== list.children.length || shown.some((field, at) => field !== list.children[at])) {
      const focused = document.activeElement;
      list.replaceChildren(...shown);
      if (list.contains(focused)) focused.focus({ preventScroll: true });
    }
    note.textContent = shown.length
      ? "A size may be a range, such as 1..700."
      : "The sizes that the program names appear here.";
  }

  /** Show these sizes at once, before the server has read the program that names them. */
  function fill(sizes) {
    const texts = Object.entries(sizes).map(([name, value]) => [name, format.size(value)]);
    show({ defs: [{ sizes: Object.keys(sizes) }], values: { ...state.values, ...Object.fromEntries(texts) } });
  }

  show({});
  return { element: card({ title: "Sizes", note }, entryField, list), state: () => state, show, fill };
}

function newField({ key, name, choices }, oninput) {
  const input = (properties) => h("input", { autocomplete: "off", oninput, ...properties });
  if (key === LEADING) {
    const control = input({ pattern: `${SIZE}(,${SIZE})*`, placeholder: "none, or as 8, 1..64" });
    return h("label.field.wide", "Leading sizes", control);
  }
  const options = choices?.map((each) => h("option", each));
  const control = options
    ? h("select", { "aria-label": name, oninput }, options)
    : input({ required: true, pattern: SIZE, title: "A number, or a range such as 1..700" });
  return h("label.field", h("code", name), control);
}

/** The names of what these defs ask for, and the state had no field for. */
export function unseen(state, defs) {
  const seen = new Set(wanted(state).map(({ key }) => key));
  const now = { ...state, defs };
  const isOtherDef = defs.length > 1 && (state.defs.length < 2 || chosen(now).name !== state.entry);
  const fresh = wanted(now).filter(({ key }) => !seen.has(key));
  return [...(isOtherDef ? ["the def"] : []), ...fresh.map(({ name }) => name)];
}

/** As POST /kernels takes them. What is left empty is left out, for the server to ask for. */
export function sizesOf(state) {
  const { name, types, has_leading: hasLeading, sizes, constants } = chosen(state);
  const { values } = state;
  const given = (names) => Object.fromEntries(names.filter((n) => values[n]).map((n) => [n, sizeOf(values[n])]));
  return {
    entry: name,
    types: Object.fromEntries(types.map((each) => [each, values[typeKey(each)]])),
    leading: hasLeading ? (values[LEADING].match(/[^,]+/g) ?? []).map(sizeOf) : null,
    sizes: given(sizes),
    constants: given(constants),
  };
}

export const hasRange = (state) => wanted(state).some(({ key }) => state.values[key].includes(".."));

/** What is neither a number nor a range goes to the server as it is, and is refused there. */
function sizeOf(text) {
  if (!new RegExp(`^${SIZE}$`).test(text)) return text;
  return text.includes("..") ? text.split("..").map(Number) : Number(text);
}
