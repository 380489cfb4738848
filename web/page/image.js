// The image: its settings, the Python that they stand for, and its pictures.

import { paint } from "./panel.js";

const KERNELS = {
  Emboss: "-2 -1 0\n-1 1 1\n0 1 2",
  Sharpen: "0 -1 0\n-1 5 -1\n0 -1 0",
  Blur: "1 4 6 4 1\n4 16 24 16 4\n6 24 36 24 6\n4 16 24 16 4\n1 4 6 4 1",
  "Motion blur": "1 1 1 1 1 1 1 1 1 1 1 1 1 1 1",
  Edges: "-1 0 1\n-2 0 2\n-1 0 1",
  Identity: "1",
};
const CHANNEL_COLOURS = ["#ff5a52", "#3ddc84", "#4d9fff"];

const element = (name) => document.getElementById(`image-${name}`);

function readKernel(text) {
  const lines = text.replaceAll("−", "-").split(/[\n;\]]/);
  const words = lines.map((line) => line.match(/[^\s,[]+/g)).filter(Boolean);
  const bad = words.flat().find((word) => !Number.isFinite(Number(word)));
  if (bad) throw new Error(`The kernel holds "${bad}", which is not a number.`);
  if (lines.some((line) => /\d,\d/.test(line) && /\d\s+[-\d]/.test(line))) {
    throw new Error("The kernel has commas inside its numbers. Write decimals with a point.");
  }
  if (!words.length || words.some((row) => row.length !== words[0].length)) {
    throw new Error("The kernel needs rows of numbers, all of one length.");
  }
  return words.map((row) => row.map(Number));
}

function drawHistogram(channels = []) {
  const canvas = element("histogram");
  const context = canvas.getContext("2d");
  context.reset();
  context.globalCompositeOperation = "screen";
  // Clipped values pile up in the two ends, which would flatten all the rest.
  const tallest = Math.max(1, ...channels.flatMap((counts) => counts.slice(1, -1)));
  channels.forEach((counts, channel) => {
    context.fillStyle = CHANNEL_COLOURS[channel];
    const width = canvas.width / counts.length;
    counts.forEach((count, level) => {
      context.fillRect(level * width, canvas.height, width, (-canvas.height * count) / tallest);
    });
  });
}

function show(name, { pixels, shape: [height, width] }, note = "") {
  paint(element(name), pixels, height, width);
  element(`${name}-size`).textContent = `${width} × ${height}${note}`;
}

element("preset").append(...Object.keys(KERNELS).map((name) => new Option(name)));
element("preset").add(Object.assign(new Option("Your own"), { disabled: true }));

export const imageView = {
  load: "loadImage",
  run: "runImage",
  builtIn: "Coffee, by Rachel Michetti (CC0)",

  code(changed = element("preset")) {
    if (changed === element("preset")) element("kernel").value = KERNELS[changed.value];
    if (changed === element("kernel")) element("preset").value = "Your own";
    const rows = readKernel(element("kernel").value);
    const sum = Number(rows.flat().reduce((a, b) => a + b).toFixed(9));
    return `import numpy as np
import wgpu_ops as ops

kernel = np.float32([
${rows.map((row) => `    [${row.join(", ")}],`).join("\n")}
])${sum === 0 || sum === 1 ? "" : ` / ${sum}`}
stride, mode, bias = ${element("stride").value}, "${element("mode").value}", ${sum === 0 ? 128 : 0}

# image is uint8: height, width, RGB. It stays on the GPU until .numpy().
margins = [(n // 2, (n - 1) // 2) for n in kernel.shape]
padded = ops.pad(ops.Tensor.from_numpy(image[None]), [(0, 0), *margins, (0, 0)], mode)
weights = np.dstack([kernel] * 3)[:, :, None]
result = ops.conv2d(padded, weights, [bias] * 3, stride=stride, groups=3).numpy()[0]

levels = np.uint8(result.clip(0, 255).round())
histogram = ops.scatter(None, 1, (np.uint8([0, 1, 2]), levels), "add", shape=(3, 256))
`;
  },

  showInput: ({ before, isShrunk }) => show("before", before, isShrunk ? ", scaled down" : ""),

  showResult({ after, histogram }) {
    show("after", after);
    drawHistogram(histogram);
  },
};
