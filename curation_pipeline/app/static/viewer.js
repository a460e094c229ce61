/** @file The viewer: a dialog with one image at full size, and beside it all that is known of the image. */
import { byId } from "./dom.js";
import { callApi, latestCallOnly } from "./server.js";
import { counted, formatValue, withCommas } from "./text.js";
import { fullSizeAddress, PictureCache } from "./picture-cache.js";
import { PicturePane, Zoom } from "./zoom.js";

const ZOOM_STEP = 1.5;

const fetchDetails = latestCallOnly();
let actionsByKey = null;

/**
 * Opens the viewer on one of several images, which the arrow keys step through.
 * @param {string[]} imageIds
 * @param {number} index Of the image to show.
 * @param {(changes: object) => void} [changeQuery] Changes the grid's search, for "More like this". The Label tab
 *   gives none, and then nothing but the image is shown, since a score could sway the rater.
 */
export function openViewer(imageIds, index, changeQuery) {
  const viewer = byId("viewer");
  const imageId = imageIds[index];
  const pane = new PicturePane(new Zoom());
  const frame = pane.element;
  const zoomBy = (factor) => pane.zoomBy(factor);
  const toggleZoom = () => pane.toggleZoom();
  new PictureCache().load(fullSizeAddress(imageId)).then((image) => pane.show(image));
  viewer.className = "full-screen";

  function showImageAt(newIndex) {
    if (newIndex in imageIds) openViewer(imageIds, newIndex, changeQuery);
  }
  function showSimilar() {
    viewer.close();
    changeQuery({ like: imageId });
  }
  const previous = () => showImageAt(index - 1);
  const next = () => showImageAt(index + 1);
  const zoomIn = () => zoomBy(ZOOM_STEP);
  const zoomOut = () => zoomBy(1 / ZOOM_STEP);

  actionsByKey = { ArrowLeft: previous, ArrowRight: next, "+": zoomIn, "=": zoomIn, "-": zoomOut, z: toggleZoom };
  if (changeQuery) actionsByKey.m = showSimilar;

  const toolbar = el(
    "div",
    { class: "row" },
    button("Close", "Esc", () => viewer.close()),
    imageIds.length > 1 && [
      button("←", null, previous, { "aria-label": "Previous" }),
      button("→", null, next, { "aria-label": "Next" }),
    ],
    // Not made by `button`, which takes a double click for one.
    el("button", { onclick: zoomIn, "aria-label": "Zoom in" }, "+"),
    el("button", { onclick: zoomOut, "aria-label": "Zoom out" }, "−"),
    changeQuery && button("More like this", "m", showSimilar, { id: "similar" }),
  );
  const detailsPanel = el("div");
  fill(viewer, el("div", { class: "toolbar" }), frame, el("aside", {}, toolbar, detailsPanel));
  if (!viewer.open) viewer.showModal();
  if (changeQuery) showDetails(imageId, detailsPanel);
}

/** Fetches an image's paths, prompt, scores, consensus, heat maps and answers, and draws them in `panel`. */
async function showDetails(imageId, panel) {
  function showError(error) {
    panel.append(el("p", { class: "problem" }, error.message));
  }
  function takeBack({ aspect, way, id }) {
    callApi("undo", { aspect, way, id }).then(() => showDetails(imageId, panel), showError);
  }

  const details = await fetchDetails("image", { image: imageId }).catch(showError);
  if (!details) return;
  const [path, ...pathsOfCopies] = details.paths;
  const values = { size: details.size.join(" × ") };
  for (const [column, value] of Object.entries(details.values)) values[column] = formatValue(value);
  fill(
    panel,
    el("h3", {}, path),
    pathsOfCopies.length > 0 && el("p", { class: "quiet" }, `The same file: ${pathsOfCopies.join(", ")}`),
    details.prompt && el("p", { class: "prompt" }, details.prompt),
    facts(values),
    details.consensus.length > 0 && el("h3", {}, "Consensus, as of the last run"),
    details.consensus.map(consensusLine),
    Object.entries(details.heat_maps).map(heatMap),
    details.answers.length > 0 && el("h3", {}, "Answers"),
    details.answers.map((answer) => answerLine(answer, takeBack)),
    details.more_answers > 0 && el("p", { class: "quiet" }, `and ${withCommas(details.more_answers)} more`),
  );
}

/** Makes the line for the raters' consensus on one aspect of the image. */
function consensusLine({ aspect, consensus, low, high, n }) {
  const interval = `95% interval ${formatValue(low)} to ${formatValue(high)}`;
  return el("p", {}, `${aspect}: ${formatValue(consensus)} (${interval}), from ${counted(n, "answer")}`);
}

function heatMap([aspect, src]) {
  return [el("h3", {}, `Heat map for ${aspect}, as the encoder sees it`), el("img", { src, alt: "" })];
}

/** Makes the line for one answer. Only those that were given in the app have an `id`, and can be taken back. */
function answerLine(answer, takeBack) {
  const origin = [answer.rater, answer.where].filter(Boolean).join(", ");
  return el(
    "p",
    {},
    `${answer.aspect}: ${answer.said} `,
    el("span", { class: "quiet" }, origin),
    " ",
    answer.id && button("Take back", null, () => takeBack(answer)),
  );
}

onKeys(() => (byId("viewer").open ? actionsByKey : null));
