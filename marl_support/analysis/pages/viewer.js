// Draws one tree, and selects its branches by mouse or keyboard.

const BOX = { width: 178, height: 36, columnWidth: 200, rowHeight: 43, margin: 10, characters: 29 };
const INITIAL_ROWS = 64;

const getSample = (branch, role) => branch.node.samples[role][branch.choice[role]];
const listRoles = (branch) => Object.keys(branch.choice);
const computeScore = (leaf) => getPath(leaf).reduce((sum, branch) => sum + branch.reward, 0);

// The branches from the root to `branch`.
function getPath(branch) {
  const path = [];
  for (; branch; branch = branch.node.parent) path.unshift(branch);
  return path;
}

// Decompresses a tree, and replaces its indices with references.
async function unpackTree(packed) {
  const stream = new Blob([Uint8Array.from(atob(packed), (character) => character.charCodeAt(0))]).stream();
  const { nodes, diagnoses } = await new Response(stream.pipeThrough(new DecompressionStream("deflate"))).json();
  for (const [nodeIndex, node] of nodes.entries()) {
    for (const [index, branch] of (node.branches ??= []).entries()) {
      Object.assign(branch, { node, id: `${nodeIndex}.${index}`, next: nodes[branch.child], parts: branch.parts ?? {} });
      if (branch.next) branch.next.parent = branch;
    }
  }
  for (const diagnosis of diagnoses) {
    for (const name of ["leaf", "better", "branch"]) diagnosis[name] &&= nodes[diagnosis[name][0]].branches[diagnosis[name][1]];
  }
  const branches = nodes.flatMap((node) => node.branches);
  return { nodes, diagnoses, branches, leaves: branches.filter((branch) => !branch.next && !branch.excluded) };
}

// A wide tree starts collapsed. Nodes come in order of depth, so the shallow forks expand first.
function expandInitialRows(nodes) {
  let rowCount = 1;
  for (const node of nodes) {
    const added = Math.max(0, node.branches.length - 1);
    node.expanded = !node.parent || (node.parent.node.expanded && (added === 0 || rowCount + added <= INITIAL_ROWS));
    if (node.expanded) rowCount += added;
  }
}

// Sets `x` and `y` on every visible branch, and returns those branches.
function computeLayout(root) {
  const visible = [];
  let rowCount = 0;
  const visit = (branch, depth) => {
    const children = branch.next?.expanded ? branch.next.branches : [];
    for (const child of children) visit(child, depth + 1);
    branch.x = BOX.margin + depth * BOX.columnWidth;
    branch.y = children.length ? (children[0].y + children.at(-1).y) / 2 : BOX.margin + rowCount++ * BOX.rowHeight;
    visible.push(branch);
  };
  for (const branch of root.branches) visit(branch, 0);
  return visible;
}

function getColour(advantage, maxAdvantage) {
  if (advantage == null) return "#eef0f3";
  const saturated = advantage < 0 ? [240, 149, 90] : [98, 174, 224];
  const strength = Math.abs(advantage) / maxAdvantage;
  return `rgb(${saturated.map((channel) => Math.round(255 + (channel - 255) * strength))})`;
}

function formatEnding(branch) {
  if (branch.excluded) return "excluded";
  if (branch.next?.failed) return "call failed";
  if (branch.next) return branch.next.expanded ? "" : `+${branch.next.branches.length} more`;
  return `${{ true: "✓ ", false: "✗ " }[branch.success] ?? ""}${formatSigned(computeScore(branch))}`;
}

function createBox(branch, maxAdvantage, isSelected, select) {
  const roles = listRoles(branch);
  const text = roles.map((role) => getSample(branch, role).text).join(" | ");
  const drawCount = branch.weight > 1 ? ` ×${branch.weight}` : "";
  const heading = `turn ${branch.node.turn + 1} · ${roles.length > 1 ? `${roles.length} roles` : truncateText(roles[0], 10)}${drawCount}`;
  const attributes = {
    class: isSelected ? "branch selected" : "branch",
    transform: `translate(${branch.x} ${branch.y})`,
    tabindex: isSelected ? 0 : -1,
    role: "button",
    "aria-pressed": isSelected,
    "data-branch": branch.id,
    click: () => select(branch),
    keydown: (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), select(branch)),
  };
  return createElement("g", attributes,
    createElement("title", {}, `${text}\nreward ${formatSigned(branch.reward)}, return ${formatSigned(branch.value)}`),
    createElement("rect", { width: BOX.width, height: BOX.height, rx: 5, fill: getColour(branch.advantage, maxAdvantage) }),
    createElement("text", { x: 7, y: 14, class: "heading" }, heading),
    branch.advantage != null && createElement("text", { x: BOX.width - 7, y: 14, "text-anchor": "end" }, formatSigned(branch.advantage)),
    createElement("svg", { width: BOX.width - 4, height: BOX.height }, createElement("text", { x: 7, y: 29 }, truncateText(text, BOX.characters))),
    createElement("text", { x: BOX.width + 6, y: 22, class: "heading" }, formatEnding(branch)));
}

