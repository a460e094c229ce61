/** @file Loading pictures before they are shown, so that stepping to one takes no time. */

/** Returns the address of an image at its own size. */
export const fullSizeAddress = (imageId) => `image/${imageId}/full`;

/** The few pictures that a view shows, or is about to. */
export class PictureCache {
  #entries = new Map(); // `{image, loaded}` by address

  /**
   * Loads and decodes a picture, unless that is done or under way. One that has failed is tried again.
   * @param {string} src Its address.
   * @returns {Promise<?HTMLImageElement>} null if it cannot be loaded.
   */
  load(src) {
    if (!this.#entries.has(src)) {
      const image = el("img", { src, alt: "", draggable: false });
      this.#entries.set(src, { image, loaded: this.#whenDecoded(src, image) });
    }
    return this.#entries.get(src).loaded;
  }

  /** Forgets all pictures but those at these addresses, and stops any of them that is still loading. */
  keepOnly(sources) {
    for (const [src, { image }] of this.#entries) {
      if (sources.includes(src)) continue;
      if (!image.complete) image.src = "";
      this.#entries.delete(src);
    }
  }

  async #whenDecoded(src, image) {
    // A browser may refuse to decode a very large picture ahead of time, and still show it.
    await image.decode().catch(() => {});
    if (image.naturalWidth > 0) return image;
    if (this.#entries.get(src)?.image === image) this.#entries.delete(src);
    return null;
  }
}
