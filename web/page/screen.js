// NiiVue, set up for this page: its canvas, its letters, and how it draws labels.

const NIFTI_TYPES = { Uint8Array: 2, Int16Array: 4, Float32Array: 16, Uint16Array: 512 };
const NO_WEBGL =
  "This browser gives no WebGL2, so scans can't be shown. Running and saving still work.";
const HALO = [-1.5, 0, 1.5].flatMap((x) => [-1.5, 0, 1.5].map((y) => [x, y]));

/**
 * Returns a shader for a slice with labels, in which a hidden label is black. NiiVue's own outlines
 * are those of the volume, and would fill a label's first and last slices.
 */
export const labelShader = (isOutlined) => `#version 300 es
precision highp float;
uniform highp sampler3D volume, overlay;
in vec3 texPos;
out vec4 color;

void main() {
  vec4 label = texture(overlay, texPos);
  vec3 across = 1.5 * dFdx(texPos), down = 1.5 * dFdy(texPos);
  vec3 steps[4] = vec3[4](across, -across, down, -down);
  bool isEdge = false;
  for (int i = 0; i < 4; i++) isEdge = isEdge || texture(overlay, texPos + steps[i]).rgb != label.rgb;
  float cover = label.rgb == vec3(0) ? 0.0 : ${isOutlined ? "float(isEdge)" : "label.a"};
  color = vec4(mix(texture(volume, texPos).rgb, label.rgb, cover), 1);
}`;

/** A view is as `view_of` in playground/replies.py gives it. */
export async function imageOf({ voxels, shape, affine }) {
  const { NVImage } = await import("./vendor/niivue.js");
  const spacing = [0, 1, 2].map((axis) =>
    Math.hypot(affine[axis], affine[4 + axis], affine[8 + axis]),
  );
  const type = NIFTI_TYPES[voxels.constructor.name];
  const nifti = NVImage.createNiftiArray(shape.toReversed(), spacing, affine, type, voxels);
  return NVImage.new(nifti.buffer, "volume.nii", "gray");
}

/** Leaves the wheel and swipes to the page. A tap still moves the crosshair, as a click. */
export function keepScrolling(element) {
  const keep = (type, isKept) =>
    element.addEventListener(type, (event) => isKept(event) && event.stopPropagation(), {
      capture: true,
      passive: true,
    });
  keep("wheel", (event) => !event.target.matches(":focus")); // until the visitor clicks on the scan
  for (const type of ["touchstart", "touchmove", "touchend"]) keep(type, () => true);
}

/** Puts a canvas into `element`, and resolves to the NiiVue that draws on it. */
export async function openScreen(element) {
  if (!document.createElement("canvas").getContext("webgl2")) throw new Error(NO_WEBGL);
  const { Niivue, SHOW_RENDER } = await import("./vendor/niivue.js").catch(() => {
    throw new Error("The viewer could not be loaded. Running and saving still work.");
  });

  /** Gives the letters for the sides a black halo, so that they can be read on bone. */
  class Screen extends Niivue {
    drawText([x, y], text, scale, colour) {
      for (const offset of HALO) {
        const [right, down] = offset.map((pixels) => pixels * this.uiData.dpr);
        super.drawText([x + right, y + down], text, scale, [0, 0, 0, 1]);
      }
      super.drawText([x, y], text, scale, colour);
    }
  }

  const canvas = Object.assign(document.createElement("canvas"), {
    role: "img",
    ariaLabel: "Slices of the scan",
  });
  element.prepend(canvas);
  const niivue = new Screen({
    crosshairColor: [0.42, 0.83, 1, 0.6],
    dragAndDropEnabled: false,
    fontColor: [1, 1, 1, 1],
    fontMinPx: 16,
    isNearestInterpolation: true,
    loadingText: "",
    logLevel: "error",
    multiplanarShowRender: SHOW_RENDER.NEVER,
    showLegend: false,
  });
  await niivue.attachToCanvas(canvas);
  canvas.tabIndex = -1; // The sliders serve the keyboard.
  return niivue;
}
