// Pictures on their way to the model, as base64.

/** A camera's full size would keep the server busy for seconds at each move of a slider. */
export const LONGEST_SIDE = 512;

/** A picture that the user has chosen, as the model gets it. */
export async function readPicture(file) {
  return shrunk(await fileAsBase64(file));
}

function fileAsBase64(file) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.addEventListener("loadend", () => resolve(reader.result?.split(",")[1]));
    reader.readAsDataURL(file);
  });
}

/** A picture within `LONGEST_SIDE`. One that the browser cannot read is left for the server to judge. */
export async function shrunk(base64) {
  const file = new Blob([Uint8Array.from(atob(base64), (character) => character.charCodeAt(0))]);
  const bitmap = await createImageBitmap(file).catch(() => null);
  const factor = bitmap ? LONGEST_SIDE / Math.max(bitmap.width, bitmap.height) : 1;
  if (factor >= 1) return base64;
  const canvas = new OffscreenCanvas(
    ...[bitmap.width, bitmap.height].map((side) => Math.max(Math.round(side * factor), 1)),
  );
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return fileAsBase64(await canvas.convertToBlob());
}
