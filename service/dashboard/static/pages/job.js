// One job, as it runs.

import { poll, post, watcher } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { ofJob, remember, toJob, toKernel, toSubmit, toTrial } from "../app/links.js";
import { chart } from "../charts/chart.js";
import { generationsFigure } from "../charts/generations.js";
import { historyFigure } from "../charts/history.js";
import { predictionsFigure } from "../charts/predictions.js";
import { timelineFigure } from "../charts/timeline.js";
import { trialsCsv } from "../trials/csv.js";
import { catchUp, trialLog } from "../trials/log.js";
import { baseline, baselineTitle, hadFinals, jobStanding, winnersOf } from "../trials/standing.js";
import { dialog } from "../widgets/dialog.js";
import { failureList } from "../widgets/failures.js";
import { card, empty, figure, heading, segments, setTitle, speedupFigure, when } from "../widgets/frames.js";
import { geneCards } from "../widgets/genes.js";
import { activity, isOpen, progress, progressBar, statePill, timeLeft } from "../widgets/jobs.js";
import { isRange, rangeCards } from "../widgets/ranges.js";
import { download, linkButton, toast } from "../widgets/taking.js";
import { trialCard } from "../widgets/trials.js";
import { programCard, variantKey } from "../widgets/variants.js";

const SCALES = [
  ["near", "Near the best"],
  ["all", "All times"],
];
const ENDED_PERIOD = 15; // only so that the page knows whether the server is there
const TRIALS_PER_SECOND_OF_PERIOD = 4000; // a long search is drawn less often

export async function showJob(root, { id, query }, signal) {
  const read = watcher(signal);
  const log = trialLog(id);
  let job = await read(ofJob(id));
  let drawn = null;
  let isCancelling = false;
  let scale = query.scale === "all" ? "all" : "near";

  const ended = new AbortController();
  const [top, scales, key, failures] = [h("div.summary"), h("div"), h("div"), h("div")];
  const chartOf = (label, figureOf) => chart(label, (view) => figureOf(job, log, view), signal);
  const history = chartOf("Each trial's time, and the best so far", (...given) => historyFigure(...given, scale));
  const generations = chartOf("Each generation's spread of times", generationsFigure);
  const predictions = chartOf("Predicted against measured times", predictionsFigure);
  const timeline = chartOf("Trials over time, by worker", timelineFigure);
  const genes = geneCards(() => job, log, query, signal);
  const trials = trialCard(() => job, log, query);
  const range = rangeCards(() => job, log, signal);
  const program = programCard(() => job, log, signal);
  const updates = [
    ...[history, generations, genes, predictions, timeline, trials, range, program].map((part) => part.update),
    () => patch(key, variantKey(log)),
    () => patch(failures, failureList(job, log)),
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
    const question = {
      title: `Cancel tuning ${job.name}?`,
      body: h("p", whatCancellingKeeps(job)),
      accept: "Cancel the job",
      decline: "Keep going",
    };
    if (!(await dialog({ ...question, isDangerous: true, signal: AbortSignal.any([signal, ended.signal]) }))) return;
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
        : h("a.button", { href: toSubmit({ job: id, retune: 1 }) }, "Tune again"),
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
    card({ title: "Search", width: 8, tools: scales }, history.element, key),
    card({ title: "Generations", width: 4 }, generations.element),
    program.element,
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
      job = await read(ofJob(id));
      const hasNew = await catchUp(log, job.trials, signal);
      if (!isOpen(job)) ended.abort();
      showSummary();
      grid.hidden = !log.all.length;
      const standing = JSON.stringify([job.state, job.blocked]);
      if (hasNew || standing !== drawn) for (const update of updates) update();
      drawn = standing;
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

function whatCancellingKeeps(job) {
  if (job.state === "queued" || job.best_trial === null) return "The job ends now, and stores nothing.";
  const fate = job.stored_job ? "replaces the stored result only if it beats that too" : "is stored";
  return `The search ends now. Its leaders are timed once more in brief finals, and the winner ${fate}.`;
}

function figures(job, log) {
  const standing = jobStanding(job);
  const winners = winnersOf(job);
  const whose = winners.length > 1 ? `${winners.length} configurations` : `trial ${winners[0]}`;
  const failed = log.failed.length ? `${format.count(log.failed.length)} failed` : "none failed";
  const clock = isOpen(job)
    ? figure("Left", timeLeft(job), job.waiting_for ? `of ${format.budget(job.budget)}` : progressBar(job))
    : figure("Took", job.started ? format.span(job.spent_seconds) : "–", `of ${format.budget(job.budget)}`);
  const none = isOpen(job) ? "none yet" : "none";
  return [
    speedupFigure(standing),
    figure("Best", format.seconds(standing.seconds), winners.length ? `${whose}, ${standing.how}` : none),
    figure(baselineTitle(job), format.seconds(standing.against), standing.against && `trial 0, ${standing.how}`),
    figure("Trials", format.count(job.trials), isOpen(job) && !job.waiting_for ? activity(job) : failed),
    clock,
  ];
}

/** Why the charts' fastest trial may not be the winner. */
function finalsText(job, log) {
  const leader = log.records.at(-1);
  if (!hadFinals(job) || !leader || isRange(job) || leader.number === job.best_trial) return "";
  const winner = job.best_trial ? `trial ${job.best_trial}` : `the ${baseline(job)}`;
  return `Trial ${leader.number} had the best first time, ${format.seconds(leader.seconds)}, but ${winner} won the finals. `;
}

/** What calls use now, for this workload and device. */
function storedText({ id, kept, stored_job: stored }) {
  if (stored === id) return "Its best is stored, and calls use it.";
  const other = stored && ["Calls use the result of ", h("a", { href: toJob(stored) }, "another job"), "."];
  return kept
    ? ["Its best was stored, and has been replaced. ", other]
    : (other ?? "Calls have no result for this shape.");
}

function blockedText({ blocked, reason }) {
  const total = blocked.reduce((sum, { started, finished }) => sum + finished - started, 0);
  const { cause } = blocked.at(-1);
  const spells = blocked.length > 1 ? `, in ${blocked.length} spells` : "";
  return `Nothing could be measured for ${format.span(Math.max(total, 1))}${spells}. ${reason?.includes(cause) ? "" : cause}`;
}

function notices(job, log) {
  return [
    job.waiting_for && h("p.notice.warn", activity(job).replace(/\.?$/, ".")),
    job.blocked.length > 0 && job.phase !== "blocked" && h("p.notice.warn", blockedText(job)),
    job.error && h("p.notice.bad", job.error),
    job.reason && h("p.notice", `${job.reason} `, finalsText(job, log), storedText(job)),
    isRange(job) &&
      h(
        "p.notice",
        `A trial's time is the geometric mean over several sizes. The ${baseline(job)} is one binary for them all.`,
      ),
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
