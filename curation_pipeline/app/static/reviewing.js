// The report's review, with each decision sent to the server as it is made.
import { $, ask, latestOnly, onState } from "./state.js";

const askReview = latestOnly();
let seen = null, more = 0;

const record = async ({ sample_id, was }, decision) => (await ask("decide", { sample_id, was, ...decision })).saved;
const reviewer = new Reviewer($("reviewer"), record, () => { if (!reviewer.current && more) seen = null; });

window.addEventListener("hashchange", () => { seen = null; });
window.addEventListener("focus", () => { seen = null; });  // another tab may have decided some
onState(async (state) => {
  if ($("review").hidden || reviewer.busy || reviewer.draft != null || seen === String(state.review_version)) return;
  seen = String(state.review_version);
  try {
    const review = await askReview("review");
    if (!review) return;
    if (reviewer.busy || reviewer.draft != null) { seen = null; return; }
    more = review.more;
    $("review-note").textContent = [
      review.note, more > 0 && `${more.toLocaleString("en")} more follow once these are decided.`,
      review.items.length > 0 && !state.cannot_save
        && "Each decision is saved at once, and the next run applies it. Your own files stay as they are.",
    ].filter(Boolean).join(" ");
    reviewer.load(review.items);
  } catch (error) {
    fill($("review-note"), el("span", { class: "problem" }, error.message));
  }
});
