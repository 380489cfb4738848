// A volume in three planes, by NiiVue, with controls that a keyboard and a finger can work.

const NIFTI_TYPES = { Uint8Array: 2, Int16Array: 4, Float32Array: 16, Uint16Array: 512 };
const NIFTI_LABELS = 1002;
const NO_WEBGL =
  "This browser gives no WebGL2, so scans can't be shown. Running and saving still work.";
const RETRY_MS = 1000;
// A line under a pixel wide is not drawn, and a plane may have as few as 150.
const CROSSHAIRS_PER_SIDE = 150;

const rounded = (value) => Number(value.toPrecision(5));

/** A view is as `view_of` in playground/replies.py gives it. */
async function imageOf(NVImage, { voxels, shape, affine }) {
  const spacing = [0, 1, 2].map((axis) =>
    Math.hypot(affine[axis], affine[4 + axis], affine[8 + axis]),
  );
  const type = NIFTI_TYPES[voxels.constructor.name];
  const nifti = NVImage.createNiftiArray(shape.toReversed(), spacing, affine, type, voxels);
  return NVImage.new(nifti.buffer, "volume.nii", "gray");
}

export class Viewer {
  #part;
  #slices;
  #niivue = null;
  #wanted = null;
  #drawing = Promise.resolve();
  #images = new WeakMap();
  #chosenRanges = new WeakMap();

  constructor(element) {
    this.element = element;
    this.#part = (name) => element.querySelector(`.${name}`);
    this.#slices = [...element.querySelectorAll(".slice")];
    this.#part("sliders").oninput = ({ target }) =>
      target.type === "range" ? this.#move() : this.#setContrast();
    // The wheel scrolls the page, until the visitor clicks on the scan.
    const keepWheel = (event) => event.target.matches(":focus") || event.stopPropagation();
    this.#part("screen").addEventListener("wheel", keepWheel, { capture: true, passive: true });
  }

