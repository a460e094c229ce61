/** @file The form that exports the selection, or the rest. Its controls are made once. */
import { callApi } from "./server.js";
import { counted, withCommas } from "./text.js";

const FORMATS = {
  folder: "as a folder",
  csv: "as a CSV list",
  parquet: "as Parquet",
  webdataset: "as a WebDataset tar",
};

const nameInput = el("input", {
  id: "export-name",
  value: "kept",
  autocomplete: "off",
  "aria-label": "Name of the export",
  "aria-describedby": "name-problem",
});
const nameProblem = el("p", { id: "name-problem", class: "problem", role: "alert" });
const formatOptions = Object.entries(FORMATS).map(([value, title]) => el("option", { value }, title));
const formatSelect = el("select", { id: "export-format", "aria-label": "Format" }, formatOptions);
const keepMetadataBox = el("input", { id: "keep-metadata", type: "checkbox" });
const selectedButton = el("button", { id: "export-selected", type: "submit", class: "main" }, "Export");
const restButton = el("button", { id: "export-rest", type: "button" }, "Export the rest");
const statusLine = el("p", { id: "exported", role: "status" });

let isExporting = false;

/**
 * Makes the form.
 * @param {() => Promise<?object>} selectionToExport Gives the fields that say which files, or null to give up.
 * @param {Element} summaryNode Is shown below the buttons.
 */
export function makeExportForm(selectionToExport, summaryNode) {
  function submit(event) {
    event.preventDefault();
    exportSide("selected", selectionToExport);
  }
  restButton.addEventListener("click", () => exportSide("rest", selectionToExport));
  nameInput.addEventListener("input", () => showNameProblem(""));
  return el(
    "form",
    { id: "export-form", onsubmit: submit },
    el("div", { class: "pair" }, nameInput, formatSelect),
    nameProblem,
    el("div", { class: "pair" }, selectedButton, restButton),
    statusLine,
    summaryNode,
    el("label", { class: "quiet" }, keepMetadataBox, " Leave GPS positions and serial numbers in the files"),
  );
}

/** Puts on the buttons how many files each would write, and clears a failure that was about another selection. */
export function drawExportForm({ selected, rest }) {
  const title = `Export ${withCommas(selected)}`;
  if (selectedButton.textContent !== title && statusLine.querySelector(".problem")) fill(statusLine);
  selectedButton.textContent = title;
  restButton.textContent = `Export the other ${withCommas(rest)}`;
}

export function focusExportName() {
  nameInput.focus();
  nameInput.select();
}

/** Has the server write the selected files or the rest, under the name and in the format that the form holds. */
async function exportSide(side, selectionToExport) {
  if (isExporting) return;
  isExporting = true;
  const options = { side, to: nameInput.value, format: formatSelect.value, keep_metadata: keepMetadataBox.checked };
  fill(statusLine, "Exporting…");
  try {
    const selection = await selectionToExport();
    const reply = selection && (await callApi("export", { ...selection, ...options }, { seconds: Infinity }));
    fill(statusLine, reply?.path && `Wrote ${counted(reply.count, "file")} to ${reply.path}`);
    showNameProblem(reply?.name_problem ?? "");
    if (reply?.name_problem) focusExportName();
  } catch (error) {
    fill(statusLine, el("span", { class: "problem" }, error.message));
  }
  isExporting = false;
}

function showNameProblem(text) {
  nameProblem.textContent = text;
  nameInput.setAttribute("aria-invalid", Boolean(text));
}
