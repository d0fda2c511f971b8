// The viewer of the comparison page. Names come from files, so they are only ever set as text.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const wipeCanvas = document.querySelector("#wipe .view");
const ZOOMS = [1 / 8, 1 / 4, 1 / 2, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32];
const CROP_ZOOM = 4;
const WHEEL_STEP = 50;
const OVERVIEW_SIDE = 128;

// Every canvas shows this point of the image at its centre, at this magnification.
const view = { x: 0, y: 0, zoom: CROP_ZOOM };
const sides = [...data.pair]; // the pictures left and right of the wipe
let wipe = 0.5;
let wanted = 0; // the image that was last asked for, which may still be decoding
let shown = null; // its entry of `data.images`, with its names and decoded pictures

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function decode(address) {
  return createImageBitmap(await new Promise((resolve, reject) => {
    const picture = element("img", { onload: () => resolve(picture), onerror: reject, src: address });
  }));
}

async function showImage(number) {
  wanted = number = clamp(number, 0, data.images.length - 1);
  if (!byId(`pictures-${number}`)?.nextSibling) {
    await new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
  }
  const [overview, ...pictures] = await Promise.all(byId(`pictures-${number}`).textContent.split(" ").map(decode));
  if (number !== wanted) return;
  shown?.pictures.forEach((picture) => picture.close());
  const image = data.images[number];
  shown = { ...image, overview, pictures, names: [...image.models, ...image.references] };

  byId("title").textContent = `${image.set}: ${image.name}`;
  const [, , width, height] = image.window;
  const whole = width === image.size[0] && height === image.size[1];
  byId("partial").textContent = whole ? "" : `To stay small, the page holds ${width}x${height} of this image's ${image.size.join("x")} pixels.`;
  const strip = byId("strip");
  [...strip.children].forEach((button, index) => button.setAttribute("aria-pressed", index === number));
  strip.scrollLeft += strip.children[number].getBoundingClientRect().left - strip.getBoundingClientRect().left - strip.clientWidth / 2;
  byId("crops").replaceChildren(
    ...image.crops.flatMap((_, index) => [element("button", { onclick: () => showCrop(index) }, String(index + 1)), " "]),
  );
  for (const id of ["left", "right"]) {
    byId(id).replaceChildren(...shown.names.map((name, index) => new Option(name, index)));
  }
  byId("panes").replaceChildren(...shown.names.map(pane));
  showCrop(0);
  byId("viewer").dataset.shown = number;
}

function pane(name, index) {
  const canvas = element("canvas", { className: "view" });
  follow(canvas);
  const buttons = ["left", "right"].map((side, which) =>
    element("button", { title: `Show ${side} of the wipe`, onclick: () => choose(which, index) }, side[0].toUpperCase()),
  );
  const scores = shown.scores.flatMap(([metric, cells]) => {
    const [text, best, , mark] = cells[index] ?? [];
    return text ? [`${metric}\u00a0`, element(best ? "b" : "span", {}, text), `${mark} \u2002`] : [];
  });
  const title = element("span", { className: "name" }, name);
  const caption = element("figcaption", {}, title, ...buttons, element("span", { className: "quiet" }, ...scores));
  return element("figure", {}, canvas, caption);
}

function choose(which, index) {
  sides[which] = index;
  draw();
}

function swap() {
  sides.reverse();
  draw();
}

const middle = ([left, top, width, height]) => ({ x: left + width / 2, y: top + height / 2 });

function showCrop(index) {
  if (shown.crops[index]) move({ ...middle(shown.crops[index]), zoom: CROP_ZOOM });
}

function fit() {
  const [, , width, height] = shown.window;
  const most = Math.min(wipeCanvas.clientWidth / width, wipeCanvas.clientHeight / height);
  move({ ...middle(shown.window), zoom: ZOOMS.findLast((zoom) => zoom <= most) ?? ZOOMS[0] });
}

// The point that lies `across` and `down` from a canvas's centre stays where it is.
function zoomBy(steps, across = 0, down = 0) {
  const zoom = ZOOMS[clamp(ZOOMS.indexOf(view.zoom) + steps, 0, ZOOMS.length - 1)];
  const change = 1 / view.zoom - 1 / zoom;
  move({ x: view.x + across * change, y: view.y + down * change, zoom });
}

function move({ x, y, zoom = view.zoom }) {
  const [left, top, width, height] = shown.window;
  Object.assign(view, { x: clamp(x, left, left + width), y: clamp(y, top, top + height), zoom });
  draw();
}

function setWipe(share) {
  wipe = clamp(share, 0, 1);
  draw();
}

// An empty canvas with one of its pixels for each of the screen's.
function cleared(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  return canvas.getContext("2d");
}

function paint(context, picture) {
  const [left, top, width, height] = shown.window;
  const zoom = view.zoom * devicePixelRatio;
  const x = Math.round(context.canvas.width / 2 + (left - view.x) * zoom);
  const y = Math.round(context.canvas.height / 2 + (top - view.y) * zoom);
  context.imageSmoothingEnabled = zoom < 1; // enlarged pixels must stay as the model made them
  context.imageSmoothingQuality = "high";
  context.drawImage(picture, x, y, width * zoom, height * zoom);
}

