/** @file The Browse tab: the grid of files, which loads more as it is scrolled, with its search, order and filters. */
import { showCut } from "./cut.js";
import { byId, setOptions } from "./dom.js";
import { drawChips, makeFilterForm, selectsIssue } from "./filters.js";
import { app, callApi, latestCallOnly } from "./server.js";
import { onState } from "./state.js";
import { counted, withCommas } from "./text.js";
import { makeTile } from "./tiles.js";
import { openViewer } from "./viewer.js";

const PAGE_SIZE = 120;
const DEFAULT_TOP = 100;
const MILLISECONDS_AFTER_TYPING = 250;

const fetchPage = latestCallOnly();
// What the user has asked for: see `GridQuery` in requests.py. `sort` is null until a column is picked.
const query = { sort: null, descending: true, filters: [], name: "", words: "", like: null, top: DEFAULT_TOP };

let loaded = { tiles: [], total: 0 }; // the files fetched so far, how many match, and the `version` of the scores
let tileNodes = new Map(); // by their contents, so that a tile which has not changed is not made again
let issueCounts = [];
let isLoading = false;
let shownVersion = null; // the aspect and the version of the scores that the grid was last loaded for
let typingTimer;

/** Returns the column that the user picked, or else the most useful one. */
function sortColumn() {
  if (query.sort != null) return query.sort;
  const showsDuplicates = query.filters.some((filter) => selectsIssue(filter) && filter.value === "near_duplicate");
  if (showsDuplicates) return "cluster"; // so that the versions of one picture lie side by side
  return app.state.columns.includes("score") ? "score" : "path";
}

function isDescending() {
  return query.sort ? query.descending : sortColumn() === "score";
}

/** Whether the grid is ordered by likeness to words or to an image, and so not by a column. */
function isSearchByLikeness() {
  return Boolean(query.words || query.like);
}

function queryForServer() {
  return { ...query, sort: sortColumn(), descending: isDescending() };
}

/** Changes the search, the order or the filters, and shows the grid from its top. */
function changeQuery(changes) {
  Object.assign(query, changes);
  if (changes.like) {
    query.name = "";
    query.words = "";
    byId("search").value = "";
  }
  scrollTo(0, 0);
  loadTiles();
}

/**
 * Fetches files for the grid and draws them.
 * @param {object} [options]
 * @param {boolean} [options.append] Add the next files to those that are shown, in place of starting from the first.
 * @param {number} [options.count] How many to fetch.
 */
async function loadTiles({ append = false, count = PAGE_SIZE } = {}) {
  isLoading = true;
  drawControls();
  try {
    const offset = append ? loaded.tiles.length : 0;
    const page = await fetchPage("images", { ...queryForServer(), offset, limit: count });
    if (!page) return;
    if (append && page.version !== loaded.version) {
      // New scores have changed the order, so this page does not continue the earlier ones.
      await loadTiles({ count: loaded.tiles.length + PAGE_SIZE });
      return;
    }
    loaded = { ...page, tiles: append ? [...loaded.tiles, ...page.tiles] : page.tiles };
    drawGrid();
    if (!append && !byId("cut").hidden) showCut(queryForServer(), changeQuery);
  } catch (error) {
    loaded = { tiles: [], total: 0 };
    fill(byId("grid"));
    fill(byId("found"), el("span", { class: "problem" }, error.message));
  }
  isLoading = false;
  loadMoreIfNearEnd();
}

/** Loads the next page once the end of the grid is less than a screen below the window. */
function loadMoreIfNearEnd() {
  const isNearEnd = byId("grid-end").getBoundingClientRect().top < 2 * innerHeight;
  const hasMore = loaded.tiles.length < loaded.total;
  if (isNearEnd && hasMore && !isLoading && !byId("browse").hidden) loadTiles({ append: true });
}

/** Draws the loaded files. Tiles that have not changed are used again, so that their pictures do not flicker. */
function drawGrid() {
  const grid = byId("grid");
  const earlierNodes = tileNodes;
  tileNodes = new Map();
  for (const [index, file] of loaded.tiles.entries()) {
    let key = JSON.stringify(file);
    if (tileNodes.has(key)) key += ` again at ${index}`; // two sources may hold the same image under the same path
    tileNodes.set(key, earlierNodes.get(key) ?? makeGridTile(file));
  }
  const nodes = [...tileNodes.values()];
  const drawnNodes = [...grid.children];
  const onlyAddsToEnd = drawnNodes.every((node, index) => node === nodes[index]);
  if (onlyAddsToEnd) grid.append(...nodes.slice(drawnNodes.length));
  else fill(grid, nodes);
  byId("found").textContent = describeGrid(app.state);
}

