// The volume: its settings, the Python that they stand for, and which of the two is shown.

import { FilterSection } from "./filter.js";
import { whyNoVolume } from "./names.js";
import { Viewer } from "./viewer.js";

const outer = (z, y, x) => `kernel = np.einsum("z,y,x->zyx", ${z}, ${y}, ${x})`;
const KERNELS = {
  "Gaussian 5³": `bell = np.float32([1, 4, 6, 4, 1]) / 16\n${outer("bell", "bell", "bell")}`,
  "Mean 3³": "kernel = np.full((3, 3, 3), 1 / 27)",
  "Slope across": `bell = np.float32([1, 2, 1]) / 4\n${outer("bell", "bell", "[-1, 0, 1]")}`,
  Laplacian: "kernel = np.full((3, 3, 3), 1 / 26)\nkernel[1, 1, 1] = -1",
};

export class VolumeSection extends FilterSection {
  #viewer = new Viewer(this.part("viewer"));
  #views = {};
  #result = null;
  #wantsAfter = true;

  constructor(element, python) {
    super(element, python, "A generated phantom, with noise", Object.keys(KERNELS));
    this.part("shown").oninput = ({ target }) => {
      this.#wantsAfter = target.value === "after";
      this.#draw();
    };
  }

  faultOf(files) {
    return whyNoVolume(files);
  }

  code() {
    return `import numpy as np
import wgpu_ops as ops

${KERNELS[this.part("preset").value]}
mode = "${this.part("mode").value}"

# volume is float32: depth, height, width.
result = ops.correlate(volume, kernel, mode)
`;
  }

  showInput({ before }) {
    this.#keep("before", before);
    this.#draw();
  }

  showResult(reply) {
    this.#result = reply;
    if (reply) this.#viewer.carryContrast(this.#views.after, reply.after);
    this.#keep("after", reply?.after);
    if (reply) this.#draw();
  }

  async file() {
    const { suffix, file } = this.#result;
    if (suffix !== ".nii") return [suffix, new Blob([file])];
    const zipped = new Blob([file]).stream().pipeThrough(new CompressionStream("gzip"));
    return [".nii.gz", await new Response(zipped).blob()];
  }

  #keep(name, view) {
    this.#views[name] = view;
    this.part(`${name}-size`).textContent = view?.shape.join(" × ") ?? "";
  }

  #draw() {
    const { before, after } = this.#views;
    const isAfter = after && this.#wantsAfter;
    this.part(`shown [value=${isAfter ? "after" : "before"}]`).checked = true;
    this.part("viewer").classList.toggle("outcome", Boolean(isAfter));
    if (before) this.#viewer.show(isAfter ? after : before);
  }
}
