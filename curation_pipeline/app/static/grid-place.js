/** @file The user's place in the grid, as fields of the address: the listing, the scroll position and the cursor. */
import { addViewField, changeView, COUNT, IMAGE, NUMBER, oneOf, readView, TEXT } from "./address.js";
import { formatRanges, parseRanges } from "./grid-cursor.js";
import { Listing } from "./listing.js";

const FIELDS = {
  listing: TEXT, // the token of the order, while that is held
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

/** Writes the scroll position and the open stacks, and while the grid `isHeld` its listing. */
export function writePlace({ listing, rows }, isHeld) {
  changeView({
    listing: isHeld ? listing.token : null,
    place: Math.floor(rows.place * 1000) / 1000 || null,
    unstacked: formatRanges(listing.openPositions),
  });
}

/** Writes the cursor and the chosen tiles. The large view names its own picture, which may lie inside a stack. */
export function writeCursor({ listing, cursor }) {
  const { index, chosen } = cursor;
  if (!textOfChosen.has(chosen)) textOfChosen.set(chosen, chosen.size > 1 ? formatRanges(cursor.inOrder()) : "");
  const fields = { tile: null, at: null, chosen: textOfChosen.get(chosen) };
  if (index != null) {
    fields.tile = index + 1;
    fields.at = readView().open === "large" ? readView().at : listing.fileAt(index)?.id;
  }
  changeView(fields);
}

/**
 * Fetches the grid that the address describes. If its order is gone, the cursor is put on its picture in a new one.
 * @param {VirtualGrid} rows
 * @returns {Promise<{listing: Listing, place: number, cursor: ?number, chosen: number[]}>} With the tiles at `place`.
 */
export async function readPlace(rows) {
  const view = readView();
  let place = Math.min(Math.max(view.place ?? 0, 0), Number.MAX_SAFE_INTEGER);
  const listing = await Listing.open({ token: view.listing, find: view.at, position: place });
  const { total, found } = listing.summary;
  let cursor = found;
  let chosen = [];
  if (listing.token === view.listing) {
    await listing.openStacks(parseRanges(view.unstacked, total));
    cursor = view.tile != null && view.tile <= listing.count ? view.tile - 1 : null;
    chosen = parseRanges(view.chosen, listing.count);
  } else if (found != null && found + 1 !== view.tile) {
    place = found;
  }
  place = Math.min(place, listing.count);
  await listing.fetchRange(rows.rangeAt(place, listing.count));
  return { listing, place, cursor, chosen };
}
