/**
 * @file Shows a stand-in for any picture in the page that cannot be loaded, and tries again when it may be back.
 *
 * The stand-in is set as `srcset`, which a browser prefers to `src`, so the picture keeps its address.
 */
import { onReconnect } from "./server.js";
import { onState } from "./state.js";

const STAND_IN = "static/unavailable.svg";

let lastCircumstances = "";

function showStandIn({ target }) {
  const handlesItsOwnErrors = target.onerror !== null;
  if (target instanceof HTMLImageElement && !handlesItsOwnErrors && !target.srcset) target.srcset = STAND_IN;
}

function loadPicturesAgain() {
  for (const picture of document.querySelectorAll(`img[srcset="${STAND_IN}"]`)) picture.removeAttribute("srcset");
}

document.addEventListener("error", showStandIn, { capture: true }); // this event does not bubble
onReconnect(loadPicturesAgain);
onState(({ files_version, problems }) => {
  const circumstances = JSON.stringify([files_version, problems]); // a folder that is out of reach is a problem
  if (circumstances !== lastCircumstances) loadPicturesAgain();
  lastCircumstances = circumstances;
});
