import { imageView } from "./image.js";
import { Panel } from "./panel.js";
import { Python } from "./python.js";
import { volumeView } from "./volume.js";

const element = (id) => document.getElementById(id);

const panels = [
  new Panel(element("image"), imageView, restart),
  new Panel(element("volume"), volumeView, restart),
];
let python;

async function whatIsMissing() {
  if (!isSecureContext) return "WebGPU needs this page to come over HTTPS, or from localhost.";
  if (!navigator.gpu) return "This browser has no WebGPU. Try a current Chrome or Edge.";
  if (!WebAssembly.Suspending) {
    return (
      "This browser has no JavaScript Promise Integration (JSPI), which Python needs to wait " +
      "for the GPU. Try a current Chrome or Edge."
    );
  }
  if (!(await navigator.gpu.requestAdapter())) {
    return "This browser's WebGPU found no adapter. Check that graphics acceleration is on.";
  }
}

function showProgress({ step, text }) {
  element("loading").hidden = false;
  element("progress").value = step;
  element("step").textContent = text;
}

function giveUp(message) {
  element("loading").hidden = true;
  element("problem").textContent = message;
  document.querySelector("main").inert = true;
}

/** Returns whether it worked. Requests that are made meanwhile wait their turn. */
async function connect() {
  const own = (python = new Python(showProgress));
  const starting = python.ask("start");
  for (const panel of panels) panel.connect(python);
  const { error, name, isSoftware, wheel } = await starting;
  if (error) {
    if (own === python) giveUp(error); // Otherwise it was stopped, and another has taken over.
    return false;
  }
  const note = isSoftware ? " (software: much slower than a GPU)" : "";
  element("adapter").textContent = `Running on ${name}${note}`;
  Object.assign(element("wheel"), { href: wheel, textContent: wheel.split("/").at(-1) });
  return true;
}

// Nothing short of a new worker ends a loop in Python.
async function restart() {
  python.stop("Stopped.");
  if (await connect()) element("loading").hidden = true;
}

// A file that misses its target would otherwise replace the page.
ondragover = ondrop = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};

const missing = await whatIsMissing();
if (missing) {
  giveUp(missing);
} else if (await connect()) {
  showProgress({ step: 4, text: "Compiling shaders…" });
  await panels[0].refresh();
  element("loading").hidden = true;
  await panels[1].refresh();
}
