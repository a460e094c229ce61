/**
 * @file One order of the grid's tiles, which the server holds still (see grid_orders.py). It is fetched page by page.
 *
 * A tile's *position* is its place in the order, where a stack of versions counts once. Its *index* is its place in
 * the grid, where an open stack has a tile for each version. A *file* is a tile as the route `images` describes it.
 */
import { gridQuery } from "./grid-query.js";
import { marksOf } from "./marks.js";
import { selectionQuery } from "./selection-rule.js";
import { app, callApi, latestCallOnly } from "./server.js";

const PAGE_SIZE = 120;
const MAX_KEPT_PAGES = 40;
const SECONDS_FOR_ALL_IDS = 15;

/** Returns a text that changes whenever a tile's values, or the order that the grid ought to have, may have. */
function currentStamp() {
  return JSON.stringify([app.aspect, app.state.version, app.state.answers_version, gridQuery(), selectionQuery()]);
}

/** Returns the ids of a tile's images, the top first, or undefined if its file is not fetched. */
function imageIdsOf(file) {
  return file && (file.members ?? [file]).map(({ id }) => id);
}

/** Returns a closed stack with that version on top which the flags now favour: a picked one, or one not rejected. */
function withFavouredTop(stack) {
  const { members, versions } = stack;
  const flags = members.map(({ id }) => marksOf(id).flag);
  const top = members[flags.indexOf("pick")] ?? members[flags.indexOf(null)] ?? members[0];
  return { ...top, versions, members: [top, ...members.filter((member) => member !== top)] };
}

export class GridOrder {
  /** The route's latest reply without its tiles: `order` (the token), `total`, `counts`, `is_outdated` and more. */
  summary = null;
  /** Whether the server has forgotten this order, so that no more of it can be fetched. */
  isLost = false;
  aspect = app.aspect;
  #pages = new Map(); // `{tiles, stamp}` by the page's number, the latest fetched last
  #requests = new Map(); // promises, by the page's number
  #openStacks = []; // `{position, members}`, by position
  #allIds = null;

  /**
   * Fetches an order for the present view.
   * @param {object} options
   * @param {string} [options.token] Of the order to use, if the server still has it. Otherwise the order is new.
   * @param {GridOrder} [options.after] One that is to be replaced. If the new order is the same, so is the token.
   * @param {string} [options.find] An image, whose position is then `summary.found`, or null if it has none.
   * @param {number} options.position Of a tile that is wanted first.
   */
  static async open({ token, after, find, position }) {
    const order = new GridOrder();
    const fields = { order: after?.token ?? (token || null), sort_again: Boolean(after), find };
    await order.#fetchPage(Math.floor(position / PAGE_SIZE), fields);
    return order;
  }

  get token() {
    return this.summary.order;
  }

  /** How many tiles the grid has. */
  get count() {
    return this.indexOf(this.summary.total);
  }

  get openPositions() {
    return this.#openStacks.map(({ position }) => position);
  }

  /** Returns the index of the first tile of a position. */
  indexOf(position) {
    const stacksBefore = this.#openStacks.filter((stack) => stack.position < position);
    return stacksBefore.reduce((index, { members }) => index + members.length - 1, position);
  }

  /** Returns a tile's `position`, and in an open stack also that `stack` and which `member` of it the tile is. */
  locate(index) {
    let position = index;
    for (const stack of this.#openStacks) {
      const member = position - stack.position;
      if (member < 0) break;
      if (member < stack.members.length) return { position: stack.position, stack, member };
      position -= stack.members.length - 1;
    }
    return { position };
  }

  /** Returns a tile's file, or undefined if it is not fetched yet. Only a closed stack has `members`. */
  fileAt(index) {
    const { position, stack, member } = this.locate(index);
    const file = this.#fileAtPosition(position);
    if (!stack) return file?.members ? withFavouredTop(file) : file;
    const members = file?.members ?? stack.members; // the first have the newer values
    return { ...members[member], inStack: { number: member + 1, size: members.length } };
  }

