/**
 * @file The grid of the Browse tab: it draws the tiles, keeps its place in the address, and decides when to sort again.
 *
 * Every answer changes the scores. The grid follows them by itself until it is *held*, which is once it has a cursor or
 * is scrolled. From then on its tiles show the latest values but do not move, until the user asks for a new order or
 * comes back from another tab.
 */
import { changeView, onView, readView } from "./address.js";
import { byId } from "./dom.js";
import { Cursor } from "./grid-cursor.js";
import { NO_PLACE, readPlace, writeCursor, writePlace } from "./grid-place.js";
import { QUERY_FIELDS } from "./grid-query.js";
import { GridOrder } from "./grid-order.js";
import { onMarked } from "./marks.js";
import { SELECTION_FIELDS } from "./selection-rule.js";
import { app } from "./server.js";
import { onState } from "./state.js";
import { drawTile } from "./tiles.js";
import { VirtualGrid } from "./virtual-grid.js";

const TILES_FETCHED_AHEAD = 40;
const TILES_IN_A_LEAP = 240; // between one drawing and the next

const element = byId("grid");
const listeners = [];
const drawSoon = oncePerFrame(drawGrid);
const drawNewRowsSoon = oncePerFrame(() => drawRows((index, node) => node ?? drawTileAt(index)));
let newestLoad = null; // stands for the order that is being fetched, if any
let isFetchingTiles = false;
let firstDrawnTile = 0;
let lastBox = null; // the grid's width, and how far down the page it began, when it was last laid out

/** The grid as it stands. Other modules may move the cursor and scroll the rows, and then call `drawGrid`. */
export const grid = {
  /** @type {?GridOrder} It is null until the first has arrived, and while there is a `failure`. */
  order: null,
  cursor: new Cursor(),
  rows: new VirtualGrid(element, viewport),
  /** Whether the tiles on screen are about to be replaced. Keys and clicks then do nothing. */
  isBusy: true,
  /** @type {?string} Why the server refused the view. It is asked again each second. */
  failure: null,
};

/** Calls `listener` after each drawing of the grid. */
export function onGridDrawn(listener) {
  listeners.push(listener);
}

/** Changes the search, the order or the filters, and shows the grid from its top. With `push`, Back undoes that. */
export function changeQuery(changes, { push = true } = {}) {
  const isChanged = ([name, value]) => JSON.stringify(value) !== JSON.stringify(readView()[name]);
  if (Object.entries(changes).some(isChanged)) changeView({ ...NO_PLACE, ...changes }, { push });
}

/** Gives the grid the keyboard. */
export function focusGrid() {
  element.focus({ preventScroll: true });
}

/** Draws the tiles in view, notes the cursor and the place in the address, and fetches the tiles that are wanted. */
export function drawGrid() {
  if (!isShown()) return;
  const { order, cursor, rows } = grid;
  element.setAttribute("aria-busy", grid.isBusy);
  if (rows.count !== (order?.count ?? 0)) rows.layOut(order?.count ?? 0);
  element.setAttribute("aria-activedescendant", cursor.index == null ? "" : `tile-${cursor.index}`);
  drawRows(drawTileAt);
  if (order && !grid.isBusy) writeCursor(grid);
  for (const listener of listeners) listener();
}

/** Does the part of `drawGrid` that a scroll calls for. `drawNode` is as `VirtualGrid.draw` takes it. */
function drawRows(drawNode) {
  const drawn = grid.rows.draw(drawNode);
  const isRacing = Math.abs(drawn.start - firstDrawnTile) > TILES_IN_A_LEAP;
  firstDrawnTile = drawn.start;
  if (!grid.order || grid.isBusy) return;
  writePlace(grid, isHeld());
  if (isRacing) drawNewRowsSoon(); // so that a drag of the scroll bar fetches nothing of what it passes
  else fetchTilesAround(drawn);
}

/**
 * Brings the grid into the present order, at the same place. The cursor stays on its picture if that is still in view.
 * @param {{isAskedFor?: boolean}} [options] If it is not, the order is changed only while the grid is not held.
 */
export async function sortAgain({ isAskedFor = true } = {}) {
  const { order: earlier, cursor, rows } = grid;
  if (!earlier || grid.isBusy) return;
  const placeAmongClosedStacks = () => earlier.locate(Math.floor(rows.place)).position + (rows.place % 1);
  const order = await load({ makesBusy: isAskedFor }, async () => {
    const opened = await GridOrder.open({ after: earlier, position: placeAmongClosedStacks() });
    await opened.fetchRange(rows.rangeAt(placeAmongClosedStacks(), opened.count));
    return opened;
  });
  const isWanted = order && order.token !== earlier.token && (isAskedFor || !isHeld());
  if (isWanted) {
    const imageId = cursor.index == null ? null : earlier.fileAt(cursor.index)?.id;
    const place = placeAmongClosedStacks();
    grid.order = order;
    rows.layOut(order.count);
    if (isAskedFor) rows.place = place;
    const index = order.indexAmong(rows.rangeAt(rows.place, order.count), imageId);
    cursor.moveTo(index != null && rows.isInView(index) ? index : null);
  }
  drawGrid();
}

function isShown() {
  return readView().tab === "browse" && app.state != null;
}

