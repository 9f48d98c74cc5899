// Plotly makes an element of each marker, and many thousands make the page stutter. So a crowded trace keeps only its
// hovering and clicking, and its dots are painted on a canvas underneath.

const MOST_MARKERS = 600;

const isCrowd = (trace) => trace.mode === "markers" && trace.x.length > MOST_MARKERS;

export function withoutCrowds(data) {
  const keys = data.filter(isCrowd).map(({ type, mode, name, marker, showlegend }) => ({
    type,
    mode,
    name,
    marker,
    showlegend,
    x: [null],
    y: [null],
  }));
  const unmarked = (trace) => ({ ...trace, mode: "none", hoveron: "points", showlegend: false });
  return [...data.map((trace) => (isCrowd(trace) ? unmarked(trace) : trace)), ...keys];
}

export function paintCrowds(canvas, plot, { data, layout }) {
  const crowds = data.filter(isCrowd);
  canvas.hidden = !crowds.length;
  if (canvas.hidden) return;
  const [area, frame] = [plot.querySelector(".nsewdrag"), plot].map((element) => element.getBoundingClientRect());
  const box = { left: area.left - frame.left, top: area.top - frame.top, width: area.width, height: area.height };
  for (const [side, pixels] of Object.entries(box)) canvas.style[side] = `${pixels}px`;
  [canvas.width, canvas.height] = [area.width * devicePixelRatio, area.height * devicePixelRatio];
  const [across, up] = [layout.xaxis, layout.yaxis].map(shareOf);
  const pen = canvas.getContext("2d");
  for (const { x, y, marker } of crowds) {
    Object.assign(pen, { fillStyle: marker.color, globalAlpha: marker.opacity });
    x.forEach((_, at) => {
      pen.beginPath();
      pen.arc(
        across(x[at]) * canvas.width,
        (1 - up(y[at])) * canvas.height,
        (marker.size / 2) * devicePixelRatio,
        0,
        2 * Math.PI,
      );
      pen.fill();
    });
  }
}

function shareOf({ type, range: [low, high] }) {
  return (value) => ((type === "log" ? Math.log10(value) : value) - low) / (high - low);
}
