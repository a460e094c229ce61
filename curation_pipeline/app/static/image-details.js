/** @file The panel beside the large view, with all that is known of one image. */
import { drawIfChanged } from "./dom.js";
import { currentRater } from "./names.js";
import { latestCallOnly, newId, save } from "./server.js";
import { counted, formatValue, withCommas } from "./text.js";

const fetchDetails = latestCallOnly();
let wantedId = null;

export const detailsPanel = el("div", { class: "details" });

/** Empties the panel, so that it says nothing of a picture that has left the screen. */
export function clearDetails() {
  wantedId = null;
  drawIfChanged(detailsPanel, null, () => null);
}

/** Fetches an image's paths, prompt, scores, consensus, heat maps and answers, and draws them in the panel. */
export async function showDetails(imageId) {
  wantedId = imageId;
  const details = await fetchDetails("image", { image: imageId }).catch((error) => ({ problem: error.message }));
  if (!details || imageId !== wantedId) return;
  drawIfChanged(detailsPanel, details, () => describeImage(details, imageId));
}

function describeImage(details, imageId) {
  if (details.problem) return el("p", { class: "problem" }, details.problem);
  const values = { size: details.size.join(" × ") };
  for (const [column, value] of Object.entries(details.values)) values[column] = formatValue(value);
  return [
    details.paths.length > 1 && el("p", { class: "quiet" }, `Identical files: ${details.paths.join(", ")}`),
    details.prompt && el("p", { class: "prompt" }, details.prompt),
    facts(values),
    details.consensus.length > 0 && el("h3", {}, "Consensus, as of the last run"),
    details.consensus.map(consensusLine),
    Object.entries(details.heat_maps).map(heatMap),
    details.answers.length > 0 && el("h3", {}, "Answers"),
    details.answers.map((answer) => answerLine(answer, imageId)),
    details.more_answers > 0 && el("p", { class: "quiet" }, `and ${withCommas(details.more_answers)} more`),
  ];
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
function answerLine({ aspect, id, said, rater, where }, imageId) {
  async function takeBack() {
    const body = { aspect, answers: [id], rater: currentRater(), id: newId() };
    await save("take_back", body, `Took back “${said}”`).catch(() => null); // the status tells of a refusal
    if (imageId === wantedId) showDetails(imageId);
  }
  return el(
    "p",
    {},
    `${aspect}: ${said} `,
    el("span", { class: "quiet" }, [rater, where].filter(Boolean).join(", ")),
    " ",
    id && button("Take back", null, takeBack),
  );
}