function draw() {
  if (!shown) return;
  // A set without ground truth has one picture fewer.
  const [left, right] = sides.map((index) => Math.min(index, shown.names.length - 1));
  const context = cleared(wipeCanvas);
  paint(context, shown.pictures[right]);
  context.rect(0, 0, Math.round(wipe * wipeCanvas.width), wipeCanvas.height);
  context.clip();
  paint(context, shown.pictures[left]);
  [...byId("panes").children].forEach((figure, index) => {
    paint(cleared(figure.firstChild), shown.pictures[index]);
    figure.querySelectorAll("button").forEach((button, which) => button.setAttribute("aria-pressed", [left, right][which] === index));
  });
  for (const [id, index] of Object.entries({ left, right })) {
    byId(id).value = index;
    byId(`${id}-label`).textContent = shown.names[index];
  }
  [...byId("crops").children].forEach((button, index) => {
    const { x, y } = middle(shown.crops[index]);
    button.setAttribute("aria-pressed", x === view.x && y === view.y);
  });
  byId("handle").style.left = `${100 * wipe}%`;
  byId("handle").setAttribute("aria-valuenow", Math.round(100 * wipe));
  byId("zoom").textContent = `${100 * view.zoom}%`;
  drawOverview();
}

// The whole image: dark where the page does not hold it, with a frame around what the wipe shows.
function drawOverview() {
  const canvas = byId("overview");
  const [width, height] = shown.size;
  const shrink = OVERVIEW_SIDE / Math.max(width, height);
  Object.assign(canvas.style, { width: `${Math.ceil(width * shrink)}px`, height: `${Math.ceil(height * shrink)}px` });
  const context = cleared(canvas);
  context.scale(canvas.width / width, canvas.height / height);
  context.drawImage(shown.overview, 0, 0, width, height);
  context.rect(0, 0, width, height);
  context.rect(...shown.window);
  context.fillStyle = "#000a";
  context.fill("evenodd");
  const [across, down] = [wipeCanvas.clientWidth / view.zoom, wipeCanvas.clientHeight / view.zoom];
  context.lineWidth = 1.5 / shrink;
  context.strokeStyle = "#ffd21f";
  context.strokeRect(view.x - across / 2, view.y - down / 2, across, down);
}

// Calls `dragged` with each event of a drag, and the one before it.
function onDrag(target, dragged) {
  let before = null;
  target.onpointerdown = (event) => {
    if (!shown || event.button) return;
    target.setPointerCapture(event.pointerId);
    dragged(event, (before = event));
  };
  target.onpointermove = (event) => {
    if (before?.pointerId !== event.pointerId) return;
    dragged(event, before);
    before = event;
  };
  target.onlostpointercapture = () => (before = null);
}

// Where an event happened, as shares of an element's width and height.
function shares(event, target) {
  const box = target.getBoundingClientRect();
  return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
}

function zoomOnWheel(target, canvas) {
  let turned = 0; // a touchpad sends many small turns
  const listener = (event) => {
    event.preventDefault();
    turned += event.deltaMode ? event.deltaY * WHEEL_STEP : event.deltaY;
    if (!shown || Math.abs(turned) < WHEEL_STEP) return;
    const [across, down] = shares(event, canvas);
    zoomBy(-Math.sign(turned), (across - 0.5) * canvas.clientWidth, (down - 0.5) * canvas.clientHeight);
    turned = 0;
  };
  target.addEventListener("wheel", listener, { passive: false });
}

function follow(canvas) {
  onDrag(canvas, (event, before) =>
    move({ x: view.x - (event.clientX - before.clientX) / view.zoom, y: view.y - (event.clientY - before.clientY) / view.zoom }),
  );
  zoomOnWheel(canvas, canvas);
}

function sortBy(heading) {
  const table = heading.closest("table");
  const column = heading.cellIndex;
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const number = (text) => parseFloat(text.replace("inf", "Infinity")) || 0;
  const compare = (a, b) => (column ? number(a) - number(b) || 0 : a.localeCompare(b, "en", { numeric: true }));
  const rows = [...table.tBodies[0].rows];
  table.tBodies[0].append(...rows.sort((a, b) => sign * compare(a.cells[column].textContent, b.cells[column].textContent)));
}

follow(wipeCanvas);
zoomOnWheel(byId("handle"), wipeCanvas);
onDrag(byId("handle"), (event) => setWipe(shares(event, wipeCanvas)[0]));
onDrag(byId("overview"), (event) => {
  const [across, down] = shares(event, byId("overview"));
  move({ x: across * shown.size[0], y: down * shown.size[1] });
});
byId("left").onchange = (event) => choose(0, Number(event.target.value));
byId("right").onchange = (event) => choose(1, Number(event.target.value));
byId("swap").onclick = swap;
byId("in").onclick = () => zoomBy(1);
byId("out").onclick = () => zoomBy(-1);
byId("fit").onclick = fit;
for (const button of document.querySelectorAll("[data-view]")) {
  button.onclick = () => {
    showImage(Number(button.dataset.view));
    byId("viewer").scrollIntoView({ block: "nearest" });
  };
}
for (const button of document.querySelectorAll(".images th button")) {
  button.onclick = () => sortBy(button.parentElement);
}
addEventListener("keydown", (event) => {
  if (!shown || event.ctrlKey || event.metaKey || event.altKey || event.target.tagName === "SELECT") return;
  const step = (sign) => (event.target === byId("handle") ? setWipe(wipe + sign * 0.05) : showImage(wanted + sign));
  const action = {
    ArrowLeft: () => step(-1),
    ArrowRight: () => step(1),
    "+": () => zoomBy(1),
    "=": () => zoomBy(1),
    "-": () => zoomBy(-1),
    f: fit,
    s: swap,
    1: () => showCrop(0),
    2: () => showCrop(1),
    3: () => showCrop(2),
  }[event.key.length > 1 ? event.key : event.key.toLowerCase()];
  if (action) {
    event.preventDefault();
    action();
  }
});
new ResizeObserver(draw).observe(byId("wipe"));
showImage(0);
