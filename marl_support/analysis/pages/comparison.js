// Compares two episodes of a tree: every action from their fork to their ends, and every reward part.

const MAX_DIFF_LENGTH = 1500;
const MAX_LISTED_EPISODES = 100;

function countSharedBranches(leaf, other) {
  const otherPath = new Set(getPath(other));
  return getPath(leaf).filter((branch) => otherPath.has(branch)).length;
}

// The other episodes, those that fork from `leaf` last first, and then by the gap in score.
function listSiblingEpisodes(leaf, tree) {
  const score = computeScore(leaf);
  return tree.leaves.filter((other) => other !== leaf)
    .map((other) => ({ other, shared: countSharedBranches(leaf, other), gap: Math.abs(computeScore(other) - score) }))
    .sort((a, b) => b.shared - a.shared || b.gap - a.gap)
    .slice(0, MAX_LISTED_EPISODES).map(({ other }) => other);
}

// The last branch of an episode through `branch`, and that of the episode to compare it with.
function chooseEpisodes(branch, diagnosis, tree) {
  if (diagnosis?.better && getPath(diagnosis.leaf).includes(branch)) return [diagnosis.leaf, diagnosis.better];
  if (diagnosis?.better && getPath(diagnosis.better).includes(branch)) return [diagnosis.better, diagnosis.leaf];
  const leaf = diagnosis && getPath(diagnosis.leaf).includes(branch) ? diagnosis.leaf : findWorstEnd(branch);
  return [leaf, listSiblingEpisodes(leaf, tree)[0]];
}

// Index pairs of a longest common subsequence of two arrays of strings.
function findCommonSubsequence(left, right) {
  const lengths = Array.from({ length: left.length + 1 }, () => new Uint16Array(right.length + 1));
  for (let i = left.length - 1; i >= 0; i--) {
    for (let j = right.length - 1; j >= 0; j--) {
      lengths[i][j] = left[i] === right[j] ? lengths[i + 1][j + 1] + 1 : Math.max(lengths[i + 1][j], lengths[i][j + 1]);
    }
  }
  const pairs = [];
  for (let [i, j] = [0, 0]; i < left.length && j < right.length;) {
    if (left[i] === right[j]) pairs.push([i++, j++]);
    else if (lengths[i + 1][j] >= lengths[i][j + 1]) i++;
    else j++;
  }
  return pairs;
}

// `text`, with the words that `other` lacks marked.
function markDifferingWords(text, other) {
  const [words, otherWords] = [text, other].map((each) => each.match(/[\p{L}\p{N}_-]+|[^]/gu) ?? []);
  if (Math.max(words.length, otherWords.length) > MAX_DIFF_LENGTH) return text;
  const common = new Set(findCommonSubsequence(words, otherWords).map(([index]) => index));
  return words.map((word, index) => (common.has(index) ? word : createElement("mark", {}, word)));
}

// Rows of two actions. Those with the same decision share a row, and those between them are paired in order.
function alignActions(leaf, other) {
  const fork = countSharedBranches(leaf, other);
  const [left, right] = [leaf, other].map((end) => getPath(end).slice(fork)
    .flatMap((branch) => listRoles(branch).map((role) => ({ branch, role, ...getSample(branch, role) }))));
  const getKeys = (actions) => actions.map(({ role, decision, text }) => `${role}\n${decision ?? text}`);
  const rows = [];
  let [i, j] = [0, 0];
  for (const [nextI, nextJ] of [...findCommonSubsequence(getKeys(left), getKeys(right)), [left.length, right.length]]) {
    while (i < nextI || j < nextJ) rows.push([i < nextI ? left[i++] : null, j < nextJ ? right[j++] : null]);
    if (i < left.length) rows.push([left[i++], right[j++]]);
  }
  return rows;
}

// For each reward part: its name, its total in each episode, and the difference. The largest gap is first.
function compareParts(leaf, other) {
  const totals = new Map();
  for (const [side, end] of [leaf, other].entries()) {
    for (const [name, value] of getPath(end).flatMap((branch) => Object.entries(branch.parts))) {
      if (!totals.has(name)) totals.set(name, [0, 0]);
      totals.get(name)[side] += value;
    }
  }
  return [...totals].map(([name, [here, there]]) => [name, here, there, here - there]).sort((a, b) => Math.abs(b[3]) - Math.abs(a[3]));
}

function createComparison(leaf, other, diagnosis) {
  const createCell = (action, counterpart) => {
    if (!action) return createElement("td");
    const isFaulty = action.branch === diagnosis?.branch && diagnosis.roles.includes(action.role);
    return createElement("td", { class: isFaulty ? "faulty" : "" },
      createElement("b", {}, `turn ${action.branch.node.turn + 1} · ${action.role}`),
      createElement("code", {}, markDifferingWords(action.text, counterpart?.role === action.role ? counterpart.text : "")));
  };
  const rows = alignActions(leaf, other).map(([left, right]) =>
    createElement("tr", { class: left?.role === right?.role && left?.text === right?.text ? "same" : "differs" },
      createCell(left, right), createCell(right, left)));
  const [score, otherScore] = [leaf, other].map(computeScore);
  const createCause = (end) => createElement("td", { class: "worse" }, end.cause);
  return [
    createElement("table", { class: "actions" },
      createElement("tr", {}, createElement("th", {}, `Here ${formatEnding(leaf)}`), createElement("th", {}, `Sibling ${formatEnding(other)}`)),
      rows, Boolean(leaf.cause || other.cause) && createElement("tr", {}, createCause(leaf), createCause(other))),
    createPartsTable(["Whole episode", "here", "sibling", "gap"], [...compareParts(leaf, other), ["score", score, otherScore, score - otherScore]]),
  ];
}

function createComparisonSection(leaf, other, diagnosis, tree) {
  const createSection = (...children) => createElement("section", { class: "sibling" }, createElement("h3", {}, "Against a sibling episode"), children);
  if (!other) return createSection(createNote("This tree has no other episode."));
  if (!tree.leaves.includes(leaf)) return createSection(createNote("This episode has no score to compare."));
  const siblings = [...new Set([other, ...listSiblingEpisodes(leaf, tree)])];
  const comparison = createElement("div", {}, createComparison(leaf, other, diagnosis));
  const change = (event) => setChildren(comparison, createComparison(leaf, siblings[event.target.selectedIndex], diagnosis));
  const createOption = (end) => {
    const fork = getPath(end)[countSharedBranches(leaf, end)];
    return createElement("option", {}, `Turn ${fork.node.turn + 1}, branch ${fork.node.branches.indexOf(fork) + 1}: ${formatEnding(end)}`);
  };
  return createSection(createNote(createElement("select", { change, "aria-label": "Sibling" }, siblings.map(createOption))), comparison);
}
