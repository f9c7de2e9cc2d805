// Which rows are listed: filters, their groups' scores, and saving them as a list.
const MOST_CHOICES = 200;
const filters = new Map();  // by column: a test of one value
const shownColumns = review.columns.filter((column) => column.metric === "iou" || column.metric === "mae" || column.rating);

function choicesOf(column) {
  const values = [...new Set(column.values)];
  const isNumeric = values.every((value) => value === null || typeof value === "number");
  if (isNumeric && (!column.group || values.length > 12)) return null;
  return values.sort((a, b) => String(a).localeCompare(String(b), undefined, { numeric: true }));
}

// A range for numbers, a menu for a few texts, and a search for many.
function filterInputs(column, setTest, chosen) {
  const choices = choicesOf(column);
  if (!choices) {
    const [low, high] = ["from", "to"].map((placeholder) =>
      element("input", { type: "number", step: "any", placeholder, ariaLabel: `${column.title} ${placeholder}` }));
    low.oninput = high.oninput = () => setTest((value) =>
      (low.value === "" || (value !== null && value >= low.valueAsNumber))
      && (high.value === "" || (value !== null && value <= high.valueAsNumber)));
    return [low, high];
  }
  if (choices.length > MOST_CHOICES) {
    const text = element("input", { type: "search", ariaLabel: column.title, value: chosen ?? "" });
    text.oninput = () => setTest((value) => String(value).toLowerCase().includes(text.value.toLowerCase()));
    return [text];
  }
  const menu = element("select", { ariaLabel: column.title }, ...choices.map((value) => new Option(formatted(value))));
  menu.selectedIndex = Math.max(choices.indexOf(chosen), 0);
  menu.oninput = () => setTest((value) => value === choices[menu.selectedIndex]);
  return [menu];
}

function addFilter(column, chosen) {
  filters.get(column)?.control.remove();
  const filter = { test: () => true };
  const inputs = filterInputs(column, (test) => { filter.test = test; list(); }, chosen);
  const remove = element("button", { ariaLabel: `Remove the filter on ${column.title}` }, "×");
  filter.control = element("span", { className: "filter" }, column.title, ...inputs, remove);
  remove.onclick = () => { filters.delete(column); filter.control.remove(); list(); };
  filters.set(column, filter);
  byId("filters").append(filter.control);
  inputs[0].oninput();
}

function selectedRows() {
  const wanted = byId("search").value.toLowerCase();
  const tests = [...filters].map(([column, { test }]) => (row) => test(column.values[row]));
  return [...review.names.keys()].filter((row) =>
    review.names[row].toLowerCase().includes(wanted) && tests.every((test) => test(row)));
}

function meanOf(column, rows) {
  const values = rows.map((row) => column.values[row]).filter((value) => value !== null);
  return values.length ? (values.reduce((a, b) => a + b) / values.length).toFixed(3) : "none";
}

function groupTable(column, rows) {
  const groups = new Map();
  for (const row of rows) groups.get(column.values[row])?.push(row) ?? groups.set(column.values[row], [row]);
  const largest = [...groups].sort(([, a], [, b]) => b.length - a.length).slice(0, MOST_CHOICES);
  const header = [column.title, "images", ...shownColumns.map((each) => each.title)];
  return element("table", {},
    element("thead", {}, element("tr", {}, ...header.map((title) => element("th", {}, title)))),
    element("tbody", {}, ...largest.map(([value, members]) => element("tr", {},
      element("th", {}, element("button", { className: "link", onclick: () => addFilter(column, value) }, formatted(value))),
      ...[members.length, ...shownColumns.map((each) => meanOf(each, members))].map((cell) => element("td", {}, cell))))));
}

function pathOf(role, row) {
  const paths = review.paths[role];
  return paths?.files[row] ? paths.folder + paths.files[row] : "";
}

function saveList(rows) {
  const roles = ["image", "mask"].filter((role) => review.paths[role]);
  const line = (row) => roles.map((role) => `"${pathOf(role, row).replaceAll('"', '""')}"`).join(",");
  const text = [roles.join(","), ...rows.filter((row) => pathOf("image", row)).map(line), ""].join("\n");
  element("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: "selection.csv" }).click();
}
