/** @file An image that can be zoomed with the wheel or a click, and dragged about. */

const MAX_SCALE = 16;
const MAX_DRAG_OF_A_CLICK = 5; // in pixels
const WHEEL_PIXELS_PER_E_FOLD = 400;

/**
 * Makes a frame that shows an image, at first as large as fits. A scale of 1 is the image's own size.
 * @param {string} src The image's address.
 * @returns {{frame: Element, zoomBy: (factor: number) => void, toggleZoom: () => void}}
 *   `toggleZoom` switches between the whole image and a close view.
 */
export function zoomableImage(src) {
  const image = el("img", { src, alt: "", draggable: false });
  const frame = el("div", { id: "canvas" }, image);
  let scale = 1;
  let draggedPixels = 0;

  function scaleThatFits() {
    return Math.min(frame.offsetWidth / image.naturalWidth, frame.offsetHeight / image.naturalHeight);
  }

  /** Zooms so that the point under the `pointer`, or without one the frame's centre, stays where it is. */
  function zoomTo(wantedScale, pointer) {
    const frameBox = frame.getBoundingClientRect();
    const before = image.getBoundingClientRect();
    const x = pointer ? pointer.clientX : frameBox.x + frameBox.width / 2;
    const y = pointer ? pointer.clientY : frameBox.y + frameBox.height / 2;

    const minScale = Math.min(scaleThatFits(), 1);
    const maxScale = Math.max(MAX_SCALE, 4 * scaleThatFits());
    scale = Math.min(Math.max(wantedScale, minScale), maxScale);
    image.style.width = `${Math.floor(image.naturalWidth * scale)}px`;
    frame.classList.toggle("zoomed", scale > scaleThatFits());

    const after = image.getBoundingClientRect();
    const growth = after.width / before.width;
    const movedX = after.x + (x - before.x) * growth;
    const movedY = after.y + (y - before.y) * growth;
    frame.scrollBy(movedX - x, movedY - y);
  }

  function toggleZoom(pointer) {
    const isZoomedIn = scale > scaleThatFits();
    const closeScale = Math.max(1, 2 * scaleThatFits());
    zoomTo(isZoomedIn ? scaleThatFits() : closeScale, pointer);
  }

  function drag({ buttons, movementX, movementY }) {
    if (!buttons) return;
    draggedPixels += Math.hypot(movementX, movementY);
    frame.scrollBy(-movementX, -movementY);
  }

  function zoomByWheel(event) {
    event.preventDefault();
    zoomTo(scale * Math.exp(-event.deltaY / WHEEL_PIXELS_PER_E_FOLD), event);
  }

  image.addEventListener("load", () => zoomTo(scaleThatFits()));
  image.addEventListener("error", () => {
    fill(frame, el("p", { class: "problem" }, "This file has changed or cannot be read. Update the results."));
  });
  image.addEventListener("pointerdown", () => {
    draggedPixels = 0;
  });
  image.addEventListener("mousemove", drag);
  image.addEventListener("click", (event) => {
    if (draggedPixels < MAX_DRAG_OF_A_CLICK) toggleZoom(event);
  });
  frame.addEventListener("wheel", zoomByWheel, { passive: false });
  return { frame, zoomBy: (factor) => zoomTo(scale * factor), toggleZoom: () => toggleZoom() };
}
