// What the viewer says about a tree's failures, and about the selected action.

// One paragraph on an episode that failed or scored least. Null if every episode did equally well.
function createDiagnosis(diagnosis, tree, showDiagnosis) {
  const { kind, leaf, better, branch, roles } = diagnosis;
  if (!kind && !better) return null;
  const turn = branch.node.turn + 1;
  const score = `${kind ? "The episode failed and scored" : "The episode scored"} ${formatSigned(computeScore(leaf))}`;
  const cause = leaf.cause ?? (better ? describeLargestLoss(leaf, better) : `${kind[0].toUpperCase()}${kind.slice(1)}.`);
  const expected = roles.map((role) => getSample(branch, role).expert_decision).filter((decision) => decision != null);
  const finding = roles.length
    ? `In turn ${turn}, ${formatList(roles)} ${better ? "lost the reward" : "departed from the scripted expert"}.`
    : better ? "The same actions scored differently." : tree.leaves.length > 1 ? "No episode of this tree did better." : null;
  return createElement("p", { class: kind ? "diagnosis" : "diagnosis succeeded" },
    finding && [createElement("b", {}, finding), " "],
    score, better && `, where a sibling scored ${formatSigned(computeScore(better))}`, ". ",
    createElement("span", { class: "cause" }, cause), " ",
    expected.length > 0 && `The expert's decision there is ${formatList(expected.map((decision) => `“${truncateText(decision, 80)}”`))}. `,
    createElement("button", { click: () => showDiagnosis(diagnosis) }, "Show"));
}

function describeLargestLoss(leaf, better) {
  const [name, actual, expected] = compareParts(leaf, better).reduce((worst, row) => (row[3] < worst[3] ? row : worst), [null, 0, 0, 0]);
  return name && `The largest loss is in ${name}: ${formatSigned(actual)} against ${formatSigned(expected)}.`;
}

// The last row is the total, and the last column is coloured by its sign.
function createPartsTable(headings, rows) {
  const createCell = (value, isLast) => {
    const colour = isLast && Math.abs(value) >= 0.005 ? (value < 0 ? "worse" : "better") : "";
    return createElement("td", { class: `number ${colour}` }, formatSigned(value));
  };
  return createElement("table", { class: "parts" },
    createElement("tr", {}, headings.map((text, index) => createElement("th", { class: index ? "number" : "" }, text))),
    rows.map(([name, ...values], index) => createElement("tr", { class: index === rows.length - 1 ? "total" : "" },
      createElement("td", {}, name), values.map((value, column) => createCell(value, column === values.length - 1)))));
}

// A role's prompt, or only the lines at `indices`, with new lines and channels' lines marked.
function createPromptLines(node, role, indices) {
  const [lines, added] = [node.prompts[role].split("\n"), new Set(node.added[role])];
  return (indices ?? [...lines.keys()]).map((index, count) => {
    const channel = node.channels[role]?.[index];
    const line = channel || added.has(index) ? createElement("mark", channel ? { "data-channel": channel } : {}, lines[index]) : lines[index];
    const startsMessage = count > 0 && node.message_starts[role]?.includes(index);
    return [count ? "\n" : "", startsMessage ? createElement("span", { class: "message-start" }, line) : line];
  });
}

function createActionSection(branch) {
  const { node, next } = branch;
  const actions = listRoles(branch).map((role) => {
    const { text, advantage, truncated, decision, expert_decision: expertDecision } = getSample(branch, role);
    return [
      createElement("h4", {}, node.message_starts[role] ? `Chat messages of ${role}` : `Prompt of ${role}`),
      createElement("pre", { class: "prompt" }, createPromptLines(node, role)),
      createElement("h4", {}, `Completion of ${role}`, advantage != null && ` · advantage ${formatSigned(advantage)}`),
      createElement("pre", { class: "completion" }, text),
      truncated && createNote("This completion was truncated at max_new_tokens."),
      expertDecision != null && createNote(`On the same observation, the scripted expert decides: ${expertDecision}`),
      decision === "" && createNote("This completion is not a well-formed action."),
    ];
  });
  const additions = Object.entries(next?.added ?? {}).filter(([, indices]) => indices.length).map(([role, indices]) => [
    createElement("h4", {}, `New in the next prompt of ${role}`),
    createElement("pre", { class: "added" }, createPromptLines(next, role, indices)),
  ]);
  const roleRewards = Object.entries(branch.role_rewards ?? {}).filter(([, value]) => value);
  return createElement("section", { class: "action" },
    createElement("h3", {}, `This action · turn ${node.turn + 1}`),
    createNote("Yellow lines are new since the role's last prompt. A tagged line is news that was delivered to the role."),
    actions, additions,
    branch.excluded
      ? createNote("This action could not be scored, so it enters no loss or mean.")
      : createPartsTable(["Reward for this action", ""], [...Object.entries(branch.parts), ["total", branch.reward]]),
    branch.unjudged && createNote("The LLM judge failed on this tree, so its rewards are the rule-based ones."),
    roleRewards.length > 0 && createNote("Role rewards: ", roleRewards.map(([role, value]) => `${role} ${formatSigned(value)}`).join(", ")));
}
