/** @file The user's place in the grid, as fields of the address: the order, the scroll position and the cursor. */
import { addViewField, changeView, COUNT, IMAGE, NUMBER, oneOf, readView, TEXT } from "./address.js";
import { formatRanges, parseRanges } from "./grid-cursor.js";
import { GridOrder } from "./grid-order.js";

const FIELDS = {
  order: TEXT, // the token of the order, while that is held
  place: NUMBER, // see `VirtualGrid.place`
  tile: COUNT, // the cursor's tile, counted from 1
  at: IMAGE, // its image, by which the cursor is found in another order
  chosen: TEXT, // the chosen tiles, if there are several
  unstacked: TEXT, // the positions of the open stacks
  open: oneOf("large", "compare"), // the view that covers the grid
};
for (const [name, kind] of Object.entries(FIELDS)) addViewField(name, kind);

/** The values of these fields for the top of a grid that has no cursor. */
export const NO_PLACE = Object.fromEntries(Object.keys(FIELDS).map((name) => [name, null]));

const textOfChosen = new WeakMap(); // by the set of chosen tiles, which may hold 100,000

/** Writes the scroll position and the open stacks, and while the grid `isHeld` its order. */
export function writePlace({ order, rows }, isHeld) {
  changeView({
    order: isHeld ? order.token : null,
    place: Math.floor(rows.place * 1000) / 1000 || null,
    unstacked: formatRanges(order.openPositions),
  });
}

/** Writes the cursor and the chosen tiles. The large view names its own picture, which may lie inside a stack. */
export function writeCursor({ order, cursor }) {
  const { index, chosen } = cursor;
  if (!textOfChosen.has(chosen)) textOfChosen.set(chosen, chosen.size > 1 ? formatRanges(cursor.inOrder()) : "");
  const fields = { tile: null, at: null, chosen: textOfChosen.get(chosen) };
  if (index != null) {
    fields.tile = index + 1;
    fields.at = readView().open === "large" ? readView().at : order.fileAt(index)?.id;
  }
  changeView(fields);
}

/**
 * Fetches the grid that the address describes. If its order is gone, the cursor is put on its picture in a new one.
 * @param {VirtualGrid} rows
 * @returns {Promise<{order: GridOrder, place: number, cursor: ?number, chosen: number[]}>} With the tiles at `place`.
 */
export async function readPlace(rows) {
  const view = readView();
  let place = Math.min(Math.max(view.place ?? 0, 0), Number.MAX_SAFE_INTEGER);
  const order = await GridOrder.open({ token: view.order, find: view.at, position: place });
  const { total, found } = order.summary;
  let cursor = found;
  let chosen = [];
  if (order.token === view.order) {
    await order.openStacks(parseRanges(view.unstacked, total));
    cursor = view.tile != null && view.tile <= order.count ? view.tile - 1 : null;
    chosen = parseRanges(view.chosen, order.count);
  } else if (found != null && found + 1 !== view.tile) {
    place = found;
  }
  place = Math.min(place, order.count);
  await order.fetchRange(rows.rangeAt(place, order.count));
  return { order, place, cursor, chosen };
}
