/** @file The grid's cursor, and the tiles that are chosen with it. Both are indices of tiles. */

export class Cursor {
  /** @type {?number} It is null until the user points at a tile. */
  index = null;
  /** @type {Set<number>} The tiles that a key acts on. The cursor's is always among them. */
  chosen = new Set();
  #anchor = null; // where a range begins
  #chosenBeforeRange = [];

  /** Puts the cursor on a tile, and chooses that alone. With null there is no cursor. */
  moveTo(index) {
    this.choose(index, []);
  }

  /** Puts the cursor on a tile, and chooses that and the others. */
  choose(index, others) {
    this.index = index;
    this.#anchor = index;
    this.chosen = new Set(index == null ? [] : [index, ...others]);
    this.#chosenBeforeRange = [...this.chosen];
  }

  /** Puts the cursor on a tile, and adds all from where it last stood without Shift. A second call redoes the range. */
  extendTo(index) {
    this.#anchor ??= index;
    this.index = index;
    const range = indicesBetween(Math.min(this.#anchor, index), Math.max(this.#anchor, index));
    this.chosen = new Set([...this.#chosenBeforeRange, ...range]);
  }

  /** Adds a tile to the chosen ones, or takes it out if it is among several. */
  toggle(index) {
    const others = [...this.chosen].filter((other) => other !== index);
    if (!this.chosen.has(index)) this.choose(index, others);
    else if (others.length > 0) this.choose(this.index === index ? others.at(-1) : this.index, others);
  }

  /** Returns the chosen tiles in the grid's order. */
  inOrder() {
    return [...this.chosen].sort((first, second) => first - second);
  }
}

/** Returns the whole numbers from `first` to `last`, with both. */
export function indicesBetween(first, last) {
  return Array.from({ length: last - first + 1 }, (_, step) => first + step);
}

/** Returns rising indices as a short text, as in "0-3.7". */
export function formatRanges(indices) {
  const ranges = [];
  for (const index of indices) {
    const range = ranges.at(-1);
    if (range?.last === index - 1) range.last = index;
    else ranges.push({ first: index, last: index });
  }
  return ranges.map(({ first, last }) => (first === last ? first : `${first}-${last}`)).join(".");
}

/** Returns the indices below `count` that a text of `formatRanges` names. A part that cannot be read is passed over. */
export function parseRanges(text, count) {
  const matches = text.split(".").map((part) => /^(\d+)(?:-(\d+))?$/.exec(part));
  const rangeOf = ([, first, last = first]) => indicesBetween(Number(first), Math.min(Number(last), count - 1));
  return matches.filter(Boolean).flatMap(rangeOf);
}
