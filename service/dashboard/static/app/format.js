// Numbers, times and shapes as text.

const NONE = "–";

const THREE_DIGITS = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });

function scaled(value, units) {
  if (value == null) return NONE;
  const rounded = Number(value.toPrecision(3));
  const [size, unit] = units.findLast(([size]) => rounded >= size) ?? units[0];
  return `${THREE_DIGITS.format(value / size)} ${unit}`.trim();
}

const prefixed = (unit) => ["", "k", "M", "G", "T", "P"].map((prefix, power) => [1000 ** power, prefix + unit]);

/** For round numbers, such as an axis has. */
export const trimmed = (text) => text.replace(/\.\d+/, (fraction) => fraction.replace(/\.?0*$/, ""));
export const number = (value) => THREE_DIGITS.format(value);
export const count = (value) => value.toLocaleString("en");
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const times = (ratio) => (ratio == null ? NONE : `${ratio.toFixed(ratio < 10 ? 2 : 1)}×`);
export const operations = (value) => scaled(value, prefixed("op/s"));
export const bandwidth = (value) => scaled(value, prefixed("B/s"));
export const bytes = (value) =>
  trimmed(
    scaled(
      value,
      ["B", "KiB", "MiB", "GiB"].map((unit, power) => [1024 ** power, unit]),
    ),
  );
export const seconds = (value) =>
  scaled(value, [
    [1e-9, "ns"],
    [1e-6, "µs"],
    [1e-3, "ms"],
    [1, "s"],
  ]);

/** A span on a human's clock. */
export function span(value) {
  const whole = Math.max(Math.round(value), 0);
  if (whole < 100) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`.replace(" 0 s", "");
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`.replace(" 0 min", "");
}

export function ago(elapsed) {
  if (elapsed < 60) return "just now";
  if (elapsed < 3600) return `${Math.floor(elapsed / 60)} min ago`;
  return elapsed < 86400 ? `${Math.floor(elapsed / 3600)} h ago` : `${plural(Math.floor(elapsed / 86400), "day")} ago`;
}

/** A size, or a range of them as [least, greatest]: "8", or "1..700". */
export const size = (value) => [...new Set([value].flat())].join("..");

/** Of a job or a tuned result: "1..128×64, 256×64 in order 1,0; constants 2". */
export function shapes({ shapes, constants, layouts, least_numbers: leasts }) {
  let place = 0;
  const ends = (greatest) => size([leasts[place++] ?? greatest, greatest].sort((a, b) => a - b));
  const order = (layout = []) => (layout.some((axis, at) => axis !== at) ? ` in order ${layout}` : "");
  const tensors = shapes.map((shape, at) => shape.map(ends).join("×") + order(layouts[at])).join(", ") || "scalars";
  return constants.length ? `${tensors}; constants ${constants.map(ends).join(", ")}` : tensors;
}

export function budget({ seconds, trials }) {
  return [seconds && span(seconds), trials && plural(trials, "trial")].filter(Boolean).join(" or ");
}

export const ratio = (over, under) => (over && under ? over / under : null);
