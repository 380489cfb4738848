// A volume in three planes or in one, with controls that a keyboard and a finger can work.

import { imageOf, keepScrolling, labelShader, openScreen } from "./screen.js";

const NIFTI_LABELS = 1002;
const THREE_PLANES = 3; // as NiiVue numbers its layouts
const RETRY_MS = 1000;
// A line under a pixel wide is not drawn. One of three planes may have as few as 150.
const [PIXELS_OF_THREE, PIXELS_OF_ONE] = [150, 280];

const rounded = (value) => Number(value.toPrecision(5));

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
    for (const slider of [...this.#slices, this.#part("zoom")]) slider.oninput = () => this.#move();
    for (const end of ["black", "white"]) this.#part(end).oninput = () => this.#setContrast();
    this.#part("planes").oninput = () => this.#layOut();
    this.#part("ct-window").oninput = ({ target: { value } }) => {
      const range = value ? value.split(" ") : this.#wanted.view.range;
      [this.#part("black").value, this.#part("white").value] = range.map(Number).map(rounded);
      this.#setContrast();
    };
    keepScrolling(this.#part("screen"));
  }

  /**
   * `labels` has a `view`, the `colours` from 1 on, `nameOf(number)`, and a style: an `opacity`,
   * whether each `isOutlined`, and the set of numbers that are `hidden`.
   */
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

  restyle(style) {
    if (!this.#wanted?.labels) return;
    Object.assign(this.#wanted.labels, style);
    if (this.element.ariaBusy === "false" && this.#niivue) this.#paint();
  }

  /** Puts the crosshair on a voxel of the labels' view, once that is drawn. */
  async goTo(voxel) {
    await this.#drawing;
    const labels = this.#niivue?.volumes[1];
    if (!labels) return;
    // Each of NiiVue's axes, to the right, the front and the top, is one of the view's, or against it.
    labels.permRAS.forEach((own, axis) => {
      const share = (voxel[3 - Math.abs(own)] + 0.5) / labels.dimsRAS[1 + axis];
      const slider = this.#slices[axis];
      slider.value = Math.floor((own > 0 ? share : 1 - share) * (Number(slider.max) + 1));
    });
    this.#move();
  }

  /** Says again what lies at the crosshair. */
  describePlace() {
    if (this.#niivue?.volumes.length) this.#niivue.createOnLocationChange();
  }

  async #draw({ view, labels }) {
    this.#niivue ??= await this.#open();
    const niivue = this.#niivue;
    if (Math.max(...view.shape) > niivue.uiData.max3D) {
      throw new Error(`This browser shows at most ${niivue.uiData.max3D} voxels along an axis.`);
    }
    if (!this.#images.has(view)) {
      const [black, white] = this.#chosenRanges.get(view) ?? view.range;
      const contrast = { cal_min: black, robust_min: black, cal_max: white, robust_max: white };
      this.#images.set(view, Object.assign(await imageOf(view), contrast));
    }
    const images = [this.#images.get(view)];
    if (labels) {
      if (!this.#images.has(labels.view)) this.#images.set(labels.view, await imageOf(labels.view));
      images.push(this.#images.get(labels.view));
      images[1].hdr.intent_code = NIFTI_LABELS;
      images[1].setColormapLabel({ R: [0], G: [0], B: [0] }); // until it is painted
    }
    if (`${niivue.volumes[0]?.dimsRAS}` !== `${images[0].dimsRAS}`)
      niivue.scene.crosshairPos = [0.5, 0.5, 0.5];
    // Letters for left and right would be made up, for an array that has none.
    niivue.opts.isOrientationTextVisible = niivue.opts.isRadiologicalConvention = view.isOriented;
    for (const old of niivue.volumes.toReversed()) niivue.removeVolume(old);
    for (const image of images) niivue.addVolume(image);
    this.#slices.forEach((slider, axis) => (slider.max = images[0].dimsRAS[1 + axis] - 1));
    this.#part("sliders").disabled = false;
    this.#part("notice").textContent = "";
    this.#showContrast();
    this.#paint();
    niivue.createOnLocationChange();
    this.#layOut();
  }

  #paint() {
    const [niivue, { labels }] = [this.#niivue, this.#wanted];
    const image = labels && niivue.volumes[1];
    if (image) {
      const black = [0, 0, 0];
      const own = labels.colours.map((rgb, at) => (labels.hidden.has(at + 1) ? black : rgb));
      const [R, G, B] = [0, 1, 2].map((channel) => [black, ...own].map((rgb) => rgb[channel]));
      image.setColormapLabel({ R, G, B });
      image.opacity = labels.isOutlined ? 1 : labels.opacity;
    }
    niivue.setCustomSliceShader(image?.opacity ? labelShader(labels.isOutlined) : "");
  }

  #layOut() {
    const planes = Number(this.#part("planes").value);
    this.#part("screen").classList.toggle("is-single", planes !== THREE_PLANES);
    this.#niivue.setSliceType(planes);
    this.#move();
  }

  async #open() {
    this.#part("notice").textContent = "Loading the viewer… Running and saving don't wait for it.";
    const niivue = await openScreen(this.#part("screen"));
    niivue.onLocationChange = (place) => this.#showPlace(place);
    niivue.onIntensityChange = () => this.#showContrast();
    // What loses Python's device tends to lose this too.
    niivue.canvas.addEventListener("webglcontextlost", () => {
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
    const pixels = niivue.opts.sliceType === THREE_PLANES ? PIXELS_OF_THREE : PIXELS_OF_ONE;
    niivue.opts.crosshairWidth = Math.max(...this.#wanted.view.shape) / pixels / zoom;
    niivue.setPan2Dxyzmm([...millimetres.map((at) => at * (1 - zoom)), zoom]);
    niivue.createOnLocationChange();
  }

  #showPlace({ vox, values: [scan, label] }) {
    this.#slices.forEach((slider, axis) => {
      slider.value = vox[axis];
      slider.ariaValueText = `${slider.valueAsNumber + 1} of ${Number(slider.max) + 1}`;
      slider.previousElementSibling.textContent = slider.ariaValueText;
    });
    const name = label?.value && this.#wanted.labels?.nameOf(label.value);
    const text = scan && `At the crosshair: ${rounded(scan.value)}${name ? `, in ${name}` : ""}`;
    this.#part("place").textContent = text ?? "";
  }

  #setContrast() {
    const [black, white] = ["black", "white"].map((name) => this.#part(name).valueAsNumber);
    if (!(black < white)) return;
    Object.assign(this.#niivue.volumes[0], { cal_min: black, cal_max: white });
    this.#niivue.updateGLVolume();
    this.#nameWindow([black, white]);
  }

  #showContrast() {
    const { cal_min, cal_max } = this.#niivue.volumes[0];
    [this.#part("black").value, this.#part("white").value] = [cal_min, cal_max].map(rounded);
    this.#nameWindow([cal_min, cal_max]);
  }

  /** The menu is blank for a range that is neither the view's own nor one of CT's. */
  #nameWindow(range) {
    const isOwn = `${range.map(rounded)}` === `${this.#wanted.view.range.map(rounded)}`;
    this.#part("ct-window").value = isOwn ? "" : range.join(" ");
  }
}
