/** @file The page's entry point: it loads the header and the tabs, and fetches the server's state once a second. */
import { showError } from "./header.js"; // first, so that a tab is in view before its own module draws it
import "./answers-tab.js";
import "./aspects.js";
import "./browse-tab.js";
import "./help.js";
import "./label-tab.js";
import "./review-tab.js";
import "./stand-ins.js";
import "./undo.js";
import { pause } from "./server.js";
import { refreshState } from "./state.js";

const SECONDS_BETWEEN_POLLS = 1;

async function pollForever() {
  while (true) {
    if (!document.hidden) await refreshState().catch(showError);
    await pause(SECONDS_BETWEEN_POLLS);
  }
}

pollForever();
