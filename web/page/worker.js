// Hosts Python, so that the page stays responsive. Requests arrive one at a time.

import { loadPyodide } from "./pyodide/pyodide.mjs";

const LONGEST_SIDE = 2048;
const SUFFIXES = new Map([["npy", ".npy"], ["nii", ".nii"], ["gz", ".nii.gz"]]);

let pyodide, wheels, handle;

const address = (path) => new URL(path, location.href).href;
const report = (step, text) => postMessage({ progress: { step, text } });

// Pyodide only logs a download that fails, and may then wait for ever.
let failRequest;
const plainFetch = fetch;
self.fetch = async (resource, options) => {
  const response = await plainFetch(resource, options).catch(() => null);
  if (response?.ok) return response;
  const error = `${String(resource).split("/").at(-1)} could not be loaded. Try again.`;
  failRequest({ error });
  throw new Error(error);
};

// Python can wait for the GPU only when it is entered through callPromising.
async function python(...request) {
  const reply = await handle.callPromising(...request);
  const copy = reply.toJs({ dict_converter: Object.fromEntries });
  reply.destroy();
  return copy;
}

async function decode(file) {
  const bitmap = await createImageBitmap(file);
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((n) => Math.round(n * scale) || 1);
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  return { scale, pixels: context.getImageData(0, 0, width, height) };
}

const requests = {
  async start() {
    report(1, "Loading Python and NumPy…");
    wheels = await (await fetch("wheels.json")).json();
    const source = fetch("playground.py").then((response) => response.text());
    pyodide = await loadPyodide({ packages: wheels.start.map(address) });
    report(2, "Importing wgpu-ops…");
    pyodide.FS.writeFile("playground.py", await source);
    // Not through runPythonAsync: Chromium can crash in a large import that it might suspend.
    handle = pyodide.pyimport("playground").handle;
    report(3, "Opening the GPU…");
    const wheel = wheels.start.find((path) => path.includes("wgpu_ops"));
    return { ...(await python("open_device")), wheel };
  },

  async loadImage(file) {
    const blob = file ?? (await (await fetch("coffee.png")).blob());
    const image = await decode(blob).catch(() => null);
    if (!image) return { error: "It is damaged, or is not a PNG, JPEG or the like." };
    const { data, height, width } = image.pixels;
    return { ...(await python("load_image", data, height, width)), isShrunk: image.scale < 1 };
  },

  async loadVolume(file) {
    if (!file) return python("load_volume", undefined);
    const suffix = SUFFIXES.get(file.name.toLowerCase().split(".").at(-1));
    if (!suffix) return { error: "Its name does not end in .npy, .nii or .nii.gz." };
    const bytes = await file.arrayBuffer().catch(() => null);
    if (!bytes) return { error: "The browser could not read it." };
    if (suffix !== ".npy") {
      await pyodide.loadPackage(wheels.nifti.map(address));
      pyodide.runPython("import nibabel");
    }
    pyodide.FS.writeFile(`/tmp/volume${suffix}`, new Uint8Array(bytes), { canOwn: true });
    return python("load_volume", `/tmp/volume${suffix}`);
  },

  runImage: (code) => python("run_image", code),
  runVolume: (code) => python("run_volume", code),
};

onmessage = async ({ data: { request, argument } }) => {
  try {
    const failure = new Promise((settle) => (failRequest = settle));
    postMessage({ reply: await Promise.race([failure, requests[request](argument)]) });
  } catch (error) {
    const cause = String(error.message ?? error).trim().split("\n").at(-1);
    postMessage({ reply: { error: `Python failed, so reload the page. ${cause}` } });
  }
};
