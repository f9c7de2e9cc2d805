// The list of images, a page at a time.
const PAGE_ROWS = 24;
const ORDERS = [
  ...review.columns.filter((column) => !column.group).map(({ title, values, worst }) =>
    ({ title: `${title}, ${worst === "high" ? "highest" : "lowest"} first`, values, sign: worst === "high" ? -1 : 1 })),
  { title: "name", values: review.names, sign: 1 },
];
const groupColumns = review.columns.filter((column) => column.group && choicesOf(column));
let [selected, listed, start] = [[], [], 0];

function caption(row, method) {
  const columns = shownColumns.filter((column) => column.method === method && column.values[row] !== null);
  return columns.map((column) => `${titles[column.metric]} ${column.values[row].toFixed(3)}`).join(" · ");
}

function card(row, offset) {
  const chosen = byId("view").value;
  const panels = hasLayer("image") ? [["photo", 0]] : [];
  if (chosen === "errors" && review.methods.length === 1 && hasLayer("image")) panels.push(["cut-out", 0]);
  review.methods.forEach((_, m) => panels.push([chosen === "difference" && !m ? "map" : chosen, m]));
  const rating = review.columns.find((column) => column.rating);
  const article = element("article", {},
    element("h3", {}, element("span", {}, review.names[row]),
      element("small", {}, rating ? `${rating.title} ${rating.values[row]?.toFixed(2)}` : "")),
    element("div", { className: "panels" }, ...panels.map(([name, m]) => {
      const tab = TABS.findIndex((each) => each.name === name && each.m === m);
      const open = () => view({ rows: listed, position: start + offset, tab });
      return element("figure", {},
        element("button", { onclick: open, ariaLabel: `Open ${review.names[row]}` }, picture(name, row, m, 420)),
        element("figcaption", {}, element("b", {}, TABS[tab].title), name === chosen ? caption(row, m) : ""));
    })));
  byId("rows").style.setProperty("--panels", Math.min(panels.length, 4));
  return article;
}

function showPage() {
  const end = Math.min(start + PAGE_ROWS, listed.length);
  byId("legend").textContent = VIEWS[byId("view").value].legend ?? "";
  byId("rows").replaceChildren(...listed.slice(start, end).map(card));
  for (const pages of document.querySelectorAll("#gallery .pages")) {
    pages.querySelector(".position").textContent = `${Math.min(start + 1, end)}–${end} of ${listed.length}`;
    pages.querySelector(".previous").disabled = start === 0;
    pages.querySelector(".next").disabled = end === listed.length;
  }
}

function list() {
  const { values, sign } = ORDERS[byId("sort").selectedIndex];
  const direction = byId("reverse").checked ? -sign : sign;
  selected = selectedRows().sort((a, b) =>
    (values[a] === null) - (values[b] === null) || direction * ((values[a] > values[b]) - (values[a] < values[b])));
  listed = byId("pictured").checked && !byId("search").value ? selected.filter(hasPictures) : selected;
  const means = shownColumns.filter((column) => !column.method).map((column) => `mean ${column.title} ${meanOf(column, selected)}`);
  byId("selection").textContent = [`${selected.length} selected`, ...means].join(" · ");
  byId("save").disabled = !selected.some((row) => pathOf("image", row));
  const grouping = groupColumns[byId("group").selectedIndex - 1];
  byId("groups").replaceChildren(grouping ? groupTable(grouping, selected) : "");
  start = 0;
  showPage();
}

const options = (...names) => names.map((name) => new Option(name));
byId("view").append(...options(...viewNames.filter(isOfMethod)));
byId("sort").append(...options(...ORDERS.map((order) => order.title)));
byId("add-filter").append(...options("Add a filter", ...review.columns.map((column) => column.title)));
byId("group").append(...options("Scores by group", ...groupColumns.map((column) => column.title)));
byId("group").hidden = !groupColumns.length;
byId("add-filter").oninput = ({ target }) => {
  addFilter(review.columns[target.selectedIndex - 1]);
  target.selectedIndex = 0;
};
for (const id of ["sort", "reverse", "pictured", "search", "group"]) byId(id).oninput = list;
byId("view").oninput = showPage;
byId("save").onclick = () => saveList(selected);
for (const [name, by] of [["previous", -PAGE_ROWS], ["next", PAGE_ROWS]]) {
  for (const button of document.querySelectorAll(`#gallery .${name}`)) {
    button.onclick = () => { start += by; showPage(); byId("gallery").scrollIntoView(); };
  }
}
const pictured = [...review.names.keys()].filter(hasPictures).length;
byId("pictured").parentElement.hidden = pictured === review.names.length;
if (pictured < review.total) {
  byId("coverage").textContent = `The maps are not files that a browser can open, so ${pictured} of `
    + `${review.total} images have pictures here. report/images.parquet has every image.`;
}
list();