  /** `labels` has a `view`, the `colours` from 1 on, an `opacity`, and `nameOf(number)`. */
  show(view, labels = null) {
    const wanted = (this.#wanted = { view, labels });
    this.element.ariaBusy = "true";
    this.#drawing = this.#drawing.then(async () => {
      if (wanted !== this.#wanted) return;
      await this.#draw(wanted).catch((error) => this.#giveUp(error.message));
      if (wanted === this.#wanted) this.element.ariaBusy = "false";
    });
  }

  /** A view that takes the place of an `old` one keeps any contrast that the visitor chose. */
  carryContrast(old, view) {
    const image = this.#images.get(old);
    const range = image ? [image.cal_min, image.cal_max] : this.#chosenRanges.get(old);
    if (range && `${range}` !== `${old.range}`) this.#chosenRanges.set(view, range);
  }

  setOpacity(opacity) {
    if (this.#wanted?.labels) this.#wanted.labels.opacity = opacity;
    if (this.#niivue?.volumes[1]) this.#niivue.setOpacity(1, opacity);
  }

  /** Says again what lies at the crosshair. */
  describePlace() {
    if (this.#niivue?.volumes.length) this.#niivue.createOnLocationChange();
  }

  async #draw({ view, labels }) {
    this.#niivue ??= await this.#open();
    const [niivue, { NVImage }] = [this.#niivue, await import("./vendor/niivue.js")];
    if (Math.max(...view.shape) > niivue.uiData.max3D) {
      throw new Error(`This browser shows at most ${niivue.uiData.max3D} voxels along an axis.`);
    }
    if (!this.#images.has(view)) {
      const [black, white] = this.#chosenRanges.get(view) ?? view.range;
      const contrast = { cal_min: black, robust_min: black, cal_max: white, robust_max: white };
      this.#images.set(view, Object.assign(await imageOf(NVImage, view), contrast));
    }
    const images = [this.#images.get(view)];
    if (labels) {
      const [R, G, B] = [0, 1, 2].map((channel) => [
        0,
        ...labels.colours.map((rgb) => rgb[channel]),
      ]);
      images.push(Object.assign(await imageOf(NVImage, labels.view), { opacity: labels.opacity }));
      images[1].hdr.intent_code = NIFTI_LABELS;
      images[1].setColormapLabel({ R, G, B });
    }
    if (`${niivue.volumes[0]?.dimsRAS}` !== `${images[0].dimsRAS}`)
      niivue.scene.crosshairPos = [0.5, 0.5, 0.5];
    // Letters for left and right would be made up, for an array that has none.
    niivue.opts.isOrientationTextVisible = niivue.opts.isRadiologicalConvention = view.isOriented;
    niivue.opts.crosshairWidth = Math.max(...view.shape) / CROSSHAIRS_PER_SIDE;
    for (const old of niivue.volumes.toReversed()) niivue.removeVolume(old);
    for (const image of images) niivue.addVolume(image);
    this.#slices.forEach((slider, axis) => (slider.max = images[0].dimsRAS[1 + axis] - 1));
    this.#part("sliders").disabled = false;
    this.#part("notice").textContent = "";
    this.#showContrast();
    niivue.createOnLocationChange();
    this.#move();
  }

  async #open() {
    if (!document.createElement("canvas").getContext("webgl2")) throw new Error(NO_WEBGL);
    this.#part("notice").textContent = "Loading the viewer… Running and saving don't wait for it.";
    const { Niivue, SHOW_RENDER } = await import("./vendor/niivue.js").catch(() => {
      throw new Error("The viewer could not be loaded. Running and saving still work.");
    });
    const canvas = Object.assign(document.createElement("canvas"), {
      role: "img",
      ariaLabel: "Three slices",
    });
    this.#part("screen").prepend(canvas);
    const niivue = new Niivue({
      crosshairColor: [0.42, 0.83, 1, 0.6],
      dragAndDropEnabled: false,
      fontColor: [0.9, 0.92, 0.95, 1],
      isNearestInterpolation: true,
      loadingText: "",
      logLevel: "error",
      multiplanarShowRender: SHOW_RENDER.NEVER,
      showLegend: false,
    });
    await niivue.attachToCanvas(canvas);
    canvas.tabIndex = -1; // The sliders serve the keyboard.
    niivue.onLocationChange = (place) => this.#showPlace(place);
    niivue.onIntensityChange = () => this.#showContrast();
    // What loses Python's device tends to lose this too.
    canvas.addEventListener("webglcontextlost", () => {
      if (niivue !== this.#niivue) return;
      this.#giveUp("The viewer lost the GPU, and starts again…");
      setTimeout(() => this.show(this.#wanted.view, this.#wanted.labels), RETRY_MS);
    });
    return niivue;
  }

  #giveUp(message) {
    this.#niivue?.cleanup();
    this.#niivue = null;
    this.#part("screen canvas")?.remove();
    this.#part("sliders").disabled = true;
    this.#part("place").textContent = "";
    this.#part("notice").textContent = message;
  }

  /** The zoom is about the crosshair, which thus stays in view. */
  #move() {
    const niivue = this.#niivue;
    const zoom = 2 ** this.#part("zoom").value;
    niivue.scene.crosshairPos = niivue.vox2frac(this.#slices.map((slider) => slider.valueAsNumber));
    const millimetres = [...niivue.frac2mm(niivue.scene.crosshairPos)].slice(0, 3);
    niivue.setPan2Dxyzmm([...millimetres.map((at) => at * (1 - zoom)), zoom]);
    niivue.createOnLocationChange();
  }

  #showPlace({ vox, values: [scan, label] }) {
    this.#slices.forEach((slider, axis) => (slider.value = vox[axis]));
    const name = label?.value && this.#wanted.labels?.nameOf(label.value);
    const text = scan && `At the crosshair: ${rounded(scan.value)}${name ? `, in ${name}` : ""}`;
    this.#part("place").textContent = text ?? "";
  }

  #setContrast() {
    const [black, white] = ["black", "white"].map((name) => this.#part(name).valueAsNumber);
    if (!(black < white)) return;
    Object.assign(this.#niivue.volumes[0], { cal_min: black, cal_max: white });
    this.#niivue.updateGLVolume();
  }

  #showContrast() {
    const { cal_min, cal_max } = this.#niivue.volumes[0];
    [this.#part("black").value, this.#part("white").value] = [cal_min, cal_max].map(rounded);
  }
}
