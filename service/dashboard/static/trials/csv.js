const FIELDS = [
  "number",
  "generation",
  "status",
  "seconds",
  "predicted_seconds",
  "worker",
  "started",
  "finished",
  "message",
];

/** A row for each trial, and a column for each gene. The mark at the start tells spreadsheets that it is UTF-8. */
export function trialsCsv(trials) {
  const genes = new Set();
  for (const trial of trials) for (const name in trial.options) genes.add(name);
  const rows = trials.map((trial) => [
    ...FIELDS.map((field) => trial[field]),
    ...[...genes].map((name) => trial.options[name]),
  ]);
  return `\ufeff${[[...FIELDS, ...genes], ...rows].map((row) => `${row.map(cell).join(",")}\r\n`).join("")}`;
}

function cell(value) {
  if (typeof value !== "string") return value ?? "";
  // A spreadsheet runs a cell that starts like a formula, quoted or not.
  const text = /^(\s*[=+\-@]|[\t\r\n])/.test(value) ? `'${value}` : value;
  return /^[\w.]*$/.test(text) ? text : `"${text.replaceAll('"', '""')}"`;
}