  /** Returns the index of the fetched tile from `start` up to `stop` that holds this image, or null if none does. */
  indexAmong({ start, stop }, imageId) {
    for (let index = start; index < stop; index += 1) {
      if (imageIdsOf(this.fileAt(index))?.includes(imageId)) return index;
    }
    return null;
  }

  /** Resolves to a tile's file, once that is fetched. */
  async fetchFile(index) {
    if (!this.fileAt(index)) await this.fetchRange({ start: index, stop: index + 1 });
    return this.fileAt(index) ?? null;
  }

  /** Whether the tiles from the index `start` up to `stop` are all fetched, with values that are still current. */
  hasRange(range) {
    return this.#pagesToFetch(range).length === 0;
  }

  /** Fetches those of the tiles from the index `start` up to `stop` that are missing, or whose values may be old. */
  async fetchRange(range) {
    await Promise.all(this.#pagesToFetch(range).map((number) => this.#requestPage(number)));
  }

  /** Opens the stack at this position, if there is one and it is fetched. */
  openStack(position) {
    const members = this.#fileAtPosition(position)?.members;
    if (!members || this.openPositions.includes(position)) return;
    this.#openStacks.push({ position, members });
    this.#openStacks.sort((first, second) => first.position - second.position);
  }

  closeStack(position) {
    this.#openStacks = this.#openStacks.filter((stack) => stack.position !== position);
  }

  /** Fetches and opens the stacks at these positions. A position that has none is passed over. */
  async openStacks(positions) {
    for (const position of positions.filter((position) => position < this.summary.total)) {
      await this.fetchFile(this.indexOf(position));
      this.openStack(position);
    }
  }

  /**
   * Resolves to the image ids of each of these tiles, fetched or not: one, or for a closed stack all, the top first.
   * @param {number[]} indices They are read at once, so a stack that is opened meanwhile changes nothing.
   * @returns {Promise<string[][]>}
   */
  async imageIdsAt(indices) {
    const tiles = indices.map((index) => ({ ids: imageIdsOf(this.fileAt(index)), ...this.locate(index) }));
    if (tiles.every(({ ids }) => ids)) return tiles.map(({ ids }) => ids);
    // This is tried only once: a mark that waited here would be lost in a reload, and so would all later ones.
    this.#allIds ??= (await callApi("ids_in_order", { order: this.token }, { seconds: SECONDS_FOR_ALL_IDS })).images;
    return tiles.map(({ ids, position }) => ids ?? this.#allIds[position]);
  }

  #fileAtPosition(position) {
    return this.#pages.get(Math.floor(position / PAGE_SIZE))?.tiles[position % PAGE_SIZE];
  }

  #pagesToFetch({ start, stop }) {
    if (this.isLost) return [];
    const stamp = currentStamp();
    const pageOf = (index) => Math.floor(this.locate(index).position / PAGE_SIZE);
    const numbers = [];
    // An empty grid has one page too, whose reply tells when it ought to be empty no more.
    for (let number = pageOf(start); number <= pageOf(Math.max(stop - 1, start)); number += 1) {
      if (this.#pages.get(number)?.stamp !== stamp) numbers.push(number);
    }
    return numbers;
  }

  /** Fetches a page, unless it is on its way. */
  #requestPage(number) {
    if (!this.#requests.has(number)) {
      const request = this.#fetchPage(number, { order: this.token }).finally(() => this.#requests.delete(number));
      this.#requests.set(number, request);
    }
    return this.#requests.get(number);
  }

  async #fetchPage(number, fields) {
    const stamp = currentStamp();
    const page = { stacked: true, offset: number * PAGE_SIZE, limit: PAGE_SIZE };
    const request = { aspect: this.aspect, ...gridQuery(), ...selectionQuery(), ...page, ...fields };
    const callUntilAnswered = latestCallOnly();
    const { tiles, ...summary } = await callUntilAnswered("images", request);
    if (this.summary && summary.order !== this.token) {
      this.isLost = true;
      return;
    }
    this.summary = summary;
    this.#pages.delete(number);
    this.#pages.set(number, { tiles, stamp });
    if (this.#pages.size > MAX_KEPT_PAGES) this.#pages.delete(this.#pages.keys().next().value);
  }
}
