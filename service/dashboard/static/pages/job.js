// One job, as it runs.

import { poll, post, watcher } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { remember, toKernel, toSubmit, toTrial } from "../app/links.js";
import { chart } from "../charts/chart.js";
import { generationsFigure } from "../charts/generations.js";
import { historyFigure } from "../charts/history.js";
import { predictionsFigure } from "../charts/predictions.js";
import { timelineFigure } from "../charts/timeline.js";
import { trialsCsv } from "../trials/csv.js";
import { catchUp, trialLog } from "../trials/log.js";
import { dialog } from "../widgets/dialog.js";
import { failureList } from "../widgets/failures.js";
import { card, empty, figure, heading, segments, setTitle, when } from "../widgets/frames.js";
import { geneCards } from "../widgets/genes.js";
import { activity, isOpen, progress, progressBar, speedupOf, statePill, timeLeft } from "../widgets/jobs.js";
import { isRange, rangeCards } from "../widgets/ranges.js";
import { download, linkButton, toast } from "../widgets/taking.js";
import { trialCard } from "../widgets/trials.js";

const SCALES = [
  ["near", "Near the best"],
  ["all", "All times"],
];
const ENDED_PERIOD = 15; // only so that the page knows whether the server is there
const TRIALS_PER_SECOND_OF_PERIOD = 4000; // a long search is drawn less often

export async function showJob(root, { id, query }, signal) {
  const read = watcher(signal);
  const log = trialLog(id);
  let job = await read(`_dashboard/jobs/${id}`);
  let drawn = {};
  let isCancelling = false;
  let scale = query.scale === "all" ? "all" : "near";

  const [top, scales, failures] = [h("div.summary"), h("div"), h("div")];
  const chartOf = (label, figureOf) => chart(label, (view) => figureOf(job, log, view), signal);
  const history = chartOf("Each trial's time, and the best so far", (...given) => historyFigure(...given, scale));
  const generations = chartOf("Each generation's spread of times", generationsFigure);
  const predictions = chartOf("Predicted against measured times", predictionsFigure);
  const timeline = chartOf("Trials over time, by worker", timelineFigure);
  const genes = geneCards(() => job, log, query, signal);
  const trials = trialCard(() => job, log, query);
  const range = rangeCards(() => job, signal);
  const showFailures = () => patch(failures, failureList(job, log));
  const updates = [
    ...[history, generations, genes, predictions, timeline, trials, range].map((part) => part.update),
    showFailures,
  ];

  function showScales() {
    patch(
      scales,
      segments("Range of times", SCALES, scale, (chosen) => {
        scale = chosen;
        remember({ scale });
        history.resetZoom();
        showScales();
      }),
    );
  }

  async function cancel() {
    const body = h("p", "The search ends now, and keeps the best that it has found.");
    if (
      !(await dialog({
        title: `Cancel tuning ${job.name}?`,
        body,
        accept: "Cancel the job",
        decline: "Keep going",
        isDangerous: true,
      }))
    )
      return;
    try {
      await post(`jobs/${id}/cancel`);
      isCancelling = true;
      dispatchEvent(new Event("wake"));
    } catch (error) {
      toast(`The job was not cancelled: ${error.message}`);
    }
  }

  function showSummary() {
    const actions = [
      job.best_trial !== null &&
        h("a.button", { href: toTrial(id, job.best_trial), "aria-keyshortcuts": "b" }, "Best trial"),
      linkButton(),
      h("button", { onclick: () => download(`${job.name}-${id}.csv`, trialsCsv(log.all), "text/csv") }, "CSV"),
      isOpen(job)
        ? h("button.danger", { onclick: cancel, disabled: isCancelling }, isCancelling ? "Cancelling…" : "Cancel")
        : h("a.button", { href: toSubmit({ job: id }) }, "Tune again"),
    ];
    setTitle(job.state === "running" ? format.percent(progress(job).share) : job.state, job.name);
    patch(top, jobHeading(job, actions), h("div.figures", figures(job, log)), notices(job, log));
  }

  const showLoading = () =>
    patch(root, h("p.loading", `Loading trials: ${format.count(log.seen)} of ${format.count(job.trials)}`));
  await catchUp(log, job.trials, signal, showLoading);
  showScales();
  const grid = h(
    "div.grid",
    range.elements,
    card({ title: "Search", width: 8, tools: scales }, history.element),
    card({ title: "Generations", width: 4 }, generations.element),
    genes.elements,
    card({ title: "Predicted against measured", width: 4 }, predictions.element),
    card({ title: "Timeline", width: 8 }, timeline.element),
    card({ title: "Failures", width: 4 }, failures),
    trials.element,
  );
  root.replaceChildren(top, grid);
  await poll(
    signal,
    () => (isOpen(job) ? 1 + job.trials / TRIALS_PER_SECOND_OF_PERIOD : ENDED_PERIOD),
    async () => {
      job = await read(`_dashboard/jobs/${id}`);
      const hasNew = await catchUp(log, job.trials, signal);
      showSummary();
      grid.hidden = !log.all.length;
      if (hasNew || drawn.state !== job.state) for (const update of updates) update();
      drawn = job;
    },
  );
}

