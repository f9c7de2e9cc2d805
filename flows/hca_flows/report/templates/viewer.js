// One image, large. Left and right go through the list, and up and down through the views.
const TABS = viewNames.flatMap((name) => isOfMethod(name)
  ? review.methods.map((method, m) => ({ name, m, title: review.methods.length > 1 ? `${name}: ${method}` : name }))
  : [{ name, m: 0, title: name }]).filter(({ name, m }) => name !== "difference" || m);
const viewed = { rows: [], position: 0, tab: 0 };

function view(changes) {
  const { rows, position, tab } = Object.assign(viewed, changes);
  const row = rows[position];
  byId("large-name").textContent = review.names[row];
  byId("large-position").textContent = `${position + 1} of ${rows.length}`;
  byId("back").disabled = position === 0;
  byId("forward").disabled = position === rows.length - 1;
  byId("tabs").replaceChildren(...TABS.map(({ title }, number) =>
    element("button", { ariaPressed: number === tab, onclick: () => view({ tab: number }) }, title)));
  byId("stage").replaceChildren(picture(TABS[tab].name, row, TABS[tab].m, 2400));
  const figures = review.columns.filter((column) => column.values[row] !== null && (column.method ?? TABS[tab].m) === TABS[tab].m);
  byId("large-figures").textContent = `${VIEWS[TABS[tab].name].legend ?? ""} `
    + figures.map((column) => `${column.title} ${formatted(column.values[row])}`).join(" · ");
  byId("stages").replaceChildren(...review.stages.filter(([, pictures]) => pictures[row]).map(([title, pictures]) =>
    element("figure", {}, element("img", { src: pictures[row], alt: title }), element("figcaption", {}, title))));
  if (!byId("large").open) byId("large").showModal();
}

function step(by) {
  if (viewed.rows[viewed.position + by] !== undefined) view({ position: viewed.position + by });
}

const turn = (by) => view({ tab: (viewed.tab + by + TABS.length) % TABS.length });
const KEYS = { ArrowLeft: () => step(-1), ArrowRight: () => step(1), ArrowUp: () => turn(-1), ArrowDown: () => turn(1) };
document.onkeydown = (event) => {
  if (byId("large").open && KEYS[event.key]) {
    event.preventDefault();
    KEYS[event.key]();
  }
};
byId("back").onclick = KEYS.ArrowLeft;
byId("forward").onclick = KEYS.ArrowRight;
byId("close").onclick = () => byId("large").close();
