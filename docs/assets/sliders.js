// Shows the bars that tdref computed for the sliders' setting. No formula lives here.
for (const figure of document.querySelectorAll("figure.sliders")) {
  const { settings, bars } = JSON.parse(figure.dataset.table);
  const [gamma, lam] = figure.querySelectorAll("input");

  const draw = () => {
    for (const input of [gamma, lam]) {
      input.previousElementSibling.value = input.ariaValueText = settings[input.value];
    }
    figure.querySelectorAll(".bars").forEach((chart, which) => {
      bars[gamma.value][lam.value][which].forEach((value, row) => {
        const column = chart.children[row];
        column.style.setProperty("--value", value);
        column.querySelector("b").textContent = String(value).replace("-", "−");
      });
    });
  };
  figure.addEventListener("input", draw);
  draw();
}
