// A model that `tune_model` has tuned: its kernels, by their share of the time.

import { get, poll } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { pageOf, pageText, remember, toKernel } from "../app/links.js";
import { card, empty, figure, heading, setTitle, shareBar, speedup, speedupFigure, when } from "../widgets/frames.js";
import { modelStanding } from "../trials/standing.js";
import { lastPage, pager, table } from "../widgets/table.js";
import { linkButton } from "../widgets/taking.js";

const PERIOD = 15;
const PAGE_SIZE = 20;
const NOTE = "Each kernel was timed alone. What stays with PyTorch is not counted, so the whole model gains less.";

export async function showModel(root, { id, query }, signal) {
  let model;
  let page = pageOf(query.page);

  function turn(to) {
    page = to;
    remember({ page: pageText(page) });
    show();
  }

  function show() {
    const { name, device, library, updated, kernels, seconds, pytorch_seconds: pytorch } = model;
    page = Math.min(page, lastPage(kernels.length, PAGE_SIZE));
    const rows = kernels.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
    const calls = kernels.reduce((sum, { count }) => sum + count, 0);
    setTitle(name);
    patch(
      root,
      heading({
        trail: [["Overview", "#/"]],
        title: name,
        facts: [device, library, ["tuned ", when(updated)]],
        actions: linkButton(),
      }),
      h(
        "div.figures",
        speedupFigure(modelStanding(model)),
        figure("In kernels", format.seconds(seconds || null), "all their calls together"),
        figure("In PyTorch", format.seconds(pytorch || null), "the operators that they replace"),
        figure("Kernels", format.count(kernels.length), format.plural(calls, "call")),
      ),
      card(
        { title: "Kernels by their share of the time", note: h("p.note", NOTE) },
        rows.length ? table(columns(kernels[0].share), rows) : empty("No kernels", "PyTorch runs all of this model."),
        pager(page, PAGE_SIZE, kernels.length, turn),
      ),
    );
  }

  await poll(
    signal,
    () => PERIOD,
    async () => {
      model = await get(`models/${id}`, signal);
      show();
    },
  );
}

function columns(greatest) {
  const name = ({ name, kernel_id: id, is_stored: isStored }) =>
    isStored ? h("a.name", { href: toKernel(id) }, name) : h("span.name", name);
  const what = ({ operators, shapes }) =>
    [operators.join(", "), shapes.map((shape) => shape.join("×") || "scalar").join(", ")].map((text) =>
      h("span.shapes", { title: text }, text),
    );
  const gain = (kernel) => {
    const { speedup: ratio, meaning } = modelStanding(kernel);
    return speedup(ratio, meaning);
  };
  return [
    ["Kernel", name],
    ["Share", ({ share }) => h("div.shared", shareBar(share / greatest), format.percent(share))],
    ["Operators and shapes", what, "fill minor"],
    ["Calls", ({ count }) => format.count(count), "number minor"],
    ["One call", ({ seconds }) => format.seconds(seconds), "number minor"],
    ["In PyTorch", ({ pytorch_seconds: seconds }) => format.seconds(seconds), "number minor"],
    ["Speed-up", gain, "number"],
  ];
}
