// What a file's name says of it. A file from a folder has its path as its name.

/** Its message is all that a visitor needs. */
export class Refusal extends Error {}

const READ = /\.(nii|nii\.gz|mgz|mgh|npy)$/i;

/** Its path for Python. A browser calls a second download "scan.nii (1).gz". */
export const nameOf = (file) => file.name.replace(/\.nii( ?\(\d+\))\.gz$/i, "$1.nii.gz");

/** The name of the picked folder that it is from, or else its own. */
export const itemOf = (file) => nameOf(file).split("/")[0];

export const stemOf = (file) =>
  nameOf(file)
    .split("/")
    .at(-1)
    .replace(/(\.nii\.gz|\.[^.]*)$/i, "");

/** Returns why one of these files can't be read as a volume here, if one can't. */
export function whyNoVolume(files) {
  const other = files.find((file) => !READ.test(nameOf(file)));
  return (
    other &&
    `${other.name} does not end in .nii, .nii.gz, .mgz or .npy. ` +
      "On the desktop, wgpu-ops also reads NRRD, TIFF and more."
  );
}

/** Returns the names of what was picked, or of the first few of many. */
export function titleOf(files) {
  const items = [...new Set(files.map((file) => file.name.split("/")[0]))];
  const more = ` and ${(items.length - 3).toLocaleString("en")} more files`;
  return items.length > 5 ? items.slice(0, 3).join(", ") + more : items.join(", ");
}
