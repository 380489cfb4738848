// The image: its settings, the Python that they stand for, and its pictures.

import { FilterSection } from "./filter.js";

const KERNELS = {
  Emboss: "-2 -1 0\n-1 1 1\n0 1 2",
  Sharpen: "0 -1 0\n-1 5 -1\n0 -1 0",
  Blur: "1 4 6 4 1\n4 16 24 16 4\n6 24 36 24 6\n4 16 24 16 4\n1 4 6 4 1",
  "Motion blur": "1 1 1 1 1 1 1 1 1 1 1 1 1 1 1",
  Edges: "-1 0 1\n-2 0 2\n-1 0 1",
  Identity: "1",
};
const LONE_COMMA = /^\s*([-+]?\d+,\d+)?\s*$/;
const CHANNEL_COLOURS = ["#ff5a52", "#3ddc84", "#4d9fff"];

function valueOf(word) {
  const [numerator, denominator = "1", ...more] = word.split("/");
  return more.length || !numerator || !denominator ? NaN : numerator / denominator;
}

/** Returns rows of numbers and fractions, as Python spells them. */
function readKernel(text) {
  const lines = text
    .replaceAll("−", "-")
    .replace(/ *\/ */g, "/")
    .split(/[\n;\]]/);
  const words = lines.map((line) => line.match(/[^\s,[]+/g)).filter(Boolean);
  const bad = words.flat().find((word) => !Number.isFinite(valueOf(word)));
  if (bad) throw new Error(`The kernel holds "${bad}", which is not a number.`);
  if (lines.some((line) => /\d,\d/.test(line) && /\d\s+[-\d]/.test(line))) {
    throw new Error("The kernel has commas inside its numbers. Write decimals with a point.");
  }
  // As 0,25 on a line of its own may be one number or two.
  if (!text.includes("[") && words.length && lines.every((line) => LONE_COMMA.test(line))) {
    throw new Error(
      "The kernel's commas may be decimal. Write decimals with a point, or a space after a comma.",
    );
  }
  if (!words.length || words.some((row) => row.length !== words[0].length)) {
    throw new Error("The kernel needs rows of numbers, all of one length.");
  }
  return words.map((row) => row.map((word) => word.split("/").map(Number).join("/")));
}

function drawHistogram(canvas, channels = []) {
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

/** The shares of a frame's width and height that lie before its middle. */
const middleOf = (frame) => [
  (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth,
  (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight,
];

function scrollTo(frame, [across, down]) {
  const left = across * frame.scrollWidth - frame.clientWidth / 2;
  const top = down * frame.scrollHeight - frame.clientHeight / 2;
  // Or the two frames would answer each other's rounding.
  if (Math.hypot(left - frame.scrollLeft, top - frame.scrollTop) > 1) frame.scrollTo(left, top);
}

export class ImageSection extends FilterSection {
  constructor(element, python) {
    super(element, python, "Coffee, by Rachel Michetti (CC0)", Object.keys(KERNELS));
    this.part("preset").add(Object.assign(new Option("Your own"), { disabled: true }));
    this.part("zoom").oninput = () => this.#zoom();
    const frames = [...element.querySelectorAll(".frame")];
    new ResizeObserver(() => this.#zoom()).observe(frames[0]);
    frames.forEach((frame, index) => {
      frame.onscroll = () =>
        this.part("after").hidden || scrollTo(frames[1 - index], middleOf(frame));
    });
  }

  code(changed = this.part("preset")) {
    const [preset, kernel, stride, mode] = ["preset", "kernel", "stride", "mode"].map(
      this.part,
      this,
    );
    if (changed === preset) kernel.value = KERNELS[preset.value];
    if (changed === kernel) preset.value = "Your own";
    const rows = readKernel(kernel.value);
    const sum = Number(
      rows
        .flat()
        .map(valueOf)
        .reduce((a, b) => a + b)
        .toFixed(9),
    );
    return `import numpy as np
import wgpu_ops as ops

kernel = np.float32([
${rows.map((row) => `    [${row.join(", ")}],`).join("\n")}
])${sum === 0 || sum === 1 ? "" : ` / ${sum}`}
stride, mode, bias = ${stride.value}, "${mode.value}", ${sum === 0 ? 128 : 0}

# image is uint8: height, width, RGB. It stays on the GPU until .numpy().
margins = [(n // 2, (n - 1) // 2) for n in kernel.shape]
padded = ops.pad(ops.Tensor.from_numpy(image[None]), [(0, 0), *margins, (0, 0)], mode)
weights = np.dstack([kernel] * 3)[:, :, None]
result = ops.conv2d(padded, weights, [bias] * 3, stride=stride, groups=3).numpy()[0]

levels = np.uint8(result.clip(0, 255).round())
histogram = ops.scatter(None, 1, (np.uint8([0, 1, 2]), levels), "add", shape=(3, 256))
`;
  }

  showInput({ before }) {
    this.#paint("before", before);
  }

  showResult(reply) {
    this.#paint("after", reply?.after);
    drawHistogram(this.part("histogram"), reply?.histogram);
  }

  async file() {
    const blob = await new Promise((resolve) => this.part("after").toBlob(resolve));
    if (!blob) throw new Error("The picture is too large for this browser.");
    return [".png", blob];
  }

  #paint(name, picture) {
    const canvas = this.part(name);
    canvas.hidden = !picture;
    this.part(`${name}-size`).textContent = "";
    if (!picture) return;
    const {
      pixels,
      shape: [height, width],
      isShrunk,
    } = picture;
    Object.assign(canvas, { width, height });
    const rgba = new Uint8ClampedArray(pixels.buffer, pixels.byteOffset, pixels.length);
    canvas.getContext("2d").putImageData(new ImageData(rgba, width, height), 0, 0);
    this.part(`${name}-size`).textContent =
      `${width} × ${height}${isShrunk ? ", scaled down" : ""}`;
    this.#zoom();
  }

  /** Both pictures get one width, so that a strided result shows the same place. */
  #zoom() {
    const [before, after, factor] = [
      this.part("before"),
      this.part("after"),
      Number(this.part("zoom").value),
    ];
    const middle = middleOf(before.parentElement);
    for (const canvas of [before, after]) {
      const frame = canvas.parentElement;
      const fitted = Math.min(
        frame.offsetWidth,
        (frame.offsetHeight * canvas.width) / canvas.height,
      );
      const width = factor ? factor * before.width : Math.floor(fitted);
      canvas.style.width = `${width}px`;
      canvas.style.imageRendering = width >= 2 * canvas.width ? "pixelated" : "auto";
      scrollTo(frame, middle);
    }
  }
}
