// Hosts Python, so that the page stays responsive. Requests arrive one at a time, but for Stop.

import { decodePicture } from "./pictures.js";
import { loadPyodide } from "./pyodide/pyodide.mjs";
import { nameOf, Refusal } from "./names.js";

const FOLDER = "/tmp/files";

let pyodide, wheels;
// Of the scan and of each filter, the id of the source that Python holds.
const held = {};
let isAskedToStop = false;
const loadedGroups = new Set(["start"]);

const address = (path) => new URL(path, location.href).href;

/** Returns whether the visitor has pressed Stop since the request began. */
function send(...message) {
  postMessage(message);
  return isAskedToStop;
}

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

const unreadable = (file) => () => {
  throw new Refusal(`The browser could not read ${file.name}. It has changed, or is too large.`);
};

/** Does `work` in a folder that holds these files, and gives it their names. */
async function withFiles(files, work) {
  const { FS } = pyodide;
  // Mounted files are read only where they are needed. But they cannot be mapped, as a .npy is.
  const areMounted = files.length && !files.some((file) => /\.npy$/i.test(file.name));
  const read = (file) =>
    (areMounted ? file.slice(0, 1) : file).arrayBuffer().catch(unreadable(file));
  const contents = await Promise.all(files.map(read));
  const blobs = files.map((file) => ({ name: nameOf(file), data: file }));
  FS.mkdir(FOLDER);
  if (areMounted) FS.mount(FS.filesystems.WORKERFS, { blobs }, FOLDER);
  FS.chdir(FOLDER);
  try {
    for (const [index, { name }] of areMounted ? [] : blobs.entries()) {
      FS.mkdirTree(pyodide.PATH.dirname(`${FOLDER}/${name}`));
      FS.writeFile(name, new Uint8Array(contents[index]), { canOwn: true });
    }
    return await work(blobs.map(({ name }) => name));
  } finally {
    FS.chdir("/home/pyodide");
    if (areMounted) FS.unmount(FOLDER);
    pyodide.runPython(`import shutil; shutil.rmtree("${FOLDER}")`);
  }
}

const needNifti = () => need(["nifti"], "files.formats.nifti", "cli", "loaders.nnunet");
const needOnnx = () => needNifti().then(() => need(["onnx"], "onnx.reader", "onnx.predictor"));
const needDicom = () => needNifti().then(() => need(["dicom"], "files.formats.dicom.pixels"));

/** Lists an export's series, and reads the one numbered `chosen`, or else its only scan. */
async function loadDicom({ listing, chosen }) {
  const found = await python("playground.scans", "list_series", listing);
  chosen ??= found.chosen;
  if (found.error || chosen == null) return found;
  if (found.series[chosen].isCompressed) await need(["codecs"], "files.formats.dicom.codecs");
  return {
    ...found,
    chosen,
    ...(await python("playground.scans", "open_series", listing, chosen)),
  };
}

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
    const reply = await withFiles(files, (names) => python("playground.volume", "load", ...names));
    if (!reply.error) held.volume = id;
    return reply;
  },

  "image.run": (argument) => runFilter("image", argument),
  "volume.run": (argument) => runFilter("volume", argument),

  sort: ({ files, meantFor }) =>
    withFiles(files, () => python("playground.picked", "sort", meantFor)),

  "model.load": ({ files }) =>
    withFiles(files, async () => {
      await need([], "cli", "loaders.nnunet", "totalsegmentator.segmenter");
      const model = await python("playground.models", "identify");
      if (model.kind !== "onnx") return model;
      await needOnnx();
      return { ...model, ...(await python("playground.models", "describe_onnx", model.path)) };
    }),

  async "scan.load"({ id, files, dicom }) {
    await (dicom ? needDicom() : needNifti());
    const own = dicom?.isGathered ? files.map((x) => new File([x], `dicom/${x.name}`)) : files;
    const reply = await withFiles(own, (names) =>
      dicom ? loadDicom(dicom) : python("playground.scans", "open_files", ...names),
    );
    if (!reply.error) held.scan = id;
    return reply;
  },

  async segment({ command, model, scan, series, names }) {
    const loaded = held.scan === scan.id ? {} : await requests["scan.load"](scan);
    if (loaded.error) return loaded;
    await (model.kind === "onnx" ? needOnnx() : need([], "totalsegmentator.segmenter"));
    return withFiles(model.files, () =>
      python("playground.segment", "run", command, model.id, series, names),
    );
  },

  rename: ({ names }) => python("playground.segment", "rename", names),
};

/** Those of large arrays are handed over, and not copied. */
const buffersIn = (value) =>
  ArrayBuffer.isView(value)
    ? [value.buffer]
    : value?.constructor === Object || Array.isArray(value)
      ? Object.values(value).flatMap(buffersIn)
      : [];

onmessage = async ({ data: { request, argument } }) => {
  isAskedToStop = request === "stop";
  if (isAskedToStop) return; // This alone arrives while Python waits for the GPU.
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
