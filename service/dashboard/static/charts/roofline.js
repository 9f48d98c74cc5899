// A kernel's tuned shapes under the measured roofs of one device.

import * as format from "../app/format.js";
import { toKernel } from "../app/links.js";
import { wasPinned } from "../trials/standing.js";
import { extent } from "../trials/statistics.js";
import { logAxis } from "./axes.js";
import { rule, star } from "./marks.js";

const ABOVE_THE_ROOF =
  "It may use narrower types, or do less work than its text says; or the machine was busy while its peaks were measured.";

/** The roof over a workload. Its bandwidth is that of the largest measured footprint that the workload fills. */
function roofOver({ operations, bytes }, peaks) {
  const filled = peaks.bandwidths.findLastIndex(([size]) => size <= bytes);
  // Starting the threads weighs on a small footprint, so a larger one may have been read faster.
  const [[footprint, bandwidth]] = peaks.bandwidths.slice(Math.max(filled, 0)).sort((a, b) => b[1] - a[1]);
  const [byArithmetic, byReading] = [operations / peaks.operations_per_second, bytes / bandwidth];
  const name = byArithmetic >= byReading ? "the multiply-add peak" : `the speed of reading ${format.bytes(footprint)}`;
  return { seconds: Math.max(byArithmetic, byReading), name };
}

/** `results` are tuned shapes, each with its `report` once it `isAnalysed`. */
export function rooflineFigure({ kernelId, results, chosen, peaks }, { colours, zoom, width }) {
  if (!results.length) return { empty: "It appears once a shape is tuned." };
  if (!peaks) return { empty: "This device's peaks are not measured yet. Its worker does that after a short rest." };
  const placed = results.filter(({ report }) => report?.operations && report.bytes);
  if (!placed.length)
    return {
      empty: results.every(({ isAnalysed }) => isAnalysed) ? "No arithmetic was counted." : "Counting operations…",
    };
  const top = peaks.operations_per_second;
  const x = ({ report }) => report.operations / report.bytes;
  const y = ({ report, seconds }) => report.operations / seconds;
  const defaults = placed
    .filter((each) => each.default_seconds && !wasPinned(each))
    .map((each) => ({ ...each, seconds: each.default_seconds }));
  const [least, most] = extent([...placed.map(x), ...peaks.bandwidths.map(([, rate]) => top / rate)]);
  const xaxis = logAxis([least / 8, most * 2], zoom.x, {
    title: "Operations per byte",
    text: format.number,
    most: width / 60,
  });
  const [left, right] = xaxis.range.map((power) => 10 ** power);
  const heights = [...placed.map(y), ...defaults.map(y), top * 1.15, peaks.bandwidths.at(-1)[1] * left * 2];
  const yaxis = logAxis(heights, zoom.y, { text: format.operations });
  const dashes = ["dot", "dash", "solid"].slice(-peaks.bandwidths.length);
  const slopes = peaks.bandwidths.map(([size, rate], at) => {
    const name = `${format.bytes(size)}: ${format.bandwidth(rate)}`;
    return rule([left, top / rate], [left * rate, top], { color: colours.dim, width: 1.5, dash: dashes[at] }, { name });
  });
  const points = (items, label, marker) => ({
    type: "scatter",
    mode: "markers",
    name: label,
    x: items.map(x),
    y: items.map(y),
    text: items.map((each) => `${label}: ${format.operations(y(each))}<br>${format.shapes(each)}`),
    hoverinfo: "text",
    customdata: items.map((each) => toKernel(kernelId, { job: each.job_id })),
    marker,
  });
  const own = placed.find((each) => each.job_id === chosen);
  const ridge = top / Math.max(...peaks.bandwidths.map(([, rate]) => rate));
  const data = [
    ...slopes,
    rule([ridge, right], [top, top], { color: colours.text, width: 1.5 }, { name: `Peak: ${format.operations(top)}` }),
    points(defaults, "Default", { color: colours.dim, size: 9, symbol: "circle-open", line: { width: 1.5 } }),
    points(placed, "Tuned", { color: colours.good, size: 8 }),
    { ...points(own ? [own] : [], "Tuned", { ...star(colours), size: 17 }), showlegend: false },
  ];
  const roof = own && roofOver(own.report, peaks);
  const standing = roof ? `This shape reaches ${format.percent(roof.seconds / own.seconds)} of ${roof.name}. ` : "";
  const layout = { xaxis, yaxis, showlegend: true };
  const caveat =
    roof?.seconds > 1.1 * own?.seconds
      ? ABOVE_THE_ROOF
      : "The roofs were measured on this device: float32 multiply-adds, and reading data of each size.";
  return { data, layout, note: standing + caveat };
}
