// Reads a picture with the browser's decoders.

import { Refusal } from "./names.js";

// What a canvas holds in every browser.
const MAX_PIXELS = 2 ** 24;
const MAX_SIDE = 2 ** 14;
const IN_EVERY_BROWSER = /\.(png|jpe?g|gif|webp|bmp)$/i;

/** Returns RGBA, on white. */
export async function decodePicture(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Refusal(
      IN_EVERY_BROWSER.test(file.name)
        ? `${file.name} is damaged or too large, or is not what its name says.`
        : `${file.name} is in a format that is not supported here. Save it as a PNG or a JPEG.`,
    );
  });
  const size = [bitmap.height, bitmap.width];
  const scale = Math.min(
    1,
    Math.sqrt(MAX_PIXELS / size[0] / size[1]),
    MAX_SIDE / Math.max(...size),
  );
  const [height, width] = size.map((n) => Math.floor(n * scale) || 1);
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  const pixels = context.getImageData(0, 0, width, height).data;
  return { pixels, shape: [height, width], isShrunk: scale < 1 };
}
