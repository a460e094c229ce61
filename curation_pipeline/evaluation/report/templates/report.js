// The report has no server: its decisions wait in the browser's storage until they are saved as a file.
{
  const [items, pictures] = ["items", "pictures"].map((id) => JSON.parse(document.getElementById(id).textContent));
  const { project, format } = document.body.dataset, key = `curation review of ${project}`;
  const status = document.getElementById("status");
  let kept = { decisions: {}, unsaved: false }, remembers = true;

  function recall() {
    try { kept = JSON.parse(localStorage.getItem(key)) ?? kept; } catch { remembers = false; }
  }

  function remember() {
    try { localStorage.setItem(key, JSON.stringify(kept)); } catch { remembers = false; }
  }

  // An undo is kept too, so that the next file withdraws what an earlier one said.
  function record({ sample_id, source, row, rater, image_ids, was }, decision) {
    const saved = new Date().toISOString();
    if (remembers) recall();  // another tab may have added some
    kept.decisions[sample_id] = { sample_id, source, row, rater, image_ids, was, ...decision, saved };
    kept.unsaved = true;
    remember();
    return saved;
  }

  function count() {
    status.textContent = `${reviewer.decided.length} of ${items.length} decided${kept.unsaved ? ", not yet saved to a file" : ""}`;
  }

  function save() {
    if (!reviewer.isSettled()) { status.textContent = "Not saved: a fix is not confirmed."; return; }
    const decisions = Object.values(kept.decisions), saved = new Date().toISOString();
    if (!decisions.length) { status.textContent = "Nothing is decided yet."; return; }
    const text = JSON.stringify({ format_version: Number(format), project, saved, decisions }, null, 1);
    const download = `review_decisions-${saved.replace(/\D/g, "")}.json`;
    el("a", { download, href: URL.createObjectURL(new Blob([text], { type: "application/json" })) }).click();
    kept.unsaved = false;
    remember();
    status.textContent = `Saved ${download}. Put it beside the project file and run again.`;
  }

  recall();
  for (const item of items) {
    const earlier = kept.decisions[item.sample_id];
    item.decision = earlier && earlier.action !== "undo" && earlier.was === item.was ? earlier : null;
    for (const picture of item.pictures) picture.src = pictures[picture.src];
  }
  const reviewer = new Reviewer(document.getElementById("reviewer"), record, count);
  reviewer.load(items);
  count();
  document.getElementById("save").addEventListener("click", save);
  onKeys(() => isOnScreen(document.querySelector(".reviewing")) && { s: save });
  window.addEventListener("beforeunload", (event) => { if (kept.unsaved && !remembers) event.preventDefault(); });
}
