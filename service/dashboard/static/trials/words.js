// What statuses and genes mean.

export const STATUSES = {
  wrong: "Its values differed from the reference's.",
  crashed: "Its process died.",
  timeout: "It took too long to build or to run.",
  rejected: "It needs more than the device has.",
  failed: "A fault in polyevo, such as text that does not compile.",
};

/** In a trial's options, the value of a gene to which the others left nothing to decide. */
export const NO_EFFECT = "auto";

const GENES = {
  variant: "The algorithm. Each has genes of its own",
  inline: "Compute this temporary where it is read",
  merge: "Run in one loop with an earlier statement",
  in_place: "Keep a temporary in the output",
  overlap: "Compute this temporary at each tile of its stencil",
  fuse: "Share parallel loops with an earlier statement",
  depth: "Steps of a block that one tile computes",
  rolling: "Register tiles of rows in one round of a stencil",
  state: "Keep only the last step of a recurrence",
  chunk: "Steps for which a recurrence keeps a window",
  scan: "Blocks of a parallel scan",
  wavefront: "Who counts a wavefront's fronts",
  strip: "The width of a wavefront's strips",
  dot: "Terms of a narrow sum that a lane takes at a time",
  split: "Parts of the reduction",
  vector: "The index that lanes run along",
  vectors: "Vectors in a register tile",
  row_axis: "The register tile's second index",
  rows: "Rows in a register tile",
  rows_innermost: "Run register tiles down the rows first",
  unroll: "Reduction steps in one pass of the loop",
  reload: "Load operands anew in each step",
  pack: "Copy this operand into panels",
  tile: "The tile's length along this index",
  prefetch: "What is fetched ahead",
  threading: "How threads take tasks",
  x: "The index that neighbouring threads run along",
  threads: "A block's threads along this index",
  registers: "Elements for each thread along this index",
  lanes: "Elements in one load",
  shared: "Stage this operand in shared memory",
  buffers: "Stages of shared memory in flight",
  pad: "Pad shared memory against bank conflicts",
  read_only: "Load through the read-only cache",
  home: "Where this temporary is kept",
  resident: "Blocks that must fit on a multiprocessor",
  deterministic: "Do without atomic operations",
  one_block: "Run all the steps of a loop in one block, with one launch",
  tensor_cores: "Multiply on tensor cores",
  warps: "A block's warps, for tensor cores",
  fragments: "Each warp's tensor-core fragments",
};

/** Empty for a gene that this page does not know. */
export const geneMeaning = (name) => GENES[(name.split(":").at(-1).split(".")[1] ?? name).replace(/\d+$/, "")] ?? "";

/** Numbers in order, and then the words. */
export function compareValues(a, b) {
  const [x, y] = [a, b].map((value) => (typeof value === "number" ? value : Infinity));
  return x === y ? String(a).localeCompare(String(b)) : x - y;
}