function isHeld() {
  return grid.cursor.index != null || grid.rows.place >= 0.5;
}

/** Returns the part of the window that lies between the toolbar and the bar of buttons. */
function viewport() {
  return {
    top: byId("toolbar").getBoundingClientRect().bottom,
    bottom: byId("grid-bar").getBoundingClientRect().top,
  };
}

function drawTileAt(index, node) {
  const { order, cursor } = grid;
  const state = { index, count: order.count, isCursor: index === cursor.index, isChosen: cursor.chosen.has(index) };
  return drawTile(order.fileAt(index), state, node);
}

/** Returns a function that has `draw` called before the next frame, once however often it is called until then. */
function oncePerFrame(draw) {
  let frame = null;
  return () => {
    frame ??= requestAnimationFrame(() => {
      frame = null;
      if (isShown()) draw();
    });
  };
}

/** Resolves to what `fetchOrder` does, or to null if that fails or another load has begun meanwhile. */
async function load({ makesBusy }, fetchOrder) {
  const thisLoad = {};
  newestLoad = thisLoad;
  grid.isBusy = makesBusy;
  drawGrid();
  const outcome = await fetchOrder().catch((error) => error);
  if (newestLoad !== thisLoad) return null;
  newestLoad = null;
  grid.isBusy = false;
  holdPicturesStill(); // before the caller scrolls, since the observer may not have reported a change yet
  if (outcome instanceof Error) fail(outcome);
  else grid.failure = null;
  return grid.failure ? null : outcome;
}

function fail(error) {
  grid.failure = error.message;
  grid.order = null;
  grid.cursor.moveTo(null);
}

/** Shows what the address says: its order if the server still has that, its place, its cursor and its open stacks. */
async function showAddress() {
  const { cursor, rows } = grid;
  const shown = await load({ makesBusy: true }, () => readPlace(rows));
  if (shown) {
    grid.order = shown.order;
    cursor.choose(shown.cursor, shown.chosen);
    rows.layOut(shown.order.count);
    rows.place = shown.place;
  }
  drawGrid();
}

/** Fetches missing and outdated tiles, one batch at a time. */
async function fetchTilesAround({ start, stop }) {
  const { order } = grid;
  const range = {
    start: Math.max(start - TILES_FETCHED_AHEAD, 0),
    stop: Math.min(stop + TILES_FETCHED_AHEAD, order.count),
  };
  if (isFetchingTiles || order.hasRange(range)) return;
  isFetchingTiles = true;
  await order.fetchRange(range).catch((error) => order === grid.order && fail(error));
  isFetchingTiles = false;
  drawGrid();
  followAnswers();
}

/** Sorts again if the order is outdated and nothing holds it, or if the server has forgotten it. */
function followAnswers() {
  const { order } = grid;
  if (!order || newestLoad || !isShown() || readView().open) return;
  if (order.isLost) sortAgain();
  else if (order.summary.is_outdated && !isHeld()) sortAgain({ isAskedFor: false });
}

/** Keeps the grid current, once a second. */
function followState() {
  if (!isShown() || newestLoad) return;
  if (!grid.order) {
    showAddress();
  } else if (grid.order.aspect !== app.aspect) {
    changeView(NO_PLACE);
    showAddress();
  } else {
    drawGrid();
    followAnswers();
  }
}

async function followView(view, changed, isFromBrowser) {
  const hasChanged = (names) => names.some((name) => changed.has(name));
  // Back from the large view leaves the cursor on the picture that was last shown.
  const closesLargeView = changed.has("open") && !view.open;
  const hasMoved = isFromBrowser && !closesLargeView && hasChanged(Object.keys(NO_PLACE));
  if (!isShown()) return;
  if (changed.has("tab")) {
    await showAddress();
    if (!readView().open && grid.order?.summary.is_outdated) sortAgain();
  } else if (hasChanged(QUERY_FIELDS) || hasMoved) {
    showAddress();
  } else if (hasChanged(SELECTION_FIELDS)) {
    if (grid.isBusy) await showAddress();
    sortAgain();
  } else if (isFromBrowser) {
    drawGrid();
  }
}

/** Keeps the pictures where they are on screen when the grid's width, or the height of what is above it, changes. */
function holdPicturesStill() {
  if (!isShown()) {
    lastBox = null;
    return;
  }
  const { cursor, rows } = grid;
  const box = { width: element.clientWidth, top: element.getBoundingClientRect().top + scrollY };
  if (lastBox && isHeld()) scrollBy(0, box.top - lastBox.top);
  if (box.width !== lastBox?.width) {
    const { place } = rows;
    const showsCursor = cursor.index != null && rows.isInView(cursor.index);
    rows.layOut();
    if (place > 0) rows.place = place;
    if (showsCursor) rows.reveal(cursor.index);
  }
  lastBox = box;
}

history.scrollRestoration = "manual";
const resizeObserver = new ResizeObserver(() => {
  holdPicturesStill();
  drawGrid();
});
for (const id of ["header", "problems", "toolbar", "above-grid"]) resizeObserver.observe(byId(id));
window.addEventListener("scroll", drawNewRowsSoon, { passive: true });
window.addEventListener("resize", drawSoon);
onMarked(drawSoon);
onState(followState);
onView(followView);