/** Makes a tile that opens the viewer at the place which the tile has in the grid when it is clicked. */
function makeGridTile(file) {
  const node = makeTile(file, () => {
    const imageIds = loaded.tiles.map(({ id }) => id);
    const index = [...byId("grid").children].indexOf(node);
    openViewer(imageIds, index, changeQuery);
  });
  return node;
}

/** Returns the sentences above the grid: how many files match, what may be missing, and where the score comes from. */
function describeGrid({ files, rejected, all_listed, scored_by, in_stars, embedded, images }) {
  if (!files) return "No picture is listed yet.";
  const allFiles = counted(files, "file");
  const sentences = [loaded.total === files ? `${allFiles}.` : `${withCommas(loaded.total)} of ${allFiles}.`];
  if (!all_listed) sentences.push("The folder is still being read, so there may be more.");
  if (rejected > 0) sentences.push(`${counted(rejected, "file")} cannot be read; the report lists them.`);
  if (isSearchByLikeness()) sentences.push("The most alike come first.");
  if (scored_by) {
    const unit = in_stars ? ", in stars" : "";
    sentences.push(`The score is from ${scored_by}${unit}.`);
  } else {
    sentences.push("There is no score yet: it starts under Label, with a few answers that differ.");
  }
  if (embedded < images && (scored_by || isSearchByLikeness())) {
    sentences.push(`Only ${withCommas(embedded)} of ${counted(images, "image")} are embedded so far.`);
  }
  return sentences.join(" ");
}

/** Makes the controls above the grid show the present query. */
function drawControls() {
  setOptions(byId("sort"), app.state.columns, sortColumn());
  byId("sort-field").hidden = isSearchByLikeness();
  byId("direction").hidden = isSearchByLikeness();
  byId("top-field").hidden = !isSearchByLikeness();
  byId("direction").textContent = isDescending() ? "High to low" : "Low to high";
  byId("search-by").querySelector("[value=words]").disabled = !app.state.reads_text;
  drawChips(query, issueCounts, changeQuery);
}

/** Searches file names or pictures for the text in the search field, once the user pauses. */
function searchAfterTyping() {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => {
    const field = byId("search-by").value; // "name" or "words"
    changeQuery({ name: "", words: "", like: null, [field]: byId("search").value.trim() });
  }, MILLISECONDS_AFTER_TYPING);
}

/** Applies the number of most alike pictures that a search keeps. */
function changeTop() {
  const top = Math.max(parseInt(byId("top").value) || DEFAULT_TOP, 1);
  byId("top").value = top;
  changeQuery({ top });
}

function changeSortColumn() {
  const column = byId("sort").value;
  changeQuery({ sort: column, descending: column !== "path" });
}

function toggleFilterForm() {
  const form = byId("filter-form");
  function addFilter(filter) {
    form.hidden = true;
    changeQuery({ filters: [...query.filters, filter] });
  }
  form.hidden = !form.hidden;
  fill(form, makeFilterForm(addFilter));
}

function toggleCutPanel() {
  const opens = byId("cut").hidden;
  byId("cut").hidden = !opens;
  byId("show-cut").setAttribute("aria-pressed", opens);
  if (opens) showCut(queryForServer(), changeQuery);
}

/** Loads the grid again if the aspect or the scores have changed, but not behind the viewer or another tab. */
async function reloadIfOutdated(state) {
  const version = `${app.aspect} ${state.version}`;
  if (byId("browse").hidden || byId("viewer").open || version === shownVersion) return;
  shownVersion = version;
  if (!state.columns.includes(query.sort)) query.sort = null;
  query.filters = query.filters.filter((filter) => state.columns.includes(filter.column));
  loadTiles({ count: Math.max(loaded.tiles.length, PAGE_SIZE) });
  issueCounts = await fetchIssueCounts(state);
  drawControls();
}

/** Resolves to each issue that the project's images have, such as "blurry", with their number. */
async function fetchIssueCounts(state) {
  if (!state.columns.includes("issues")) return [];
  const column = await callApi("column", { column: "issues" });
  return column.values;
}

byId("search").addEventListener("input", searchAfterTyping);
byId("search-by").addEventListener("change", searchAfterTyping);
byId("top").addEventListener("change", changeTop);
byId("sort").addEventListener("change", changeSortColumn);
byId("direction").addEventListener("click", () => changeQuery({ sort: sortColumn(), descending: !isDescending() }));
byId("add-filter").addEventListener("click", toggleFilterForm);
byId("show-cut").addEventListener("click", toggleCutPanel);
window.addEventListener("scroll", loadMoreIfNearEnd, { passive: true });
onState(reloadIfOutdated);
