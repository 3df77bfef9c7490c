// The list of trees that match the filters, the counts of their failures, and the selected tree's viewer.

const PAGE_SIZE = 100;
const NO_FAILURE = "no failure";
const storedCount = data.steps.reduce((sum, step) => sum + step.trees, 0);
const hasSeveralRuns = new Set(data.steps.map((step) => step.run)).size > 1;
const listView = { query: null, limit: PAGE_SIZE };

function countCauses(entries) {
  const counts = new Map();
  for (const [cause, count] of entries) counts.set(cause, (counts.get(cause) ?? 0) + count);
  return new Map([...counts].sort((a, b) => b[1] - a[1]));
}

// The causes of failure among the matching trees. They are counted over all stored trees where the filters allow.
function renderFailures(state) {
  const others = new URLSearchParams([...state].filter(([name]) => name !== "cause"));
  const countsStored = [...others.keys()].every((name) => STEP_FILTERS.has(name) || !FILTERS.has(name));
  const sources = countsStored
    ? data.steps.filter((step) => matchesFilters(step, others, STEP_FILTERS))
    : data.trees.filter((tree) => matchesFilters(tree, others)).map((tree) => ({ trees: 1, causes: Object.fromEntries(tree.causes.map((cause) => [cause, 1])) }));
  const counts = countCauses(sources.flatMap((source) => Object.entries(source.causes)));
  const total = formatCount(sources.reduce((sum, source) => sum + source.trees, 0), countsStored ? "stored tree" : "listed tree");
  const focusedCause = getById("failures").querySelector(":focus")?.value;
  const buttons = [...counts].map(([cause, count]) => {
    const isPressed = state.get("cause") === cause;
    const click = () => updateState({ cause: isPressed ? null : cause });
    return createElement("button", { click, value: cause, "aria-pressed": isPressed }, `${cause}: ${count.toLocaleString("en")}`);
  });
  setChildren(getById("failures"), sources.length > 0
    && createNote(counts.size ? `Trees with a failed episode, by cause, among ${total}: ` : `No episode failed in ${total}.`, buttons));
  buttons.find((button) => button.value === focusedCause)?.focus();
  return counts;
}

// Each matching tree, with its cause when the list is grouped. A tree with two causes is under the commoner.
function listEntries(state, causeCounts) {
  const order = ORDERS.has(state.get("order")) ? state.get("order") : DEFAULT_ORDER;
  const trees = data.trees.filter((tree) => matchesFilters(tree, state)).sort(ORDERS.get(order));
  if (order !== "cause of failure") return trees.map((tree) => ({ tree }));
  const causes = state.has("cause") ? [state.get("cause")] : [...causeCounts.keys(), NO_FAILURE];
  const entries = trees.map((tree) => ({ tree, cause: causes.find((cause) => tree.causes.includes(cause)) ?? NO_FAILURE }));
  return entries.sort((a, b) => causes.indexOf(a.cause) - causes.indexOf(b.cause));
}

function createTreeButton(tree, isCurrent) {
  const source = [hasSeveralRuns && tree.run, tree.team ?? `${tree.stage} step ${tree.step}`].filter(Boolean).join(" · ");
  const attributes = { click: () => updateState({ tree: tree.key }), "aria-current": isCurrent, tabindex: isCurrent ? 0 : -1 };
  return createElement("button", attributes,
    createElement("b", {}, `#${tree.tree} · ${source} · ${tree.outcome}`),
    createElement("span", {}, [tree.score != null && `score ${formatSigned(tree.score)}`, ...Object.values(tree.labels).slice(0, 2)].filter(Boolean).join(" · ")),
    createElement("span", { class: "worse" }, [...(tree.causes.length ? tree.causes : tree.penalties).slice(0, 2), ...tree.flags].join(", ")));
}

function renderList(entries, current) {
  const list = getById("list");
  const [hadFocus, scrollTop] = [list.contains(document.activeElement), list.scrollTop];
  listView.limit = Math.max(listView.limit, entries.indexOf(current) + 1);
  setChildren(list, entries.slice(0, listView.limit).map((entry, index) => [
    entry.cause !== entries[index - 1]?.cause && createElement("h4", {}, entry.cause),
    createTreeButton(entry.tree, entry === current),
  ]));
  list.scrollTop = scrollTop;
  const button = list.querySelector("[aria-current=true]");
  if (hadFocus) button?.focus({ preventScroll: true });
  if (button) list.scrollTop = Math.min(Math.max(scrollTop, button.offsetTop + button.offsetHeight - list.clientHeight), button.offsetTop - 30);
  const more = getById("more");
  more.hidden = entries.length <= listView.limit;
  more.textContent = `Show more (${(entries.length - listView.limit).toLocaleString("en")} left)`;
  more.onclick = () => {
    listView.limit += PAGE_SIZE;
    renderList(entries, current);
  };
}

function renderTrees() {
  const state = readState();
  for (const updateControl of controlUpdaters) updateControl(state);
  const query = String(new URLSearchParams([...state].filter(([name]) => !["tree", "branch"].includes(name))));
  if (query !== listView.query) Object.assign(listView, { query, limit: PAGE_SIZE });
  getById("clear").disabled = !query;
  const entries = listEntries(state, renderFailures(state));
  const requested = state.get("tree");
  const current = requested == null ? entries[0] : entries.find(({ tree }) => [tree.key, String(tree.tree)].includes(requested));
  renderList(entries, current ?? entries[0]);
  const contents = data.trees.length < storedCount
    ? `This file holds a sample of ${data.trees.length.toLocaleString("en")} of the ${formatCount(storedCount, "stored tree")}, `
      + "which favours each step's failures and extreme scores. The rest are in rollouts/."
    : `This file holds all ${formatCount(storedCount, "stored tree")}.`;
  getById("sampled").textContent = `${contents} The filters match ${entries.length.toLocaleString("en")}.`;
  const viewer = getById("viewer");
  if (!current) {
    viewer.latestRequest = null;
    return void setChildren(viewer, createNote(requested == null ? "No tree matches." : `Tree ${requested} is not among the matching trees in this file.`));
  }
  const { tree, cause = state.get("cause") ?? undefined } = current;
  const onSelect = (branch) => history.replaceState(null, "", `#${new URLSearchParams({ ...Object.fromEntries(state), tree: tree.key, branch })}`);
  const title = `Tree ${tree.tree} · ${hasSeveralRuns ? `${tree.run} · ` : ""}${tree.title}`;
  return showTree(viewer, title, tree.packed, { cause, branchId: state.get("branch"), onSelect });
}

function focusViewer() {
  getById("viewer").scrollIntoView();
  getById("viewer").querySelector(".selected")?.focus({ preventScroll: true });
}

getById("list").addEventListener("keydown", (event) => {
  const buttons = [...getById("list").querySelectorAll("button")];
  const index = buttons.indexOf(event.target);
  const targets = { ArrowUp: buttons[index - 1], ArrowDown: buttons[index + 1], Home: buttons[0], End: buttons.at(-1) };
  if (!Object.hasOwn(targets, event.key)) return;
  event.preventDefault();
  targets[event.key]?.click();
});
document.addEventListener("keydown", (event) => {
  if (event.target.matches("select") || event.altKey || event.metaKey || event.ctrlKey) return;
  if (event.key.toLowerCase() === "t") focusViewer();
  if (event.key.toLowerCase() === "l") getById("list").querySelector("[aria-current=true]")?.focus();
});
getById("skip").addEventListener("click", focusViewer);
window.addEventListener("popstate", renderTrees);
