// The volume: its settings, the Python that they stand for, and its slices.

import { paint } from "./panel.js";

const LONGEST_STRETCH = 32;

const outer = (z, y, x) => `kernel = np.einsum("z,y,x->zyx", ${z}, ${y}, ${x})`;
const KERNELS = {
  "Gaussian 5³": `bell = np.float32([1, 4, 6, 4, 1]) / 16\n${outer("bell", "bell", "bell")}`,
  "Mean 3³": "kernel = np.full((3, 3, 3), 1 / 27)",
  "Slope across": `bell = np.float32([1, 2, 1]) / 4\n${outer("bell", "bell", "[-1, 0, 1]")}`,
  Laplacian: "kernel = np.full((3, 3, 3), 1 / 26)\nkernel[1, 1, 1] = -1",
};

const element = (name) => document.getElementById(`volume-${name}`);
const volumes = {};
let spacing;

function drawSlice(name, fraction, axis) {
  const { pixels, shape, range } = volumes[name];
  const strides = [shape[1] * shape[2], shape[2], 1];
  const [down, across] = [0, 1, 2].filter((other) => other !== axis);
  // Thick slices are drawn as thick as they are.
  const finest = Math.min(spacing[down], spacing[across]);
  const stretch = (along) => Math.min(spacing[along] / finest, LONGEST_STRETCH);
  const [height, width] = [down, across].map((along) => Math.round(shape[along] * stretch(along)));
  const offset = (along, at, size) => Math.floor((at * shape[along]) / size) * strides[along];
  const first = Math.round(fraction * (shape[axis] - 1)) * strides[axis];
  const rgba = new Uint8Array(4 * height * width).fill(255);
  for (let row = 0, at = 0; row < height; row++) {
    // Slices are stacked from the bottom up.
    const start = first + offset(down, axis === 0 ? row : height - 1 - row, height);
    for (let column = 0; column < width; column++, at += 4) {
      rgba.fill(pixels[start + offset(across, column, width)], at, at + 3);
    }
  }
  paint(element(name), rgba, height, width);
  const [low, high] = range.map((value) => Number(value.toPrecision(5)));
  element(`${name}-size`).textContent = `${shape.join(" × ")}, from ${low} to ${high}`;
}

function draw() {
  const slice = element("slice");
  const fraction = slice.value / (Number(slice.max) || 1);
  for (const name in volumes) drawSlice(name, fraction, Number(element("axis").value));
  element("position").textContent = `${slice.value} of 0–${slice.max}`;
}

function showMiddle() {
  if (!volumes.before) return;
  const size = volumes.before.shape[element("axis").value];
  Object.assign(element("slice"), { max: size - 1, value: size >> 1 });
  draw();
}

element("preset").append(...Object.keys(KERNELS).map((name) => new Option(name)));
element("slice").oninput = draw;
element("axis").oninput = showMiddle;

export const volumeView = {
  load: "loadVolume",
  run: "runVolume",
  builtIn: "A generated phantom, with noise",

  code: () => `import numpy as np
import wgpu_ops as ops

${KERNELS[element("preset").value]}
mode = "${element("mode").value}"

# volume is float32: depth, height, width.
result = ops.correlate(volume, kernel, mode)
`,

  showInput(input) {
    volumes.before = input.before;
    spacing = input.spacing;
    showMiddle();
  },

  showResult({ after }) {
    volumes.after = after;
    draw();
  },
};