function createEdge(branch, isFollowed) {
  const parent = branch.node.parent;
  const [left, top, bottom] = [parent.x + BOX.width, parent.y + BOX.height / 2, branch.y + BOX.height / 2];
  const middle = (left + branch.x) / 2;
  const d = `M${left} ${top}C${middle} ${top} ${middle} ${bottom} ${branch.x} ${bottom}`;
  return createElement("path", { d, class: isFollowed ? "followed" : "" });
}

// The branch that each key leads to from `branch`.
function mapKeysToBranches(branch, visible) {
  const column = visible.filter((other) => other.x === branch.x);
  return {
    ArrowLeft: branch.node.parent,
    ArrowRight: branch.next?.branches[0],
    ArrowUp: column[column.indexOf(branch) - 1],
    ArrowDown: column[column.indexOf(branch) + 1],
    Home: getPath(branch)[0],
    End: findWorstEnd(branch),
  };
}

function findWorstEnd(branch) {
  while (branch.next?.branches.length) branch = branch.next.branches.reduce((worst, other) => (other.value < worst.value ? other : worst));
  return branch;
}

// It opens on `branchId`, or else on the action behind a failure of kind `cause`, or else on the first diagnosis.
async function showTree(host, title, packed, { cause, branchId, onSelect } = {}) {
  const request = (host.latestRequest = {});
  const tree = await unpackTree(packed);
  if (host.latestRequest !== request) return;
  const heading = createElement("h3", {}, title);
  if (!tree.branches.length) return void setChildren(host, heading, "A judge or API call failed on the first action.");
  const advantages = tree.branches.map((branch) => branch.advantage).filter((advantage) => advantage != null);
  const maxAdvantage = advantages.reduce((largest, advantage) => Math.max(largest, Math.abs(advantage)), 0.1);
  const legend = createNote("Click an action, or use the arrow keys. Each episode ends in its score. ",
    tree.branches.some((branch) => branch.weight > 1) && "×n marks n draws with the same decision. ",
    advantages.length > 0 && [`Colour is advantage: ${formatSigned(-maxAdvantage)} `, createElement("span", { class: "scale" }),
      ` ${formatSigned(maxAdvantage)}. Grey has no loss.`]);
  const [canvas, panel] = [createElement("div", { class: "canvas", keydown }), createElement("div", { class: "detail" })];
  let diagnosis = tree.diagnoses.find(({ kind }) => kind === cause) ?? tree.diagnoses[0];
  let [selected, visible] = [null, []];
  const showDiagnosis = (chosen) => select((diagnosis = chosen).branch);
  setChildren(host, heading, tree.diagnoses.map((each) => createDiagnosis(each, tree, showDiagnosis)), legend, canvas, panel);
  expandInitialRows(tree.nodes);

  function keydown(event) {
    const targets = mapKeysToBranches(selected, visible);
    if (!Object.hasOwn(targets, event.key) || event.altKey || event.metaKey || event.ctrlKey) return;
    event.preventDefault();
    if (targets[event.key]) select(targets[event.key]);
  }

  function select(branch) {
    render(branch);
    onSelect?.(branch.id);
  }

  function render(branch) {
    selected = branch;
    const [leaf, other] = chooseEpisodes(branch, diagnosis, tree);
    const followed = getPath(leaf);
    for (const { next } of followed) if (next) next.expanded = true;
    visible = computeLayout(tree.nodes[0]);
    const getExtent = (axis) => visible.reduce((largest, each) => Math.max(largest, each[axis]), 0);
    const hadFocus = canvas.contains(document.activeElement);
    canvas.replaceChildren(createElement("svg", { width: getExtent("x") + BOX.width + 75, height: getExtent("y") + BOX.height + BOX.margin },
      visible.filter((each) => each.node.parent).map((each) => createEdge(each, followed.includes(each))),
      visible.map((each) => createBox(each, maxAdvantage, each === branch, select))));
    if (hadFocus) canvas.querySelector(".selected").focus({ preventScroll: true });
    const clamp = (offset, start, size, extent) => Math.min(Math.max(offset, start + size - extent), start - BOX.margin);
    canvas.scrollTo(
      clamp(canvas.scrollLeft, branch.x, BOX.width + BOX.columnWidth / 2, canvas.clientWidth),
      clamp(canvas.scrollTop, branch.y, 2 * BOX.rowHeight, canvas.clientHeight));
    panel.replaceChildren(createActionSection(branch), createComparisonSection(leaf, other, diagnosis, tree));
    for (const prompt of panel.querySelectorAll(".prompt:has(mark)")) {
      prompt.scrollTop = prompt.querySelector("mark[data-channel]")?.offsetTop ?? prompt.scrollHeight;
    }
  }

  render(tree.branches.find((branch) => branch.id === branchId) ?? diagnosis?.branch ?? tree.branches[0]);
}
