import { Python, whatIsMissing } from "./python.js";
import { SegmentSection } from "./segment.js";
import { Status } from "./status.js";

const element = (id) => document.getElementById(id);

// A file that is dropped outside the sections would otherwise replace the page.
let segmenting = null;
ondragover = ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  if (event.type === "drop") segmenting?.receive(event);
};

const missing = await whatIsMissing();
element("problem").textContent = missing ?? "";
element("way-out").hidden = !missing;

// The filters have a Python of their own, so that a segmentation never waits for them.
const forFilters = new Python(missing, new Status(element("status")));
const forSegmenting = new Python(missing, new Status(element("segment-status")));
forFilters.warmUp();
Promise.race([forFilters.started, forSegmenting.started]).then(({ name, isSoftware }) => {
  const note = isSoftware ? " (software: much slower than a GPU)" : "";
  element("adapter").textContent = `Running on ${name}${note}`;
});
segmenting = new SegmentSection(element("segment"), forSegmenting);
for (const sign of ["dragenter", "focusin", "pointerdown"]) {
  element("segment").addEventListener(sign, () => forSegmenting.warmUp(), { once: true });
}

// These bring the editor, for which neither Python nor a segmentation should wait.
const PATIENCE_MS = 20_000;
const complain = () => {
  element("problem").textContent = missing ?? "The editor could not be loaded. Reload the page.";
};
const timer = setTimeout(complain, PATIENCE_MS);
const modules = await Promise.all([import("./image.js"), import("./volume.js")]).catch(complain);
clearTimeout(timer);
if (modules) {
  const [{ ImageSection }, { VolumeSection }] = modules;
  element("problem").textContent = missing ?? "";
  const sections = [
    new ImageSection(element("image"), forFilters),
    new VolumeSection(element("volume"), forFilters),
  ];
  await forFilters.started;
  for (const section of sections) if (!forFilters.stops) await section.begin();
  forSegmenting.warmUp();
}
