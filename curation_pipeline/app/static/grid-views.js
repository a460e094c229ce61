/** @file Opens the large view and compare on the grid's pictures, as the address says. Back closes them. */
import { changeView, onView, readView, stepBack } from "./address.js";
import { openCompare } from "./compare.js";
import { changeQuery, drawGrid, focusGrid, grid, onGridDrawn } from "./grid.js";
import { announce } from "./status.js";
import { closeViewer, openViewer } from "./viewer.js";

const MAX_COMPARED = 100;

let shown = null; // `{kind, order}` of the view that is open

/** Opens the large view on the cursor's picture. */
export function showLarge() {
  changeView({ open: "large" }, { push: true });
}

/** Compares the chosen tiles if there are several, or else the versions of the cursor's picture. */
export function compare() {
  const { chosen } = grid.cursor;
  const versionIds = new Set(versionsAtCursor()?.map(({ id }) => id));
  if (chosen.size > MAX_COMPARED) announce(`Choose at most ${MAX_COMPARED} pictures to compare.`);
  else if (chosen.size > 1 || versionIds.size > 1) changeView({ open: "compare" }, { push: true });
  else if (versionIds.size === 1) announce("The files in this stack are identical.");
  else announce("Choose two or more pictures to compare, with Shift and the arrows.");
}

/** Searches for the pictures that are most like this one. */
export function showSimilar(imageId) {
  changeQuery({ like: imageId, name: "", words: "", top: null });
}

/** Returns the files of the cursor's stack, open or closed, or undefined if its picture stands alone. */
export function versionsAtCursor() {
  const { order, cursor } = grid;
  return order.locate(cursor.index).stack?.members ?? order.fileAt(cursor.index)?.members;
}

/** Opens or closes the views, until they are as the address says. */
function followAddress() {
  const { open, tab, at } = readView();
  const { order, cursor, isBusy } = grid;
  const kind = tab === "browse" ? open : null;
  if (shown && (shown.kind !== kind || shown.order !== order || isBusy)) {
    shown = null;
    closeViewer();
    focusGrid();
  }
  if (!kind || shown || isBusy || !order) return;
  if (cursor.index == null) {
    changeView({ open: null }); // its picture is not in the grid
    return;
  }
  shown = { kind, order };
  if (kind === "large") openViewer(galleryOf(order), cursor.index, at);
  else openCompareView(shown);
}

function leaveView() {
  stepBack({ open: null });
  drawGrid();
}

/** Returns all of an order's tiles as a gallery: see viewer.js. */
function galleryOf(order) {
  function moveCursor(index, file) {
    if (index !== grid.cursor.index) grid.cursor.moveTo(index);
    grid.rows.reveal(index);
    changeView({ at: file.id });
    drawGrid();
  }
  return {
    count: order.count,
    fileAt: (index) => order.fetchFile(index),
    onShow: moveCursor,
    onClose: leaveView,
    showSimilar,
  };
}

async function openCompareView(view) {
  const { order, cursor } = grid;
  const indices = cursor.inOrder().slice(0, MAX_COMPARED);
  const chosenFiles = await Promise.all(indices.map((index) => order.fetchFile(index).catch(() => null)));
  if (shown !== view) return;
  const files = (indices.length > 1 ? chosenFiles : (versionsAtCursor() ?? [])).filter(Boolean);
  if (files.length > 1) openCompare(files, { activeId: order.fileAt(cursor.index)?.id, onClose: leaveView });
  else leaveView();
}

onView((view, changed, isFromBrowser) => {
  if (isFromBrowser && !shown) closeViewer(); // one that another part of the page has opened
  followAddress();
});
onGridDrawn(followAddress);
