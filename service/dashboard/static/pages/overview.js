// What is running, what is tuned, and on what.

import { poll, watcher } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { remember, server, toKernel, toModel, toSubmit } from "../app/links.js";
import { modelStanding, storedMeaning } from "../trials/standing.js";
import { deviceList } from "../widgets/devices.js";
import { card, empty, figure, heading, select, setTitle, speedup, when } from "../widgets/frames.js";
import { jobTable, openJobTable } from "../widgets/jobs.js";
import { listing } from "../widgets/listing.js";
import { missCard } from "../widgets/misses.js";
import { table } from "../widgets/table.js";

const PERIOD = 2;
const TYPING_MILLISECONDS = 150;
const ORDERS = [
  ["newest", "Newest"],
  ["speedup", "Speed-up"],
  ["name", "Name"],
];

export async function showOverview(root, { query }, signal) {
  const [figures, open, fleet] = [h("div.figures"), h("div"), h("div")];
  const kernels = kernelCard(query, signal);
  const render = (jobs) =>
    jobs.length ? jobTable(jobs) : empty("No job has ended yet", "Those that end are listed here.");
  const ended = listing({ path: "_dashboard/jobs", key: "jobs", size: 8, query, render }, signal);
  const models = listing({ path: "_dashboard/models", key: "models", size: 5, query, render: modelTable }, signal);
  const modelCard = card({ title: "Models" }, models.element);
  const [readOverview, readWorkers] = [watcher(signal), watcher(signal)];
  let revision = null;

  await poll(
    signal,
    () => PERIOD,
    async () => {
      const [overview, workers] = await Promise.all([
        readOverview("_dashboard/overview"),
        readWorkers("workers?limit=1000"),
      ]);
      const lists = [kernels.list, ended, models];
      await Promise.all(lists.map((list) => (overview.revision === revision ? list.redraw() : list.refresh())));
      revision = overview.revision;
      modelCard.hidden = !models.items().length;
      setTitle(overview.running.total > 0 && `${overview.running.total} running`, "Overview");
      patch(figures, totals(overview, workers.items));
      patch(open, openJobs(overview));
      patch(fleet, deviceList(overview.devices, workers.items));
    },
  );
  root.replaceChildren(
    heading({ title: "Overview", actions: h("a.button.primary", { href: toSubmit() }, "Submit a kernel") }),
    figures,
    h(
      "div.grid",
      card({ title: "In progress" }, open),
      h(
        "div.column.span8",
        kernels.element,
        missCard(null, signal),
        modelCard,
        card({ title: "Ended jobs" }, ended.element),
      ),
      h("div.column.span4", card({ title: "Devices and workers" }, fleet)),
    ),
  );
}

function totals({ running, queued, kernels, tuned, trials }, workers) {
  const alive = workers.filter((worker) => worker.alive);
  const busy = alive.filter(({ state }) => state === "busy").length;
  return [
    figure("Running", format.count(running.total), `${format.count(queued.total)} queued`),
    figure("Kernels", format.count(kernels), `${format.plural(tuned, "tuned shape")}`),
    figure("Trials", format.count(trials), "in all jobs"),
    figure("Workers", format.count(alive.length), `${format.count(busy)} busy`),
  ];
}

function openJobs({ running, queued, kernels }) {
  const jobs = [...running.items, ...queued.items];
  const more = running.total + queued.total - jobs.length;
  if (jobs.length) return [openJobTable(jobs), more > 0 && h("p.note", `And ${format.plural(more, "later job")}.`)];
  if (kernels) return h("p.idle", "Nothing is running or queued.");
  const how = [
    "Try one of the examples, or set ",
    h("code", `POLYEVO_SERVER=${server}`),
    " and call ",
    h("code", "kernel.tune"),
    " in Python.",
  ];
  return empty("Tune your first kernel", how, h("a.button.primary", { href: toSubmit() }, "Open the editor"));
}

function kernelCard(query, signal) {
  const search = h("input", {
    type: "search",
    value: query.search,
    maxlength: 200,
    placeholder: "Search",
    title: "Press / to search",
    "aria-label": "Search kernels",
    "aria-keyshortcuts": "/",
  });
  const order = select("Order of kernels", ORDERS, query.order, refilter);
  const filters = () => ({ search: search.value.trim(), order: order.value === "newest" ? null : order.value });
  const render = (kernels) => {
    if (kernels.length) return table(KERNEL_COLUMNS, kernels);
    if (filters().search) return empty("No kernel matches", "The search looks at names, ids and source text.");
    return empty("No kernels yet", "Each one that is submitted is listed here, with its speed-up over the default.");
  };
  const list = listing({ path: "_dashboard/kernels", key: "kernels", size: 10, query, filters, render }, signal);
  let timer;

  function refilter() {
    if (signal.aborted) return;
    remember(filters());
    list.open(0);
  }

  search.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(refilter, TYPING_MILLISECONDS);
  };
  return { list, element: card({ title: "Kernels", tools: [search, order] }, list.element) };
}

function names({ id, name, aliases }) {
  const others = aliases.map((alias) => [" ", h("a.name", { href: toKernel(id, { names: alias.id }) }, alias.name)]);
  return [h("a.name", { href: toKernel(id) }, name), others.length > 0 && h("div.note.prose.also", "also", others)];
}

function speedups({ tuned, pinned, least_speedup: least, most_speedup: most }) {
  if (!tuned) return h("span.dim", "not tuned");
  const isMixed = pinned > 0 && pinned < tuned;
  const meaning = isMixed ? `${storedMeaning(false)}, but for ${pinned} with pins` : storedMeaning(pinned > 0);
  const first = speedup(least, meaning, pinned > 0 && (isMixed ? "some pinned" : "pinned"));
  return format.times(least) === format.times(most) ? first : [first, h("span.dim", " to "), speedup(most, meaning)];
}

function modelTable(models) {
  const columns = [
    ["Model", ({ id, name }) => h("a.name", { href: toModel(id) }, name)],
    ["Device", ({ device }) => h("span.shapes", { title: device }, device), "fill minor"],
    ["Kernels", ({ kernel_count: count }) => format.count(count), "number"],
    ["Over PyTorch", (model) => speedup(modelStanding(model).speedup, modelStanding(model).meaning), "number"],
    ["Tuned", ({ updated }) => when(updated), "number dim minor"],
  ];
  return table(columns, models);
}

const KERNEL_COLUMNS = [
  ["Kernel", names],
  ["Signature", ({ signature }) => h("span.shapes", { title: signature }, signature), "fill minor"],
  ["Shapes", ({ tuned }) => format.count(tuned), "number"],
  ["Speed-up", speedups, "number"],
  ["Updated", ({ updated }) => when(updated), "number dim minor"],
];
