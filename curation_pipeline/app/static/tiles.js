/** @file A tile: one file in the grid, or one closed stack, as a thumbnail with its marks and a caption. */
import { readView } from "./address.js";
import { drawIfChanged } from "./dom.js";
import { marksBadge } from "./mark-controls.js";
import { marksOf } from "./marks.js";
import { selectionRule } from "./selection-rule.js";
import { app } from "./server.js";
import { formatValue } from "./text.js";
import { makeThumbnail } from "./thumbnails.js";

const RULES_THAT_CHOOSE = ["best", "picks", "stars"]; // under any other, nearly every tile would be marked as selected

/**
 * Brings a tile's node up to date, or makes a new one if there is none or it shows another picture.
 * @param {object} [file] As `GridOrder.fileAt` gives it. Without one, the tile is an empty frame.
 * @param {{index: number, count: number, isCursor: boolean, isChosen: boolean}} state
 * @param {Element} [earlierNode]
 */
export function drawTile(file, { index, count, isCursor, isChosen }, earlierNode) {
  const picture = file && `${file.id} ${file.is_gone}`;
  const node = earlierNode && earlierNode.picture === picture ? earlierNode : makeNode(file, index);
  node.picture = picture;
  node.classList.toggle("cursor", isCursor);
  setIfChanged(node, "aria-selected", isChosen);
  setIfChanged(node, "aria-setsize", count);
  if (!file) return node;

  const versions = file.members ?? [file];
  const rejectedCount = versions.filter(({ id }) => marksOf(id).flag === "reject").length;
  const isSelected = versions.some((version) => version.is_selected);
  const marks = marksOf(file.id);
  const saysSelected = isSelected && marks.flag !== "pick" && RULES_THAT_CHOOSE.includes(selectionRule().keep);
  node.classList.toggle("rejected", rejectedCount === versions.length);
  node.classList.toggle("left-out", !isSelected && !file.inStack);
  node.classList.toggle("in-stack", Boolean(file.inStack));
  const hiddenStars = marks.stars ? 0 : Math.max(...versions.map(({ id }) => marksOf(id).stars ?? 0));
  const stack = [file.inStack, versions.length, rejectedCount, hiddenStars];
  const contents = [file.values, stack, marks, saysSelected, showsMeanStars()];
  drawIfChanged(node.lastChild, contents, () => [
    el("div", { class: "badges" }, marksBadge(file.id), saysSelected && selectedBadge()),
    stackBadge(file, rejectedCount, hiddenStars),
    caption(file),
  ]);
  return node;
}

function makeNode(file, index) {
  const attributes = { id: `tile-${index}`, role: "option", "aria-posinset": index + 1, "data-index": index };
  if (!file) return el("div", { ...attributes, class: "empty-tile" }, el("div", { class: "frame" }));
  const tick = el("span", { class: "tick", title: "Add this tile to the chosen ones, or take it out" });
  const frame = el("div", { class: "frame" }, !file.is_gone && makeThumbnail(file.id), tick);
  return el("div", { ...attributes, class: file.is_gone ? "tile gone" : "tile", "data-id": file.id }, frame, el("div"));
}

function setIfChanged(node, attribute, value) {
  if (node.getAttribute(attribute) !== String(value)) node.setAttribute(attribute, value);
}

function selectedBadge() {
  return el("span", { class: "selected-badge", title: "It is among those to be exported" }, "Selected");
}

/**
 * Makes the count of a stack's versions, on which a click opens or closes it. It is null for a lone picture.
 * @param {number} hiddenStars The most stars that the user gave a version, if they gave the top one none; else 0.
 */
function stackBadge({ members, inStack }, rejectedCount, hiddenStars) {
  if (inStack) {
    return el("span", { class: "stack-badge", title: "Close this stack (s)" }, `${inStack.number} of ${inStack.size}`);
  }
  if (!members) return null;
  const isPartlyRejected = rejectedCount > 0 && rejectedCount < members.length;
  const rejected = isPartlyRejected && `, ${rejectedCount} rejected`;
  const words = el("span", {}, " versions", rejected, hiddenStars > 0 && `, one with ${hiddenStars} ★`);
  return el("span", { class: "stack-badge", title: "Show all its versions (s)" }, `${members.length}`, words);
}

/** Makes the two lines under the picture: its score, issues and other values, and its path. */
function caption({ values, is_gone: isGone }) {
  const { path, score, stars, liked, issues, ...otherColumns } = values;
  const faults = (issues ?? []).filter((issue) => issue !== "near_duplicate"); // its stack says that
  const details = Object.entries(otherColumns)
    .filter(([column, value]) => value != null && column !== "flag")
    .map(([column, value]) => `${column} ${formatValue(value)}`);
  if (stars != null && showsMeanStars()) details.unshift(`mean ★${formatValue(stars)}`);
  if (liked != null) details.unshift(describeLikes(liked));
  return el(
    "div",
    { class: "caption", title: [path, ...details].join("\n") },
    el(
      "span",
      {},
      isGone && el("i", {}, "Deleted or changed"),
      score != null && el("b", {}, score.toFixed(2)),
      faults.length > 0 && el("i", {}, formatValue(faults)),
      details.join(" · "),
    ),
    el("span", { class: "quiet" }, path),
  );
}

/** Whether captions have all raters' mean stars. A tile's badge has only the user's own. */
function showsMeanStars() {
  const { sort, filters } = readView();
  const hasSeveralRaters = app.state.columns.some((column) => column.startsWith("stars by "));
  return hasSeveralRaters || sort === "stars" || filters.some(({ column }) => column === "stars");
}

/** Returns a word for the share of an image's answers that are likes, from 0 to 1. */
function describeLikes(share) {
  if (share === 1) return "liked";
  if (share === 0) return "disliked";
  return "split";
}
