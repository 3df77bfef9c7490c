// Fills report.html from its data: the charts, the side-by-side transcripts and the tree list.

const PLOT_OPTIONS = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };

// Lists the failures behind a point of a curve. The point of an averaged curve stands for a range of steps.
function openStep({ x: firstStep, customdata: lastStep = firstStep, data: { meta: { group, metric } } }) {
  updateState({
    group: data.steps.some((step) => step.group !== group) ? group : null,
    stage: data.stage_by_metric[metric],
    step: lastStep > firstStep ? `${firstStep}-${lastStep}` : firstStep,
    penalty: metric.match(/^parts\/penalty\/(.+)/)?.[1],
    order: "cause of failure",
  }, new URLSearchParams());
  getById("trees").scrollIntoView();
}

async function drawChart(chart, figure) {
  // Plotly is compiled only now, so that the rest of the page does not wait for it.
  if (!window.Plotly) document.head.append(createElement("script", {}, getById("plotly").textContent));
  await Plotly.newPlot(chart, figure.data, figure.layout, PLOT_OPTIONS);
  for (const button of chart.querySelectorAll(".modebar-btn")) button.tabIndex = -1;
  const isLinked = (trace) => Object.hasOwn(data.stage_by_metric, trace.meta?.metric);
  chart.classList.toggle("unlinked", !figure.data.some(isLinked));
  chart.on("plotly_click", ({ points: [point] }) => isLinked(point.data) && openStep(point));
}

// A chart is drawn when it comes near the window, one per task, so that the page stays responsive.
// Returns the function that starts the drawing.
function addCharts() {
  const figures = new Map();
  const observer = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      setTimeout(drawChart, 0, target, figures.get(target));
    }
  }, { rootMargin: "300px" });
  for (const { section, figure } of data.figures) {
    const chart = createElement("div", { class: "chart", style: `height: ${figure.layout.height}px` });
    document.querySelector(`[data-section="${section}"]`).append(chart);
    figures.set(chart, figure);
  }
  for (const section of document.querySelectorAll("[data-optional], #curves")) section.hidden = !section.querySelector(".chart");
  return () => figures.keys().forEach((chart) => observer.observe(chart));
}

function showPair() {
  setChildren(getById("stages"), data.pairs[getById("pair").selectedIndex].columns.map(({ stage, team, html }) => {
    const column = createElement("div", { "data-stage": stage }, createElement("h3", {}, team));
    column.insertAdjacentHTML("beforeend", html); // Jinja has rendered and escaped it.
    return column;
  }));
}

const startDrawing = addCharts();
setChildren(getById("pair"), data.pairs.map((pair) => createElement("option", {}, pair.title)));
getById("pair").addEventListener("change", showPair);
getById("pairs").hidden = !data.pairs.length;
if (data.pairs.length) showPair();
for (const link of document.querySelectorAll("nav a")) {
  const section = document.querySelector(link.hash);
  link.hidden = section.hidden;
  // The fragment holds the filters, so a link scrolls without changing it.
  link.addEventListener("click", (event) => {
    event.preventDefault();
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  });
}
Promise.resolve(renderTrees()).finally(() => {
  if (location.hash.includes("=")) getById("trees").scrollIntoView();
  startDrawing();
});
