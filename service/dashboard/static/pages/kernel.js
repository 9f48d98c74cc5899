// One kernel. The advisor, the roofline and the lines to copy are about one chosen shape, which a job's id names.

import { analysisOf, orProblem } from "../app/analysis.js";
import { Problem, SLOW, get, poll, post, watcher } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { FIRST_NAMES, inNames, ofJob, remember, toJob, toKernel, toSubmit, withQuery } from "../app/links.js";
import { token } from "../app/token.js";
import { chart } from "../charts/chart.js";
import { rooflineFigure } from "../charts/roofline.js";
import { storedMeaning, wasPinned } from "../trials/standing.js";
import { code, plainText } from "../widgets/code.js";
import { findingList, marksOf } from "../widgets/findings.js";
import { card, empty, heading, segments, select, setTitle, speedup, when } from "../widgets/frames.js";
import { jobTable } from "../widgets/jobs.js";
import { listing } from "../widgets/listing.js";
import { missCard } from "../widgets/misses.js";
import { isRange, rangeCards } from "../widgets/ranges.js";
import { pager, table } from "../widgets/table.js";
import { copyButton, linkButton, toast } from "../widgets/taking.js";

const PERIOD = 3;
const SHAPES_PER_PAGE = 8; // the roofline shows the same ones, and each takes an analysis
const USES = [
  ["python", "Python", "POLYEVO_READ_TOKEN"],
  ["lookup", "curl: look up", "POLYEVO_READ_TOKEN"],
  ["retune", "curl: tune", "POLYEVO_TOKEN"],
];

export async function showKernel(root, { id, query }, signal) {
  const read = watcher(signal);
  const [top, source, shapes, advice] = [h("div"), h("div"), h("div.listing"), h("div", h("p.loading", "Analysing…"))];
  const render = (items) => (items.length ? jobTable(items) : empty("No jobs", "They have been pruned."));
  const jobs = listing(
    { path: "_dashboard/jobs", key: "jobs", size: 8, query, filters: () => ({ kernel: id }), render },
    signal,
  );
  const usage = usageCard();
  const analyses = new Map(); // by job; null while it is on its way
  const asked = query.job && (await orProblem(get(ofJob(query.job), signal)));
  const alias = query.names ?? asked?.alias;
  const readKernel = () => get(withQuery(`kernels/${id}`, { alias }), signal);
  let kernel = await readKernel();
  if (kernel.aliases.length) remember({ names: alias ?? FIRST_NAMES }); // or each job would speak in its own
  let lines = kernel.source.split("\n").map((text) => [["", text]]);
  let devices, revision;

  await jobs.refresh();
  const latest = kernel.tuned.at(-1)?.job_id ?? jobs.items()[0]?.id;
  const job = asked?.kernel_id === id ? asked : latest && (await get(ofJob(latest), signal));
  const subject = job && { ...job, job_id: job.id };
  const range = job?.configurations.length ? rangeCards(() => job, null, signal) : null;
  const isChosen = (result) => Boolean(subject) && placeOf(result) === placeOf(subject);
  let page = Math.floor(Math.max(kernel.tuned.findIndex(isChosen), 0) / SHAPES_PER_PAGE);
  const shown = () => kernel.tuned.slice(page * SHAPES_PER_PAGE, (page + 1) * SHAPES_PER_PAGE);
  const peaks = () => devices.find((device) => device.id === subject?.device)?.peaks;
  const plotted = () => shown().filter((result) => result.device === subject.device && !isRange(result));

  const roofline = chart(
    "The tuned shapes on this device's roofline",
    (view) => {
      const results = plotted().map((result) => ({
        ...result,
        report: analyses.get(result.job_id)?.report,
        isAnalysed: Boolean(analyses.get(result.job_id)),
      }));
      return rooflineFigure({ kernelId: id, results, chosen: results.find(isChosen)?.job_id, peaks: peaks() }, view);
    },
    signal,
  );

  const copySource = copyButton("Copy", () => kernel.source);
  const remeasure = h("button.quiet", { onclick: forgetPeaks }, "Measure peaks again");
  const rooflineCard = card({ title: "Roofline", tools: remeasure }, roofline.element);

  async function forgetPeaks() {
    const answer = await orProblem(post(`_dashboard/devices/${subject.device}/forget-peaks`));
    if (answer instanceof Problem) toast(answer.detail);
    else dispatchEvent(new Event("wake"));
  }

  function turn(to) {
    page = to;
    show();
  }

  function show() {
    const analysis = analyses.get(subject?.job_id);
    const findings = analysis?.report?.findings ?? [];
    patch(source, code("Source", lines, { first: 1, marks: marksOf(findings) }));
    const none = () => empty("Nothing is tuned yet", "A shape is listed here once a job has stored its best.");
    patch(
      shapes,
      kernel.tuned.length ? table(shapeColumns(id), shown(), isChosen) : none(),
      pager(page, SHAPES_PER_PAGE, kernel.tuned.length, turn),
    );
    if (!subject) patch(advice, empty("No sizes are known", "Submit this kernel to hear the advisor."));
    else if (analysis instanceof Problem) patch(advice, empty("It cannot be analysed", analysis.detail));
    else if (analysis) patch(advice, h("p.dim", subjectText(subject, analysis)), findingList(findings));
    usage.show(analysis);
    remeasure.hidden = !peaks();
    rooflineCard.hidden = subject && isRange(subject) && !plotted().length; // a range has no one place on it
    roofline.update();
    analyseNext();
  }

  // One at a time, since the server has one child for all pages.
  async function analyseNext() {
    const wanted = subject && [subject, ...plotted()].find((each) => !analyses.get(each.job_id));
    if (!wanted || analyses.has(wanted.job_id)) return;
    analyses.set(wanted.job_id, null);
    analyses.set(wanted.job_id, await analysisOf(wanted.job_id, signal));
    show();
  }

  setTitle(kernel.name);
  await poll(
    signal,
    () => PERIOD,
    async () => {
      const [overview] = await Promise.all([read("_dashboard/overview"), jobs.refresh()]);
      if (revision && revision !== overview.revision) kernel = await readKernel();
      const hasChanged = revision !== overview.revision || JSON.stringify(devices) !== JSON.stringify(overview.devices);
      [devices, revision] = [overview.devices, overview.revision];
      if (hasChanged) show();
      const actions = [
        linkButton(),
        h("a.button.primary", { href: toSubmit({ job: subject?.job_id }) }, "Tune another shape"),
      ];
      patch(
        top,
        heading({
          trail: [["Overview", "#/"]],
          title: kernel.name,
          facts: [id, ["first submitted ", when(kernel.created)]],
          actions,
        }),
      );
    },
  );
  root.replaceChildren(
    top,
    h(
      "div.grid",
      h(
        "div.column.span7",
        card({ title: "Source", tools: [nameChoice(kernel, alias, job), copySource] }, source),
        card({ title: "Tuned shapes" }, shapes),
        missCard(id, signal),
        usage.element,
        card({ title: "Jobs" }, jobs.element),
      ),
      h("div.column.span5", range?.elements, rooflineCard, card({ title: "Advisor" }, advice)),
    ),
  );
  range?.update();
  orProblem(get(inNames(`_dashboard/kernels/${id}/outline`), signal, SLOW)).then((outline) => {
    lines = outline.lines ?? lines;
    show();
  });
}

