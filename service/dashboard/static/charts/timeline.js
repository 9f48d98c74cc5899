// Who worked on which trial when. A worker builds several at once, so each has as many lanes as it needs.

import * as format from "../app/format.js";
import { toTrial } from "../app/links.js";
import { extent, groupBy } from "../trials/statistics.js";
import { evenTicks } from "./axes.js";
import { hoverText, literal } from "./marks.js";

const MOST_BARS = 700;
const BAND = 0.86; // of a worker's row
const LONGEST_NAME = 22;

export const workerName = (trial) => trial.worker || "local process";

export function timelineFigure(job, log, { colours, zoom, width }) {
  const trials = log.all.filter((trial) => trial.started && trial.finished >= trial.started);
  if (!trials.length) return { empty: "These trials have no times of day." };
  const [origin, last] = extent([...trials, ...job.blocked].flatMap(({ started, finished }) => [started, finished]));
  const range = zoom.x ?? [0, Math.max(last - origin, 1)];
  const workers = [...groupBy(trials, workerName)].sort(([a], [b]) => a.localeCompare(b));
  const bars = workers
    .flatMap(([, own], row) => barsOf(own, row, origin))
    .filter(({ start, end }) => end >= range[0] && start <= range[1]);
  const isJoined = bars.length > MOST_BARS;
  const bad = isJoined ? [] : bars.filter(({ trial }) => trial.status !== "ok");
  const good = isJoined ? joined(bars, range) : bars.filter(({ trial }) => trial.status === "ok");
  const trace = (bars, color) => ({
    type: "bar",
    orientation: "h",
    base: bars.map((bar) => bar.start),
    x: bars.map((bar) => bar.end - bar.start),
    y: bars.map((bar) => bar.y),
    width: bars.map((bar) => bar.height),
    hovertext: bars.map((bar) =>
      bar.count > 1
        ? `${bar.count} trials on ${literal(workerName(bar.trial))}; drag to zoom in`
        : `${hoverText(bar.trial)}<br>Took ${format.seconds(bar.end - bar.start)} on ${literal(workerName(bar.trial))}`,
    ),
    hoverinfo: "text",
    customdata: bars.map((bar) => (bar.count > 1 ? null : toTrial(job.id, bar.trial.number))),
    marker: { color, opacity: 0.7, line: { width: 0 } },
  });
  const tickvals = clockTicks(range, width / 90);
  const shortened = (name) => (name.length > LONGEST_NAME ? `${name.slice(0, 10)}…${name.slice(-10)}` : name);
  const layout = {
    barmode: "overlay",
    xaxis: { range, tickvals, ticktext: tickvals.map(format.span), showgrid: true },
    yaxis: {
      range: [workers.length - 0.5, -0.5],
      tickvals: [...workers.keys()],
      ticktext: workers.map(([name]) => literal(shortened(name))),
      showgrid: false,
      fixedrange: true,
    },
  };
  const note = isJoined
    ? "When each worker was busy. Drag to zoom in to single trials."
    : "From the start of a trial's build to the end of its timing. Failures are red.";
  const data = [trace(good, colours.accent), trace(bad, colours.bad), blockages(job, origin, workers.length, colours)];
  return { data, layout, note: note + (job.blocked.length ? " In amber, the machine could not measure." : "") };
}

function blockages({ blocked }, origin, rows, colours) {
  const length = ({ started, finished }) => finished - started;
  return {
    type: "bar",
    name: "Blocked",
    orientation: "h",
    base: blocked.map(({ started }) => started - origin),
    x: blocked.map(length),
    y: blocked.map(() => (rows - 1) / 2),
    width: rows,
    hovertext: blocked.map((each) => `Blocked for ${format.span(length(each))}`),
    hoverinfo: "text",
    marker: { color: colours.warn, opacity: 0.22, line: { color: colours.warn, width: 1 } },
  };
}

function barsOf(trials, row, origin) {
  const ends = [];
  const placed = trials
    .toSorted((a, b) => a.started - b.started)
    .map((trial) => {
      const free = ends.findIndex((end) => end <= trial.started);
      const lane = free < 0 ? ends.length : free;
      ends[lane] = trial.finished;
      return { trial, lane };
    });
  const pitch = BAND / ends.length;
  return placed.map(({ trial, lane }) => {
    const y = row - BAND / 2 + (lane + 0.5) * pitch;
    return {
      trial,
      y,
      height: Math.min(0.78 * pitch, 0.25),
      start: trial.started - origin,
      end: trial.finished - origin,
      count: 1,
    };
  });
}

/** Fewer bars: those of a lane with the smallest gaps between them become one. */
function joined(bars, [low, high]) {
  let kept = bars;
  for (let gap = (high - low) / 2000; kept.length > MOST_BARS && gap < high - low; gap *= 2) {
    const lasts = new Map();
    kept = [];
    for (const bar of bars) {
      const last = lasts.get(bar.y);
      if (last && bar.start - last.end < gap) Object.assign(last, { end: bar.end, count: last.count + 1 });
      else lasts.set(bar.y, kept[kept.push({ ...bar }) - 1]);
    }
  }
  return kept;
}

function clockTicks([low, high], most) {
  const unit = [3600, 60].find((each) => high - low > 4 * each) ?? 1;
  return evenTicks([Math.max(low, 0) / unit, high / unit], most, 1).map((tick) => tick * unit);
}