function jobHeading(job, actions) {
  const pins = Object.entries(job.pin).map(([name, value]) => `${name}=${value}`);
  return heading({
    trail: [
      ["Overview", "#/"],
      [job.name, toKernel(job.kernel_id, { job: job.id })],
    ],
    title: `Tuning ${job.name}`,
    badges: statePill(job),
    facts: [
      format.shapes(job),
      job.device,
      `${job.strategy}, seed ${job.seed}`,
      pins.length > 0 && `pinned: ${pins.join(", ")}`,
      when(job.created),
    ],
    actions,
  });
}

function figures(job, log) {
  const wasRaced = job.state === "done" && job.best_trial !== null;
  const finals = wasRaced ? ", in the finals" : "";
  const count = job.configurations.length;
  const winners = count > 1 ? `${count} configurations` : `trial ${job.best_trial}`;
  const failed = log.failed.length ? `${format.count(log.failed.length)} failed` : "none failed";
  const clock = isOpen(job)
    ? figure("Left", timeLeft(job), job.waiting_for ? `of ${format.budget(job.budget)}` : progressBar(job))
    : figure("Took", job.started ? format.span(job.finished - job.started) : "–", `of ${format.budget(job.budget)}`);
  return [
    figure(
      "Speed-up",
      format.times(speedupOf(job)),
      wasRaced ? "timed side by side" : "over the default",
      speedupOf(job) >= 1.005 ? "gain" : "plain",
    ),
    figure(
      "Best",
      format.seconds(job.best_seconds),
      job.best_trial === null ? "none yet" : `${winners}${finals}`,
    ),
    figure(
      "Default",
      format.seconds(job.default_seconds),
      `trial 0${Object.keys(job.pin).length ? " with the pins" : ""}${finals}`,
    ),
    figure("Trials", format.count(job.trials), isOpen(job) && !job.waiting_for ? activity(job) : failed),
    clock,
  ];
}

function notices(job, log) {
  const stored = job.kept ? " Its best was stored, for calls to use." : "";
  return [
    job.waiting_for && h("p.notice.warn", `${activity(job)}.`),
    job.error && h("p.notice.bad", job.error),
    job.reason && h("p.notice", job.reason + stored),
    isRange(job) &&
      h("p.notice", "A trial's time is the geometric mean over several sizes. The default is one binary for them all."),
    log.all.length < job.trials &&
      h("p.notice", `${format.count(log.all.length)} of its trials are still in the database.`),
    !log.all.length &&
      h(
        "section.card",
        empty(
          "No trials",
          isOpen(job) ? "The charts appear here as the first one ends." : "The job ended before its first.",
        ),
      ),
  ];
}
