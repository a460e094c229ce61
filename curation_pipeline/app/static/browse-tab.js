/** @file The Browse tab: the toolbar with the search and the order, and the sentences above the grid. */
import { changeView, onView, readView } from "./address.js";
import { byId, drawIfChanged, isDialogOpen, setOptions } from "./dom.js";
import "./filters.js";
import { changeQuery, focusGrid, grid, onGridDrawn, sortAgain } from "./grid.js";
import "./grid-actions.js";
import { gridQuery, QUERY_FIELDS } from "./grid-query.js";
import { labelOnly } from "./scope.js";
import "./selection-panel.js";
import { selectionRule } from "./selection-rule.js";
import { app } from "./server.js";
import { onState } from "./state.js";
import { announce } from "./status.js";
import { counted, withCommas } from "./text.js";

const MILLISECONDS_AFTER_TYPING = 250;
const MORE_ALIKE = 100; // how many files "Show more" adds to a search of the pictures

const searchField = byId("search");
let typingTimer = null;
let isSameSearch = false; // whether the field has been typed in since it got the focus; Back undoes all of that at once

/** Whether the grid is ordered by likeness to words or to an image, and so not by a column. */
function isSearchByLikeness() {
  const { words, like } = readView();
  return Boolean(words || like);
}

/** Whether a search or a filter is in force. The selection is made among the pictures that pass them. */
function isNarrowed() {
  const { name, filters } = gridQuery();
  return Boolean(name) || isSearchByLikeness() || filters.length > 0;
}

/** Searches file names or pictures for the text in the search field. */
function search() {
  clearTimeout(typingTimer);
  const text = searchField.value.trim();
  const { name, words } = readView();
  if (!text && !name && !words) return;
  const field = byId("search-by").value; // "name" or "words"
  if (readView()[field] === text) return;
  changeQuery({ name: "", words: "", like: null, top: null, [field]: text }, { push: !isSameSearch });
  isSameSearch = document.activeElement === searchField;
}

function searchAfterTyping() {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(search, MILLISECONDS_AFTER_TYPING);
}

/** Enter and the down arrow search at once and go to the grid, and so does Esc, which would else empty the field. */
function leaveSearchField(event) {
  if (!["Enter", "ArrowDown", "Escape"].includes(event.key) || event.isComposing) return;
  event.preventDefault();
  focusGrid();
}

function finishSearch() {
  search();
  isSameSearch = false;
}

/** Puts the view's search in the field, unless that is where it came from. */
function showSearch() {
  const { name, words } = readView();
  clearTimeout(typingTimer);
  if (searchField.value.trim() !== (words || name)) searchField.value = words || name;
  if (name || words) byId("search-by").value = words ? "words" : "name";
}

/** Searches the pictures for the text that the file names were searched for. */
function searchPicturesInstead() {
  byId("search-by").value = "words";
  search();
  focusGrid();
}

function reverseOrder() {
  const { sort, descending } = gridQuery();
  changeQuery({ sort, direction: descending ? "rising" : "falling" });
}

function drawToolbar() {
  if (!app.state) return;
  const { sort, descending } = gridQuery();
  setOptions(byId("sort"), app.state.columns, sort);
  byId("sorting").hidden = isSearchByLikeness();
  drawIfChanged(byId("direction"), descending, () => (descending ? "High to low" : "Low to high"));
  byId("search-by").querySelector("[value=words]").disabled = !app.state.reads_text;
}

/** Offers a new order, if the one on screen is outdated and is being held. */
function drawHeldOrder() {
  byId("held").hidden = !(grid.order?.summary.is_outdated && readView().order);
}

/** Says what the grid holds, and offers more of a search of the pictures, or one where no name matches. */
function drawSentences() {
  const { order, failure, isBusy } = grid;
  if (isBusy) return;
  if (failure) {
    drawIfChanged(byId("found"), failure, () => el("span", { class: "problem" }, failure));
    return;
  }
  const { counts } = order.summary;
  const { files } = counts;
  const text = describeGrid(counts, app.state);
  const { name, top } = readView();
  const offersPictures = Boolean(name) && files === 0 && app.state.reads_text;
  const offersMore = isSearchByLikeness() && (top == null || files >= top) && files < counts.all_files;
  const showMore = () => changeView({ top: files + MORE_ALIKE }, { push: true });
  drawIfChanged(byId("found"), [text, files, offersMore, offersPictures], () => [
    `${text} `,
    offersPictures && button("Search in the pictures", null, searchPicturesInstead, { id: "search-pictures" }),
    offersMore && button(files > 0 ? "Show more" : "Show the nearest", null, showMore, { id: "show-more" }),
  ]);
}

