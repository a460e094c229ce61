/** @file The histogram of the pictures' scores, in which a click or a drag sets how many of the best are selected. */
import { drawIfChanged, svg } from "./dom.js";
import { withCommas } from "./text.js";

const MIN_BAR_HEIGHT = 0.02; // of the histogram's, so that a single picture still shows

const chart = svg("svg", {
  id: "histogram",
  viewBox: "0 0 1 1",
  preserveAspectRatio: "none",
  role: "img",
  "aria-label": "Histogram of the scores",
});
const axis = el("div", { class: "ends quiet" });
const note = el("p", { class: "quiet" });
const figure = el("figure", { hidden: "" }, chart, axis, note);

let shownBins = [];

/**
 * Makes the histogram, which is hidden until it is drawn.
 * @param {(count: number) => void} onCount Gets the count that takes in the bar under the pointer and all better ones.
 */
export function makeHistogram(onCount) {
  function countAtPointer({ clientX }) {
    const box = chart.getBoundingClientRect();
    const index = Math.floor((shownBins.length * (clientX - box.left)) / box.width);
    const bin = shownBins[Math.min(Math.max(index, 0), shownBins.length - 1)];
    onCount(Math.max(bin.from_here, 1));
  }
  chart.addEventListener("mousedown", countAtPointer);
  chart.addEventListener("mousemove", (event) => {
    if (event.buttons) countAtPointer(event);
  });
  return figure;
}

/** Draws a histogram as `score_histogram` in selection/histogram.py gives it, or hides it for null. */
export function drawHistogram(histogram) {
  figure.hidden = !histogram;
  if (!histogram) return;
  const { bins, low, high, within_prompts } = histogram;
  shownBins = bins;
  drawIfChanged(chart, bins, () => bins.map((bin, index) => makeBar(bin, index, bins)));
  fill(axis, [low.toFixed(2), "Click to set how many", high.toFixed(2)].map((text) => el("span", {}, text)));
  note.textContent = "Your own answers about a picture come before its score.";
  if (within_prompts) note.append(" Your votes compare images of one prompt, so each prompt's best come first.");
}

/** Makes one bin's bar, with its selected share in colour. */
function makeBar({ count, selected, from_here }, index, bins) {
  const tallest = Math.max(...bins.map((bin) => bin.count));
  function rectangle(pictures, className) {
    const height = pictures === 0 ? 0 : Math.max(pictures / tallest, MIN_BAR_HEIGHT);
    const across = { x: (index + 0.05) / bins.length, width: 0.9 / bins.length };
    return svg("rect", { ...across, y: 1 - height, height, class: className });
  }
  const tooltip = svg("title", {}, `The best ${withCommas(from_here)}`);
  return svg("g", {}, tooltip, rectangle(count, "all"), rectangle(selected, "selected"));
}
