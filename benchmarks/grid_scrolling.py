"""Scrolls the app's grid in a real browser, for `app_speed.py`. Times are by the page's own clock."""

import statistics

from app_client import Client

from curation_pipeline_tests.support import browsers

# A steady scroll through the start of the grid, then jumps into its second half, where no thumbnail is cached, and last
# a drag of the scroll bar from end to end.
_SCROLL = """
const done = arguments[0];
const nextFrame = () => new Promise(requestAnimationFrame);
const requestCount = (name) => performance.getEntriesByType("resource").filter((it) => it.name.includes(name)).length;
const scrollToShare = (share) => scrollTo(0, share * document.documentElement.scrollHeight);
let nodes = 0;

async function untilAllInViewShow() {
  const isInView = ({ top, bottom }) => bottom > 0 && top < innerHeight;
  while (true) {
    await nextFrame();
    const tiles = [...document.querySelectorAll("#grid [role=option]")];
    const inView = tiles.filter((tile) => isInView(tile.getBoundingClientRect()));
    if (inView.length > 0 && inView.every((tile) => tile.querySelector("img.loaded"))) return;
  }
}

async function frameTimes(frameCount, step) {
  const times = [];
  let last = await nextFrame();
  for (let frame = 1; frame <= frameCount; frame += 1) {
    step(frame / frameCount);
    const now = await nextFrame();
    times.push(now - last);
    last = now;
    nodes = Math.max(nodes, document.getElementsByTagName("*").length);
  }
  return times;
}

(async () => {
  performance.setResourceTimingBufferSize(1e6);
  await untilAllInViewShow();
  const steady = await frameTimes(240, () => scrollBy(0, 50));
  const jumps = [];
  for (const share of [0.55, 0.9, 0.62, 0.83, 0.69, 1, 0.76]) {
    const started = performance.now();
    scrollToShare(share);
    await untilAllInViewShow();
    jumps.push(performance.now() - started);
  }
  performance.clearResourceTimings();
  const drag = await frameTimes(120, (share) => scrollToShare(1 - share));
  await untilAllInViewShow();
  done({ steady, jumps, drag, nodes, pages: requestCount("api/images"), thumbnails: requestCount("/small") });
})();
"""


def scroll_figures(client: Client, browser_name: str) -> dict[str, float]:
    """Opens the grid in a new browser, scrolls it, and returns each figure by its title."""
    browser = browsers.START_BY_NAME[browser_name]()
    try:
        browser.set_script_timeout(600)
        browser.get(client.page_address)
        measured = browser.execute_async_script(_SCROLL)
    finally:
        browser.quit()
    return {
        "A frame of a steady scroll, mean ms": statistics.mean(measured["steady"]),
        "The same, 95th percentile": statistics.quantiles(measured["steady"], n=20)[-1],
        "From a jump until all pictures in view show, median ms": statistics.median(measured["jumps"]),
        "A frame of a drag from end to end in 120 frames, mean ms": statistics.mean(measured["drag"]),
        "Pages fetched in that drag": measured["pages"],
        "Thumbnails fetched in that drag": measured["thumbnails"],
        "Most elements in the page": measured["nodes"],
    }
