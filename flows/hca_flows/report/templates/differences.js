// The table of each method minus a chosen one.
function showDifferences() {
  const reference = byId("reference").value;
  const rows = Object.keys(differences).filter((method) => method !== reference).map((method) => {
    const cells = Object.keys(titles).map((name) => {
      const [difference, margin] = differences[method][reference][name];
      const isClear = margin !== null && Math.abs(difference) > margin;
      const isBetter = difference > 0 !== lowerIsBetter.includes(name);
      return element("td", { className: isClear ? (isBetter ? "good" : "bad") : "" },
        `${difference < 0 ? "−" : "+"}${Math.abs(difference).toFixed(3)} `,
        element("small", {}, margin === null ? "" : `± ${margin.toFixed(3)}`));
    });
    return element("tr", {}, element("th", {}, method), ...cells);
  });
  document.querySelector("#differences tbody").replaceChildren(...rows);
}

if (byId("reference")) {
  byId("reference").append(...Object.keys(differences).map((method) => new Option(method, method)));
  byId("reference").oninput = showDifferences;
  showDifferences();
}
