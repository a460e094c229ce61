/**
 * @file Loads thumbnails a few at a time, those in the window first, and tries again after a failure.
 *
 * A browser makes six requests at a time to one server. Without this queue, a long scroll would leave thousands of
 * thumbnails waiting in front of the user's next answer.
 */

const MAX_LOADING = 4;
const MAX_SECONDS_BETWEEN_TRIES = 4;

const waiting = new Map(); // for each <img>, its address and how often that has failed
let loadingCount = 0;

/** Makes the <img> of an image's thumbnail. Its class says whether it has `loaded`, or its last try has `failed`. */
export function makeThumbnail(imageId) {
  const image = el("img", { alt: "", draggable: "false" });
  enqueue(image, { src: `image/${imageId}/small`, failures: 0 });
  return image;
}

function enqueue(image, request) {
  if (waiting.size === 0) setTimeout(loadNext); // by then the caller has put the image in the page
  waiting.set(image, request);
}

function loadNext() {
  for (const image of waiting.keys()) {
    if (!image.isConnected) waiting.delete(image);
  }
  while (loadingCount < MAX_LOADING && waiting.size > 0) {
    const images = [...waiting.keys()];
    load(images.find(isInWindow) ?? images[0]);
  }
}

function isInWindow(image) {
  const { top, bottom } = image.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

async function load(image) {
  const { src, failures } = waiting.get(image);
  waiting.delete(image);
  loadingCount += 1;
  const hasLoaded = await new Promise((resolve) => {
    image.onload = () => resolve(true);
    image.onerror = () => resolve(false);
    image.src = src;
  });
  loadingCount -= 1;
  image.className = hasLoaded ? "loaded" : "failed";
  if (!hasLoaded) {
    image.removeAttribute("src");
    const seconds = Math.min(failures + 1, MAX_SECONDS_BETWEEN_TRIES);
    setTimeout(() => enqueue(image, { src, failures: failures + 1 }), seconds * 1000);
  }
  loadNext();
}
