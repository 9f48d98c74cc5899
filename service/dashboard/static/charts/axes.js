import * as format from "../app/format.js";
import { extent } from "../trials/statistics.js";

// The finest that gives few enough ticks is taken.
const MANTISSAS = [[1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8], [1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]];
const LEAST_DECADES = 0.1;

/** A logarithmic axis around `values`, or over `zoomed`. Its range is in powers of ten, as Plotly wants it. */
export function logAxis(values, zoomed, { text = format.seconds, most = 7, ...own } = {}) {
  const [low, high] = extent(values).map(Math.log10);
  const margin = Math.max(0.07 * (high - low), (LEAST_DECADES - (high - low)) / 2);
  const range = zoomed ?? [low - margin, high + margin];
  const tickvals = logTicks(range, most);
  return { type: "log", range, tickvals, ticktext: tickvals.map(text).map(format.trimmed), ...own };
}

function logTicks([low, high], most) {
  if (high - low < 0.4) return evenTicks([10 ** low, 10 ** high], most - 1);
  let ticks;
  for (const mantissas of MANTISSAS) {
    ticks = [];
    for (let power = Math.floor(low); power <= high; power++)
      ticks.push(...mantissas.map((each) => each * 10 ** power));
    ticks = ticks.filter((tick) => Math.log10(tick) >= low && Math.log10(tick) <= high);
    if (ticks.length <= most) break;
  }
  return ticks;
}

/** Round numbers within a range. `least` is the smallest step. */
export function evenTicks([low, high], most, least = 0) {
  const rough = Math.max((high - low) / most, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((each) => each * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step + 0);
}

/** An axis of whole numbers from 0 to `last`. */
export function countAxis(title, last, zoomed, width, margin = 0.5 + last / 80) {
  const range = zoomed ?? [-margin, last + margin];
  const tickvals = evenTicks(range, width / 70, 1).filter((tick) => tick >= 0);
  return { title, range, tickvals, ticktext: tickvals.map(format.count) };
}