/** Returns the sentences above the grid: how many pictures match, and what may be missing from it. */
function describeGrid(counts, { unreadable, all_listed, embedded, images, has_report }) {
  if (counts.all_files === 0) return all_listed ? "The project has no pictures." : "No picture is listed yet.";
  const sentences = [describeCount(counts)];
  const { keep, count } = selectionRule();
  if (keep === "best" && counts.pictures > 0 && isNarrowed()) {
    sentences.push(`“Selected” means the best ${withCommas(count)} of these, not of all your pictures.`);
  }
  if (!all_listed) sentences.push("The folder is still being read.");
  const whereToLook = has_report ? ": see the report" : "";
  if (unreadable > 0) sentences.push(`${counted(unreadable, "file")} cannot be read${whereToLook}.`);
  if (embedded < images && isSearchByLikeness()) {
    sentences.push(`Only ${withCommas(embedded)} of ${counted(images, "image")} can be searched so far.`);
  }
  return sentences.join(" ");
}

function describeCount({ pictures, files, all_files: filesInProject }) {
  const { name, words, top, filters, show } = readView();
  if (pictures === 0) {
    const isTextAlone = top == null && filters.length === 0 && !show;
    if (isTextAlone && name) return "No file has that in its name.";
    return isTextAlone && words ? "No picture seems to show that." : "No picture matches.";
  }
  const allFiles = counted(filesInProject, "file");
  const fileCount = files === filesInProject ? allFiles : `${withCommas(files)} of ${allFiles}`;
  const count = pictures === files ? fileCount : `${counted(pictures, "picture")} in ${fileCount}`;
  return isSearchByLikeness() ? `${count}, the most alike first.` : `${count}.`;
}

function focusSearch() {
  searchField.focus({ preventScroll: true });
  searchField.select();
}

function keyActions() {
  if (readView().tab !== "browse" || isDialogOpen()) return null;
  return { "/": focusSearch, r: () => sortAgain(), t: labelThese };
}

/** Goes to the Label tab, to be asked only about the chosen tiles if there are several, or else the grid's pictures. */
async function labelThese() {
  const { order, cursor, isBusy } = grid;
  const hasChosenSome = !isBusy && cursor.chosen.size > 1 && cursor.chosen.size < order.count;
  if (!hasChosenSome) {
    labelOnly();
    return;
  }
  try {
    const idsOfTiles = await order.imageIdsAt(cursor.inOrder());
    labelOnly(idsOfTiles.map(([top]) => top));
  } catch (error) {
    announce(error.message);
  }
}

searchField.addEventListener("input", searchAfterTyping);
searchField.addEventListener("keydown", leaveSearchField);
searchField.addEventListener("blur", finishSearch);
byId("search-by").addEventListener("change", search);
byId("sort").addEventListener("change", ({ target }) => changeQuery({ sort: target.value, direction: null }));
byId("direction").addEventListener("click", reverseOrder);
byId("sort-again").addEventListener("click", () => sortAgain());
byId("label-these").addEventListener("click", labelThese);
onView((view, changed, isFromBrowser) => {
  if (isFromBrowser) isSameSearch = false;
  if (changed.has("name") || changed.has("words")) showSearch();
  if (QUERY_FIELDS.some((name) => changed.has(name))) drawToolbar();
});
onState(drawToolbar);
onGridDrawn(drawHeldOrder);
onGridDrawn(drawSentences);
onKeys(keyActions);
describeKeys("toolbar", {
  "/": "Search. Enter then goes to the grid",
  r: "Sort again, by your latest answers",
  t: "Label only the pictures in the grid, or the chosen ones",
});
showSearch();
