// The tree list's filters. Their state is the URL's fragment, so that Back works and a view can be linked to.

const getById = (id) => document.getElementById(id);
const data = JSON.parse(getById("data").textContent);
const listDistinct = (values) => [...new Set(values)].sort(new Intl.Collator("en", { numeric: true }).compare);
const readState = () => new URLSearchParams(location.hash.slice(1));

const compareScores = (a, b) => (a.score ?? Infinity) - (b.score ?? Infinity) || 0;
const ORDERS = new Map([
  ["widest spread of scores", (a, b) => b.spread - a.spread],
  ["cause of failure", compareScores],
  ["lowest score", compareScores],
  ["highest score", (a, b) => (b.score ?? -Infinity) - (a.score ?? -Infinity) || 0],
  ["step", (a, b) => a.step - b.step],
]);

// These also apply to `data.steps`, which counts the trees that the file does not hold.
const STEP_FILTERS = new Map([
  ["group", (tree) => [tree.group]],
  ["run", (tree) => [tree.run]],
  ["stage", (tree) => [tree.team ?? tree.stage]],
  ["step", (tree) => (tree.team ? [] : [String(tree.step)])],
]);
// Each filter's name, and a function that lists a tree's values for it.
const FILTERS = new Map([
  ...STEP_FILTERS,
  ["outcome", (tree) => [tree.outcome]],
  ["cause", (tree) => tree.causes],
  ["faulty_role", (tree) => tree.faulty_roles],
  ["penalty", (tree) => tree.penalties],
  ["delivered", (tree) => tree.channels],
  ["flag", (tree) => tree.flags],
]);
for (const label of listDistinct(data.trees.flatMap((tree) => Object.keys(tree.labels)))) {
  const isReserved = FILTERS.has(label) || ["order", "tree", "branch"].includes(label);
  FILTERS.set(isReserved ? `${label}_label` : label, (tree) => (Object.hasOwn(tree.labels, label) ? [tree.labels[label]] : []));
}

// `step` also takes a range such as 12-14, which is what a point of an averaged curve stands for.
function matchesFilters(tree, state, filters = FILTERS) {
  return [...state].every(([name, value]) => {
    const range = name === "step" && value.match(/^(\d+)-(\d+)$/);
    if (range) return tree.step >= Number(range[1]) && tree.step <= Number(range[2]);
    return !filters.has(name) || filters.get(name)(tree).includes(value);
  });
}

// A null value removes its name. A change of filter or order also drops the selected tree.
function updateState(changes, base = readState()) {
  for (const name of ["tree", "branch"]) base.delete(name);
  for (const [name, value] of Object.entries(changes)) {
    if (value == null) base.delete(name);
    else base.set(name, value);
  }
  if (String(base) !== String(readState())) history.pushState(null, "", `#${base}`);
  return renderTrees();
}

// Returns a function that shows a state in the control. A filter that excludes nothing is hidden until set.
function addControl(name, label, defaultText, values, isUseful) {
  const change = () => updateState({ [name]: select.selectedIndex ? select.value : null });
  const createOption = (value) => createElement("option", { value }, value);
  const select = createElement("select", { name, change, autocomplete: "off" }, [defaultText, ...values].map(createOption));
  const control = createElement("label", {}, `${label} `, select);
  getById("filters").append(control);
  return (state) => {
    const value = state.get(name);
    if (value != null && !values.includes(value)) {
      values.push(value);
      select.append(createOption(value));
    }
    select.selectedIndex = values.indexOf(value) + 1;
    control.hidden = !isUseful && value == null;
  };
}

const controlUpdaters = [...FILTERS].map(([name, listValues]) => {
  const values = listDistinct(data.trees.flatMap(listValues));
  const isUseful = data.trees.some((tree) => listValues(tree).length < values.length);
  return addControl(name, name.replaceAll("_", " "), "any", values, isUseful);
});
const [DEFAULT_ORDER, ...otherOrders] = ORDERS.keys();
controlUpdaters.push(addControl("order", "sort by", DEFAULT_ORDER, otherOrders, true));
getById("filters").append(createElement("button", { id: "clear", click: () => updateState({}, new URLSearchParams()) }, "Clear filters"));
