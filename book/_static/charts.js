// Draws each interactive figure in place of its static image.
const AXIS_WIDTH = 105; // pixels beside the plot

for (const element of document.querySelectorAll("div.chart")) {
  const figure = element.closest("figure");
  const specification = JSON.parse(element.dataset.specification);
  specification.config.view.continuousWidth = figure.clientWidth - AXIS_WIDTH;
  vegaEmbed(element, specification, { actions: false, renderer: "svg" }).then(() =>
    figure.classList.add("is-interactive"),
  );
}
