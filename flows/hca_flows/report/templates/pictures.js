// Drawing a row's photo, maps and mask, and the views that combine them.
// A page may draw files from the disk but not read their pixels, so all is done by blending.
const embedded = new Map(review.embedded);
const hasLayer = (layer) => embedded.has(layer);
const [TOO_MUCH, MISSED] = ["#ff3b30", "#2f8cff"];

// The file from the page, the same from the root in case the page has moved, then our own copy.
function sourcesOf(layer, row) {
  const links = review.links[layer];
  const files = links?.files[row] ? links.folders.map((folder) => folder + links.files[row]) : [];
  return [...files, embedded.get(layer)?.[row]].filter(Boolean);
}

const hasPictures = (row) => review.methods.every((_, m) => sourcesOf(`map ${m}`, row).length);

async function load(layer, row) {
  for (const src of sourcesOf(layer, row)) {
    const image = element("img", { src });
    if (await new Promise((done) => { image.onload = () => done(true); image.onerror = () => done(false); })) {
      return image;
    }
  }
  throw new Error(layer === "mask" ? "No mask" : "The file is not where the run left it");
}

// A canvas with each layer, a picture or a colour, blended over those before it.
function blend([width, height], ...layers) {
  const context = element("canvas", { width, height }).getContext("2d");
  context.imageSmoothingQuality = "high";
  for (const [mode, layer] of layers) {
    context.globalCompositeOperation = mode;
    if (typeof layer !== "string") context.drawImage(layer, 0, 0, width, height);
    else Object.assign(context, { fillStyle: layer }).fillRect(0, 0, width, height);
  }
  return context.canvas;
}

const OVER = "source-over";
const inverted = (size, grey) => blend(size, [OVER, "white"], ["difference", grey]);
const product = (size, ...layers) => blend(size, [OVER, "white"], ...layers.map((each) => ["multiply", each]));

function objectOf(size, mask) {
  const reading = mask.src.startsWith("data:") ? "bright" : review.maskReading;
  if (reading === "dark") return inverted(size, mask);
  const plain = blend(size, [OVER, "black"], [OVER, mask]);
  if (reading !== "nonzero") return plain;
  return blend(size, [OVER, plain], ["color-dodge", "white"], ["saturation", "black"], ["color-dodge", "white"]);
}

// White where both have it, and a colour where only one does, over the dimmed photo.
function compared(size, photo, first, second) {
  const ground = photo ? [[OVER, photo], ["saturation", "black"], ["multiply", "#555"]] : [[OVER, "black"]];
  return blend(size, ...ground,
    ["lighter", product(size, first, second, "#999")],
    ["lighter", product(size, first, inverted(size, second), TOO_MUCH)],
    ["lighter", product(size, inverted(size, first), second, MISSED)]);
}

function onGround(size, photo, map, ground) {
  return blend(size, [OVER, product(size, photo, map)], ["lighter", product(size, inverted(size, map), ground)]);
}

// Each view lists the layers that it needs, and draws them. "map" is that of the method in hand.
const VIEWS = {
  errors: {
    needs: ["map", "mask"],
    legend: "Red is too much, and blue is missed.",
    draw: (size, [map, mask], photo) => compared(size, photo, map, objectOf(size, mask)),
  },
  difference: {
    needs: ["map", "other"],
    legend: `Red is only in this map, and blue only in ${review.methods.length > 2 ? "the first" : "the other"}.`,
    draw: (size, [map, other], photo) => compared(size, photo, map, other),
  },
  "cut-out": { needs: ["image", "map"], draw: (size, [photo, map]) => onGround(size, photo, map, "#e33ec8") },
  overlay: {
    needs: ["image", "map"],
    draw: (size, [photo, map]) => onGround(size, photo, map, product(size, photo, "#2c3560")),
  },
  map: { needs: ["map"], draw: (size, [map]) => blend(size, [OVER, map]) },
  photo: { needs: ["image"], draw: (size, [photo]) => blend(size, [OVER, photo]) },
  mask: { needs: ["mask"], draw: (size, [mask]) => objectOf(size, mask) },
};
const layerOf = (need, method) => ({ map: `map ${method}`, other: `map ${method ? 0 : 1}` })[need] ?? need;
const viewNames = Object.keys(VIEWS).filter((name) => VIEWS[name].needs.every((need) => hasLayer(layerOf(need, 0))));
const isOfMethod = (name) => VIEWS[name].needs.includes("map");

// A frame that is filled once the files have come. Its longer side has at most `side` pixels.
function picture(name, row, method, side) {
  const frame = element("div", { className: "frame" });
  const layers = VIEWS[name].needs.map((need) => load(layerOf(need, method), row));
  const photo = hasLayer("image") ? load("image", row).catch(() => null) : null;
  Promise.all([photo, ...layers]).then(([photo, ...images]) => {
    const { naturalWidth: width, naturalHeight: height } = photo ?? images[0];
    const scale = Math.min(side * devicePixelRatio / Math.max(width, height), 1);
    const size = [width, height].map((length) => Math.max(Math.round(length * scale), 1));
    frame.replaceChildren(Object.assign(VIEWS[name].draw(size, images, photo), { ariaLabel: name }));
  }, (error) => frame.replaceChildren(element("small", {}, error.message)));
  return frame;
}
