// A prediction as a shell command and as Python. Every value is quoted for its language, whatever it holds.

import { layout } from "../lib/format.js";

/** Stands for a picture among the inputs, which the snippet reads from a file. */
export const PICTURE = Symbol("picture");

const FILE = "picture.png";
/** JSON never has this character unescaped, so no user's text can be taken for it. */
const GAP = "\0";

export function curl({ url, body, needsToken }) {
  const json = layout(body, (value) => (value === PICTURE ? `"${GAP}"` : literal(value)), "  ");
  const command = [
    `curl ${shellWord(url)}`,
    ...(needsToken ? ['-H "Authorization: Bearer $YOTO_TOKEN"'] : []),
    "-H 'Content-Type: application/json'",
  ].join(" \\\n  ");
  if (!json.includes(GAP)) return `${command} \\\n  -d ${shellWord(json)}`;
  // A picture is too long to be an argument. curl drops the line breaks that base64 writes.
  const pieces = json.split(GAP).map((piece) => `printf %s ${shellWord(piece)}`);
  return `{\n  ${pieces.join(`\n  base64 < ${FILE}\n  `)}\n} | ${command} -d @-`;
}

export function python({ server, ref, body: { inputs, ...options }, needsToken }) {
  const words = new Map([
    [null, "None"],
    [true, "True"],
    [false, "False"],
    [PICTURE, `Path("${FILE}").read_bytes()`],
  ]);
  const value = (each) =>
    layout(each, (atom) => words.get(atom) ?? literal(atom), "    ").replace(/^ +/gm, "$&$&");
  const given = Object.entries(options).filter(([, each]) => each !== undefined);
  const parts = [value(ref), value(inputs), ...given.map(([name, each]) => `${name}=${value(each)}`)];
  return [
    ...(Object.values(inputs).flat().includes(PICTURE) ? ["from pathlib import Path", ""] : []),
    "from yoto_client import Client",
    "",
    `with Client(${literal(server)}) as client:${needsToken ? "  # the token is read from YOTO_TOKEN" : ""}`,
    "    reply = client.predict(",
    ...parts.map((part) => `        ${part},`),
    "    )",
    "print(reply.outputs)",
  ].join("\n");
}

/** JSON that Python reads the same way, and that has no character that a terminal or an editor would act on. */
function literal(value) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value).replace(/[\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g, escape);
}

function shellWord(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}
