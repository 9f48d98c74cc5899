// The frame around Plotly: loading it, the theme, zooming, and drawing no more than is seen.

import { pause } from "../app/connection.js";
import { h, patch } from "../app/dom.js";
import { paintCrowds, withoutCrowds } from "./crowds.js";
import { SERIES } from "./marks.js";

const COLOURS = ["text", "dim", "line", "card", "accent", "good", "bad", "warn", ...SERIES];
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false, showAxisRangeEntryBoxes: false };

let loading = null;
let queue = Promise.resolve();

/**
 * `figure({colours, zoom, width})` gives Plotly's {data, layout} and a `note`, or {empty: why}. `zoom` has the ranges
 * `x` and `y` that the user has dragged out. Axes come with their ranges. A click on a point follows its `customdata`.
 */
export function chart(label, figure, signal) {
  const plot = h("div.plot", { role: "img", "aria-label": label });
  const crowds = h("canvas", { hidden: true });
  const message = h("p.placeholder");
  const reset = h("button.reset", { hidden: true, onclick: () => zoomTo({}) }, "Reset zoom");
  const note = h("p.note");
  const element = h("div.chart", h("div.canvas", crowds, plot, message, reset), note);
  let zoom = {};
  let [isStale, isQueued, isSeen, isDragged] = [false, false, true, false];

  function update() {
    isStale = true;
    resume();
  }

  function resume() {
    if (!isStale || isQueued || isDragged || document.hidden || (!isSeen && plot.data)) return;
    isQueued = true;
    // One chart in each task, so that input is handled between them.
    queue = queue
      .then(() => new Promise(setTimeout))
      .then(draw)
      .catch((error) => signal.aborted || reportError(error));
  }

  async function draw() {
    isStale = isQueued = false;
    if (signal.aborted || !plot.clientWidth) return;
    const style = getComputedStyle(plot);
    const colours = Object.fromEntries(COLOURS.map((name) => [name, style.getPropertyValue(`--${name}`).trim()]));
    const drawn = figure({ colours, zoom, width: plot.clientWidth });
    patch(message, drawn.empty);
    patch(note, drawn.note);
    plot.classList.toggle("blank", Boolean(drawn.empty));
    if (drawn.empty) return;
    const plotly = await (loading ??= load());
    if (signal.aborted) return;
    const isFirst = !plot.data;
    await plotly.react(plot, withoutCrowds(drawn.data), themed(drawn.layout, plot, colours, style.fontFamily), CONFIG);
    paintCrowds(crowds, plot, drawn);
    if (isFirst) listen();
  }

  function zoomTo(ranges) {
    zoom = ranges;
    reset.hidden = !(zoom.x || zoom.y);
    update();
  }

  function listen() {
    plot.on("plotly_click", ({ points: [{ customdata }] }) => customdata && location.assign(customdata));
    plot.on("plotly_hover", ({ points: [{ customdata }] }) => plot.classList.toggle("pointing", Boolean(customdata)));
    plot.on("plotly_unhover", () => plot.classList.remove("pointing"));
    plot.on("plotly_doubleclick", () => zoomTo({}));
    plot.on("plotly_relayout", (change) => {
      const range = (axis) =>
        `${axis}axis.range[0]` in change && [0, 1].map((end) => change[`${axis}axis.range[${end}]`]);
      if (range("x") || range("y")) zoomTo({ x: range("x") || zoom.x, y: range("y") || zoom.y });
    });
  }

  const watching = new IntersectionObserver((entries) => resume((isSeen = entries.at(-1).isIntersecting)), {
    rootMargin: "200px",
  });
  const sizing = new ResizeObserver(update);
  for (const observer of [watching, sizing]) observer.observe(plot);
  plot.addEventListener("pointerdown", () => (isDragged = true));
  for (const end of ["pointerup", "pointercancel"])
    addEventListener(end, () => resume((isDragged = false)), { signal });
  addEventListener("visibilitychange", resume, { signal });
  addEventListener("themechange", update, { signal });
  signal.addEventListener("abort", () => {
    for (const observer of [watching, sizing]) observer.disconnect();
    setTimeout(() => plot.data && window.Plotly.purge(plot)); // the click that left the page may still be at work
  });
  return { element, update, resetZoom: () => zoomTo({}) };
}

async function load() {
  for (;;) {
    const script = h("script", { src: "_dashboard/static/plotly.min.js" });
    const ended = new Promise((resolve) => (script.onload = script.onerror = resolve));
    document.head.append(script);
    await ended;
    if (window.Plotly) return window.Plotly;
    script.remove();
    await pause(3, new AbortController().signal);
  }
}

function themed(layout, plot, colours, family) {
  const font = { family, size: 11.5, color: colours.dim };
  const axis = ({ title, ...own }) => ({
    gridcolor: `${colours.text}12`, // faint also over a crowd of dots
    linecolor: colours.line,
    zeroline: false,
    automargin: true,
    tickangle: 0,
    title: title && { text: title, standoff: 8, font },
    ...own,
  });
  return {
    font,
    width: plot.clientWidth,
    height: plot.clientHeight,
    margin: { l: 8, r: 14, t: layout.showlegend ? 28 : 8, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    legend: {
      orientation: "h",
      x: 1,
      xanchor: "right",
      y: 1.02,
      yanchor: "bottom",
      itemclick: false,
      itemdoubleclick: false,
    },
    hovermode: "closest",
    hoverlabel: {
      bgcolor: colours.card,
      bordercolor: colours.line,
      align: "left",
      font: { ...font, color: colours.text },
    },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger should scroll
    ...layout,
    xaxis: axis({ showgrid: false, showline: true, ...layout.xaxis }),
    yaxis: axis({ ticklabelstandoff: 6, ...layout.yaxis }),
  };
}
