// The editor. It checks the program as it is typed, and queues its job.

import { analysisOf, orProblem } from "../app/analysis.js";
import { Problem, get, poll, post, watcher } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import { remember, toJob, toKernel } from "../app/links.js";
import { askForToken } from "../app/token.js";
import { editor } from "../widgets/editor.js";
import { findingList, marksOf, prose } from "../widgets/findings.js";
import { card, heading, select, setTitle } from "../widgets/frames.js";
import { openNames } from "../widgets/ranges.js";
import { requestFields } from "../widgets/request.js";
import { toast } from "../widgets/taking.js";
import { EXAMPLES } from "./examples.js";

const DRAFT = "polyevo.draft";
const TYPING_MILLISECONDS = 350;
const PERIOD = 15; // only so that the page knows whether the server is there

export async function showSubmit(root, { query }, signal) {
  const readDevices = watcher(signal);
  const fields = requestFields((await readDevices("_dashboard/devices")).items);
  const text = editor(edited);
  const verdict = h("div", { id: "verdict", "aria-live": "polite" }, h("p.loading", "Checking…"));
  const button = h("button.primary.large", { "aria-keyshortcuts": "Control+Enter" }, "Tune");
  let turn = Promise.resolve();
  let edits = 0;
  let timer;

  function edited() {
    edits++;
    sessionStorage.setItem(DRAFT, JSON.stringify({ ...fields.draft(), source: text.text() }));
    if (query.job) remember({ job: null }); // a reload should now bring the draft back
    clearTimeout(timer);
    timer = setTimeout(() => send("validate_only"), TYPING_MILLISECONDS);
  }

  function start({ source, ...settings }) {
    text.setText(source);
    fields.fill(settings);
  }

  /** One exchange at a time. A check is dropped once an edit has overtaken it. */
  function send(mode) {
    const at = edits;
    const isWanted = () => !signal.aborted && (mode === "tune" || at === edits);
    const sent = turn.then(async () => {
      const answer = isWanted() && (await orProblem(exchange(mode, isWanted)));
      if (answer && isWanted()) show(answer);
      return answer;
    });
    turn = sent.catch(() => {});
    return sent;
  }

  async function exchange(mode, isWanted) {
    const [source, how] = [text.text(), { signal, mayPrompt: mode === "tune" }];
    const { lines, defs, fault } = await post("_dashboard/outline", { source }, how);
    if (!isWanted()) return null;
    text.colour(lines);
    if (fault) throw new Problem(fault);
    fields.setDefs(defs);
    if (!defs.length) throw new Problem({ detail: "Write a def, or choose an example." });
    return post("kernels", { source, mode, ...fields.read() }, how);
  }

  function show(answer) {
    if (answer instanceof Problem) {
      answer.detail = answer.detail.replace(/^line \d+, column \d+: /, "");
      text.mark(new Map(), answer.line ? answer : null);
      return patch(
        verdict,
        refusal(answer, text.goTo, () => send("validate_only")),
      );
    }
    const outputs = answer.outputs.map(({ name, dtype, shape }, at) => [
      at ? ", " : fields.hasRange() ? "It gives up to " : "It gives ",
      h("code", `${dtype}(${shape.join(", ")}) ${name}`),
    ]);
    text.mark(marksOf(answer.report.findings), null);
    patch(verdict, h("p.dim", outputs), findingList(answer.report.findings, text.goTo));
  }

  async function submit(event) {
    event.preventDefault();
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    const receipt = await send("tune").finally(() => (button.ariaDisabled = null));
    if (receipt instanceof Problem) return verdict.scrollIntoView({ block: "nearest" });
    if (!receipt) return;
    if (receipt.best) toast("This shape is tuned already.");
    else if (receipt.joined) toast("An equal job was under way; this is it.");
    location.assign(receipt.best ? toKernel(receipt.kernel_id, { job: receipt.job_id }) : toJob(receipt.job_id));
  }

  const examples = select("Example", [["", "Examples…"], ...EXAMPLES.map(({ title }, at) => [at, title])], "", (at) => {
    const { source, sizes } = EXAMPLES[at];
    fields.fill({ sizes, pin: "", layouts: "", weights: "" });
    examples.value = "";
    text.replace(source);
  });
  const submitByKey = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
  const form = h(
    "form.grid",
    { onsubmit: submit },
    h(
      "div.column.span8",
      card({ title: "Program", tools: examples }, text.element),
      card({ title: "Advisor" }, verdict),
    ),
    h("div.column.span4", { oninput: edited }, fields.elements, button),
  );
  addEventListener("keydown", submitByKey, { signal });

  start(query.job ? await settingsOf(query.job, signal) : (JSON.parse(sessionStorage.getItem(DRAFT)) ?? EXAMPLES[0]));
  setTitle("Submit");
  root.replaceChildren(
    heading({ title: "Submit a kernel", facts: ["Write it in index notation. It is checked as you type."] }),
    form,
  );
  send("validate_only");
  await poll(
    signal,
    () => PERIOD,
    () => readDevices("_dashboard/devices"),
  );
}

function refusal({ status, detail, line, column, cure }, goTo, checkAgain) {
  if (status === 403) {
    const onclick = async () => (await askForToken({ toWrite: true })) && checkAgain();
    return h(
      "div.notice.warn",
      h("p", `The server says: ${detail}`),
      h("button.link", { type: "button", onclick }, "Give the write token"),
    );
  }
  const place =
    line && h("button.link", { type: "button", onclick: () => goTo(line, column) }, `Line ${line}, column ${column}`);
  return h("div.notice.bad", place, h("p", prose(detail)), cure && h("p.advice", prose(cure)));
}

/** What an earlier job was asked for. */
async function settingsOf(jobId, signal) {
  const job = await get(`jobs/${encodeURIComponent(jobId)}`, signal);
  const [{ source }, { sizes, constants }] = await Promise.all([
    get(`kernels/${job.kernel_id}`, signal),
    analysisOf(job.id, signal),
  ]);
  const json = (value) => (Object.keys(value).length ? JSON.stringify(value) : "");
  const all = { ...sizes, ...constants };
  const open = openNames(all);
  const named = (values) => Object.fromEntries(values.map((value, at) => [open[at], value]));
  const { device, strategy, seed, budget } = job;
  return {
    source,
    sizes: all,
    device,
    strategy,
    seed,
    ...budget,
    pin: json(job.pin),
    layouts: json(job.layouts),
    weights: json(job.weights.map(([values, weight]) => ({ sizes: named(values), weight }))),
    retune: true,
  };
}
