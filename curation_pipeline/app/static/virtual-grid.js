/**
 * @file A grid of any length, scrolled with the window, of which only the rows in view are in the page.
 *
 * Browsers limit the height of an element, Firefox to about 17 million pixels. A grid that would be taller than
 * `MAX_HEIGHT` gets that height, and its rows move faster than the window, so that the scroll bar still reaches them
 * all. An *offset* is a distance in pixels from the top of the first row, as if there were no limit.
 */

const MAX_HEIGHT = 8_000_000;
const MIN_TILE_WIDTH = 180;
const MIN_COLUMNS = 3;
const CAPTION_HEIGHT = 40;
const SPARE_ROWS = 2; // drawn above and below the view, so that their pictures are ready

const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

export class VirtualGrid {
  count = 0;
  columns = MIN_COLUMNS;
  #rowHeight = 1;
  #nodes = new Map(); // by the tile's index
  #rows = el("div", { class: "rows", role: "presentation" });
  #element;
  #viewport;

  /**
   * @param {HTMLElement} element It gets the height of all rows.
   * @param {() => {top: number, bottom: number}} viewport The part of the window that no toolbar covers.
   */
  constructor(element, viewport) {
    this.#element = element;
    this.#viewport = viewport;
    element.append(this.#rows);
  }

  /** Sizes the grid for this many tiles at its present width. */
  layOut(count = this.count) {
    this.count = count;
    const width = this.#element.clientWidth;
    this.columns = Math.max(Math.floor(width / MIN_TILE_WIDTH), MIN_COLUMNS);
    this.#rowHeight = Math.round(width / this.columns) + CAPTION_HEIGHT;
    this.#rows.style.setProperty("--columns", this.columns);
    this.#rows.style.setProperty("--row-height", `${this.#rowHeight}px`);
    this.#element.style.height = `${this.#height}px`;
  }

  /**
   * Draws the rows in and near the view, and removes all others. Returns the tiles drawn, as `rangeAt` does.
   * @param {(index: number, node?: Element) => Element} drawTile Gets a tile's node if it has one, and returns the
   *   node to show.
   */
  draw(drawTile) {
    const offset = this.#offset;
    const skippedHeight = offset - this.#scrolled;
    const range = this.#rangeToDraw(offset);
    const earlierNodes = this.#nodes;
    this.#nodes = new Map();
    for (let index = range.start; index < range.stop; index += 1) {
      this.#nodes.set(index, drawTile(index, earlierNodes.get(index)));
    }
    // Nodes that stay are not moved, since that would lose a click or a touch that has begun on one.
    for (const [index, node] of earlierNodes) {
      if (this.#nodes.get(index) !== node) node.remove();
    }
    let next = this.#rows.firstChild;
    for (const node of this.#nodes.values()) {
      if (node === next) next = node.nextSibling;
      else this.#rows.insertBefore(node, next);
    }
    this.#rows.style.top = `${Math.round(this.#offsetOf(range.start) - skippedHeight)}px`;
    return range;
  }

  /** Where the view begins: the index of its first tile, plus the share of that tile's row that is out of view. */
  get place() {
    const rows = Math.max(this.#offset, 0) / this.#rowHeight;
    return Math.floor(rows) * this.columns + (rows % 1);
  }

  set place(place) {
    if (place > 0) this.#offset = this.#offsetAt(place);
    else scrollTo(0, 0);
  }

  /** Returns the tiles from `start` up to `stop` that would be in view at a place, in a grid of `count` tiles. */
  rangeAt(place, count) {
    const start = clamp(Math.floor(place), 0, count);
    const tilesInView = (this.rowsInView + 2) * this.columns;
    return { start: Math.max(Math.min(start, count - tilesInView), 0), stop: Math.min(start + tilesInView, count) };
  }

  /** How many whole rows the view has room for. */
  get rowsInView() {
    return Math.max(Math.floor(this.#viewHeight / this.#rowHeight), 1);
  }

  /** The index of the first tile whose picture is mostly in view. */
  get firstInView() {
    const row = Math.round(Math.max(this.#offset, 0) / this.#rowHeight + 0.1);
    return Math.min(row * this.columns, this.count - 1);
  }

  /** Whether enough of a tile's picture is in view to tell which it is. */
  isInView(index) {
    const top = this.#offsetOf(index) - this.#offset;
    const pictureHeight = this.#rowHeight - CAPTION_HEIGHT;
    const heightInView = Math.min(top + pictureHeight, this.#viewHeight) - Math.max(top, 0);
    return heightInView >= Math.min(pictureHeight, this.#viewHeight) / 3;
  }

  /** Scrolls as little as will show the whole of a tile. */
  reveal(index) {
    const top = this.#offsetOf(index);
    const bottom = top + this.#rowHeight;
    if (top < this.#offset) this.place = index - (index % this.columns);
    else if (bottom > this.#offset + this.#viewHeight) this.#offset = Math.min(bottom - this.#viewHeight, top);
  }

  #rangeToDraw(offset) {
    const firstRow = Math.floor(offset / this.#rowHeight) - SPARE_ROWS;
    const rowAfterLast = Math.ceil((offset + this.#viewHeight) / this.#rowHeight) + SPARE_ROWS;
    const [start, stop] = [firstRow, rowAfterLast].map((row) => clamp(row, 0, this.#rowCount) * this.columns);
    return { start, stop: Math.min(stop, this.count) };
  }

  #offsetOf(index) {
    return Math.floor(index / this.columns) * this.#rowHeight;
  }

  #offsetAt(place) {
    return this.#offsetOf(place) + (place % 1) * this.#rowHeight;
  }

  get #rowCount() {
    return Math.ceil(this.count / this.columns);
  }

  get #fullHeight() {
    return this.#rowCount * this.#rowHeight;
  }

  get #height() {
    return Math.min(this.#fullHeight, MAX_HEIGHT);
  }

  get #viewHeight() {
    const { top, bottom } = this.#viewport();
    return bottom - top;
  }

  /** How many pixels of the element lie above the view. It is negative while the element begins lower down. */
  get #scrolled() {
    return this.#viewport().top - this.#element.getBoundingClientRect().top;
  }

  /** The offset of the top of the view. */
  get #offset() {
    const scrolled = this.#scrolled;
    return scrolled + (this.#fullHeight - this.#height) * this.#shareScrolled(scrolled, this.#height);
  }

  set #offset(offset) {
    const scrolled = offset - (this.#fullHeight - this.#height) * this.#shareScrolled(offset, this.#fullHeight);
    scrollBy(0, scrolled - this.#scrolled);
  }

  /** Returns from 0 to 1 how far the view has come through something of this height, when its top is at `top`. */
  #shareScrolled(top, height) {
    return clamp(top / Math.max(height - this.#viewHeight, 1), 0, 1);
  }
}