const placeOf = (each) => JSON.stringify([each.shapes, each.constants, each.layouts, each.ranges, each.device]);

/** Copies of one program that differ only in their names and layout are one kernel. */
function nameChoice({ id, aliases }, alias, job) {
  const texts = aliases.map((each) => [
    each.id,
    `As ${each.name}, ${new Date(1000 * each.submitted).toLocaleString()}`,
  ]);
  const choose = (names) => location.assign(toKernel(id, { job: job?.id, names }));
  return texts.length > 0 && select("Whose names", [[FIRST_NAMES, "As first submitted"], ...texts], alias, choose);
}

function subjectText(subject, { sizes, constants }) {
  const named = Object.entries({ ...sizes, ...constants }).map(([name, value]) => `${name}=${format.size(value)}`);
  const at = isRange(subject) ? "At the largest of" : "At";
  return `${named.length ? `${at} ${named.join(", ")}, on` : "On"} ${subject.device}`;
}

function shapeColumns(id) {
  const time = (result, seconds) => [isRange(result) && h("span.aside", "mean"), format.seconds(seconds)];
  return [
    ["Shapes", (result) => h("a.name", { href: toKernel(id, { job: result.job_id }) }, format.shapes(result))],
    ["Device", ({ device }) => h("span.shapes", { title: device }, device), "fill minor"],
    ["Default", (result) => time(result, result.default_seconds), "number minor"],
    ["Tuned", (result) => time(result, result.seconds), "number"],
    [
      "Speed-up",
      (result) => speedup(result.speedup?.factor, storedMeaning(wasPinned(result)), wasPinned(result) && "pinned"),
      "number",
    ],
    ["From", (result) => h("a", { href: toJob(result.job_id) }, "job"), "number"],
  ];
}

function usageCard() {
  const [tools, body] = [h("div.tools"), h("div")];
  let chosen = "python";

  function show(analysis) {
    if (!analysis?.python) return patch(body, h("p.idle", "These lines follow the analysis of a shape."));
    const choose = (use) => {
      chosen = use;
      show(analysis);
    };
    const [, , variable] = USES.find(([use]) => use === chosen);
    patch(
      tools,
      segments("Which lines", USES, chosen, choose),
      copyButton("Copy", () => plainText(analysis[chosen])),
    );
    patch(
      body,
      code("Lines to copy", analysis[chosen]),
      token() && h("p.note", "Set ", h("code", variable), " first."),
    );
  }

  return { element: card({ title: "Use it", tools }, body), show };
}
