// Hosts Python, so that the page stays responsive. Requests arrive one at a time.

import { decodePicture } from "./pictures.js";
import { loadPyodide } from "./pyodide/pyodide.mjs";
import { nameOf, Refusal } from "./names.js";

const FOLDER = "/tmp/files";

let pyodide, wheels;
// Of each filter, the id of the source that Python holds.
const held = {};
const loadedGroups = new Set(["start"]);

const address = (path) => new URL(path, location.href).href;
const send = (...message) => postMessage(message);

// Pyodide only logs a download that fails, and may then wait for ever.
const plainFetch = fetch;
self.fetch = async (resource, options) => {
  const fail = () => {
    const error = `${String(resource).split("/").at(-1)} could not be loaded.`;
    send("crash", error);
    throw new Error(error);
  };
  const response = await plainFetch(resource, options).catch(fail);
  if (!response.ok) fail();
  response
    .clone()
    .body.pipeTo(new WritableStream({ write: () => send("arrived") }))
    .catch(fail);
  return response;
};

async function needWheels(group) {
  if (loadedGroups.has(group)) return;
  send("stage", "Loading more of Python's packages…", true);
  await pyodide.loadPackage(wheels[group].map(address));
  loadedGroups.add(group);
  send("stage");
}

/** Loads groups of wheels, and imports modules that a request would otherwise import itself. */
async function need(groups, ...modules) {
  for (const group of groups) await needWheels(group);
  // Not through callPromising: Chromium can crash in a large import that it might suspend.
  pyodide.runPython(modules.map((name) => `import wgpu_ops.${name}`).join("\n"));
}

async function python(module, name, ...values) {
  const request = pyodide.pyimport(module)[name];
  // Python can wait for the GPU only when it is entered this way.
  const reply = await pyodide.pyimport("playground").handle.callPromising(request, send, ...values);
  const copy = reply.toJs({ dict_converter: Object.fromEntries });
  reply.destroy();
  return copy;
}

/** Does `work` in a folder that holds these files, and gives it their names. */
async function withFiles(files, work) {
  pyodide.runPython(`import os; os.mkdir("${FOLDER}"); os.chdir("${FOLDER}")`);
  try {
    for (const file of files) {
      const bytes = await file.arrayBuffer().catch(() => {
        throw new Refusal(
          `The browser could not read ${file.name}. It has changed, or is too large.`,
        );
      });
      pyodide.FS.writeFile(nameOf(file), new Uint8Array(bytes), { canOwn: true });
    }
    return await work(...files.map(nameOf));
  } finally {
    pyodide.runPython(`import os, shutil; os.chdir("/home/pyodide"); shutil.rmtree("${FOLDER}")`);
  }
}

const needNifti = () => need(["nifti"], "files.formats.nifti", "cli", "loaders.nnunet");
const needOnnx = () => needNifti().then(() => need(["onnx"], "onnx.reader", "onnx.predictor"));

/** A new worker has none of the data of the last. */
async function runFilter(kind, { source, code }) {
  const loaded = held[kind] === source.id ? {} : await requests[`${kind}.load`](source);
  return loaded.error ? loaded : withFiles([], () => python(`playground.${kind}`, "run", code));
}

const requests = {
  async start() {
    wheels = await (await fetch("wheels.json")).json();
    const playground = fetch("playground.zip").then((response) => response.arrayBuffer());
    pyodide = await loadPyodide({ packages: wheels.start.map(address) });
    pyodide.unpackArchive(await playground, "zip");
    send("stage", "Importing wgpu-ops…");
    pyodide.pyimport("playground");
    send("stage", "Opening the GPU…");
    return python("playground", "open_device");
  },

  async "image.load"({ id, files: [file] }) {
    const before = await decodePicture(file ?? (await (await fetch("coffee.png")).blob()));
    const reply = await python("playground.image", "load", before.pixels, ...before.shape);
    if (!reply.error) held.image = id;
    return { ...reply, before };
  },

  async "volume.load"({ id, files }) {
    if (files.some((file) => !/\.npy$/i.test(file.name))) await needNifti();
    const reply = await withFiles(files, (...names) =>
      python("playground.volume", "load", ...names),
    );
    if (!reply.error) held.volume = id;
    return reply;
  },

  "image.run": (argument) => runFilter("image", argument),
  "volume.run": (argument) => runFilter("volume", argument),

  async "onnx.load"({ files }) {
    await needOnnx();
    return withFiles(files, (name) => python("playground.segment", "inspect_onnx", name));
  },

  "zip.load": ({ files }) => withFiles(files, (name) => python("playground.zips", "inspect", name)),

  async "scan.load"({ files }) {
    await needNifti();
    return withFiles(files, (...names) => python("playground.segment", "inspect_scan", ...names));
  },

  async segment({ files, command, archive }) {
    await (archive ? needNifti() : needOnnx());
    return withFiles(files, () => python("playground.segment", "run", command, archive));
  },
};

/** Those of large arrays are handed over, and not copied. */
const buffersIn = (value) =>
  ArrayBuffer.isView(value)
    ? [value.buffer]
    : value?.constructor === Object || Array.isArray(value)
      ? Object.values(value).flatMap(buffersIn)
      : [];

onmessage = async ({ data: { request, argument } }) => {
  try {
    const reply = await requests[request](argument);
    postMessage(["reply", reply], buffersIn(reply));
  } catch (error) {
    if (error instanceof Refusal) return send("reply", { error: error.message });
    const cause = String(error.message ?? error)
      .trim()
      .split("\n")
      .at(-1);
    send("crash", `Python failed, perhaps for lack of memory. ${cause}`);
  }
};
