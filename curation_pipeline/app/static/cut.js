/**
 * @file The panel "Cut and export": a histogram of the grid's scores, the files on each side of a cut, and the export.
 *
 * A cut is a threshold on the score. `sides` is the server's reply about one: see `describe_cut` in cut.py.
 */
import { byId, svg } from "./dom.js";
import { app, callApi, latestCallOnly } from "./server.js";
import { counted, withCommas } from "./text.js";
import { makeTile } from "./tiles.js";
import { openViewer } from "./viewer.js";

const FORMATS = { folder: "a folder of images", csv: "a CSV list", parquet: "Parquet", webdataset: "a WebDataset tar" };
const MIN_BAR_HEIGHT = 0.02; // of the histogram's, so that a single file still shows

const fetchSides = latestCallOnly();
let chosenCut = null; // `{aspect, cut}`, once the user has moved the cut

// These are made once, so that they keep their values when the panel is drawn again.
const nameInput = el("input", { id: "export-name", value: "kept", size: 14, "aria-label": "Name of the export" });
const formatOptions = Object.entries(FORMATS).map(([value, title]) => el("option", { value }, title));
const formatSelect = el("select", { "aria-label": "Format" }, formatOptions);
const keepMetadataBox = el("input", { id: "keep-metadata", type: "checkbox" });
const statusLine = el("p", { id: "exported", role: "status" });

/**
 * Draws the panel for the files of the grid. The server chooses the cut until the user moves it.
 * @param {object} query The grid's search and filters.
 * @param {(changes: object) => void} changeQuery Changes them, for "More like this" in the viewer.
 */
export async function showCut(query, changeQuery) {
  const cut = chosenCut?.aspect === app.aspect ? chosenCut.cut : null;
  const sides = await fetchSides("cut", { ...query, cut }).catch(showError);
  if (!sides) return;

  function moveCut(newCut) {
    chosenCut = { aspect: app.aspect, cut: newCut };
    showCut(query, changeQuery);
  }

  const focusedId = document.activeElement.id;
  fill(
    byId("cut"),
    hasScores(sides) && cutControls(sides, moveCut, changeQuery),
    exportControls(sides, query),
    el("label", { class: "quiet" }, keepMetadataBox, " Leave GPS positions and serial numbers in the files"),
    statusLine,
  );
  if (focusedId) byId(focusedId)?.focus({ preventScroll: true });
}

function hasScores(sides) {
  return sides.bins.length > 0;
}

/** Makes the histogram, the field in which a cut is typed, and the files nearest to the cut on each side. */
function cutControls(sides, moveCut, changeQuery) {
  const cutInput = el("input", { id: "cut-value", type: "number", step: "any", value: sides.cut });
  cutInput.addEventListener("change", () => {
    if (cutInput.value) moveCut(Number(cutInput.value));
  });

  let hint = "or click on the histogram.";
  if (sides.unscored > 0) hint += ` ${counted(sides.unscored, "file")} with no score fall on neither side.`;
  let rule = "An image that you have labelled is cut by your label, whatever its score.";
  if (sides.within_prompts) {
    rule += " Your votes compare images of one prompt,";
    rule += " so the cut is by how far an image is ahead of its prompt's middle one.";
  }
  return [
    histogram(sides, moveCut),
    el("div", { class: "ends quiet" }, el("span", {}, sides.low.toFixed(2)), el("span", {}, sides.high.toFixed(2))),
    el("div", { class: "row" }, el("label", {}, "Cut at ", cutInput), el("span", { class: "quiet" }, hint)),
    el("p", { class: "quiet" }, rule),
    el(
      "div",
      { class: "sides" },
      sideOfCut("below", sides.below, changeQuery),
      sideOfCut("at or above", sides.above, changeQuery),
    ),
  ];
}

/** Makes one side's count, and the tiles of its files that are nearest to the cut. */
function sideOfCut(title, { count, nearest }, changeQuery) {
  const imageIds = nearest.map((file) => file.id);
  const tiles = nearest.map((file, index) => makeTile(file, () => openViewer(imageIds, index, changeQuery)));
  return el(
    "div",
    {},
    el("h3", {}, `${counted(count, "file")} ${title}`),
    el("span", { class: "quiet" }, "The nearest to the cut:"),
    el("div", { class: "grid" }, tiles),
  );
}

/** Makes the row with the export's format and name, and a button for each side of the cut and for the whole grid. */
function exportControls(sides, query) {
  function exportButton(text, selection, attributes) {
    const disabled = selection.count === 0 ? "" : null;
    return button(text, null, () => exportFiles({ ...query, ...selection }), { disabled, ...attributes });
  }

  const buttons = [];
  if (hasScores(sides)) {
    const above = { cut: sides.cut, side: "above", count: sides.above.count };
    const below = { cut: sides.cut, side: "below", count: sides.below.count };
    buttons.push(
      exportButton(`The ${withCommas(above.count)} at or above`, above, { id: "export-above", class: "main" }),
      exportButton(`The ${withCommas(below.count)} below`, below),
    );
  }
  const total = sides.unscored + sides.bins.reduce((sum, count) => sum + count, 0);
  buttons.push(exportButton(`All ${withCommas(total)} in the grid`, { count: total }, { id: "export-all" }));
  return el("div", { class: "row" }, "Export as", formatSelect, "named", nameInput, buttons);
}

/**
 * Makes the histogram of scores, in which a click or a drag moves the cut. Its units are bins across and 1 in height.
 * @param {{bins: number[], low: number, high: number, cut: number}} sides The bins span the scores `low` to `high`.
 * @param {(cut: number) => void} moveCut
 */
function histogram({ bins, low, high, cut }, moveCut) {
  const tallest = Math.max(...bins);
  const cutX = ((cut - low) / (high - low)) * bins.length;
  const bars = bins.map((count, bin) => {
    const height = count === 0 ? 0 : Math.max(count / tallest, MIN_BAR_HEIGHT);
    const isAboveCut = bin + 0.5 >= cutX;
    return svg("rect", { x: bin + 0.05, width: 0.9, y: 1 - height, height, class: isAboveCut ? "above" : "" });
  });
  const attributes = {
    id: "histogram",
    viewBox: `0 0 ${bins.length} 1`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "Histogram of the scores",
  };
  const node = svg("svg", attributes, bars, svg("line", { x1: cutX, x2: cutX, y1: 0, y2: 1 }));

  const decimals = Math.max(2 - Math.floor(Math.log10(high - low)), 0); // three significant digits of the range
  function moveCutToPointer({ clientX }) {
    const box = node.getBoundingClientRect();
    if (!box.width) return; // a newer histogram has replaced this one
    const score = low + ((high - low) * (clientX - box.left)) / box.width;
    moveCut(Number(score.toFixed(decimals)));
  }
  node.addEventListener("click", moveCutToPointer);
  node.addEventListener("mousemove", (event) => {
    if (event.buttons) moveCutToPointer(event);
  });
  return node;
}

/** Has the server export the selected files, under the name and in the format that the panel shows. */
async function exportFiles(selection) {
  fill(statusLine, "Exporting…");
  const options = { to: nameInput.value, format: formatSelect.value, keep_metadata: keepMetadataBox.checked };
  try {
    const { count, path } = await callApi("export", { ...selection, ...options });
    fill(statusLine, `Wrote ${counted(count, "file")} to ${path}`);
  } catch (error) {
    showError(error);
  }
}

function showError(error) {
  fill(statusLine, el("span", { class: "problem" }, error.message));
}
