// What can be run on sample rows, worked out from a model's operations and ports.

import { call, route, rowsOf } from "../lib/api.js";

/**
 * A chain is an operation that the rows can feed, and then one that needs its outputs if there is any, such as
 * `compress` and `decompress`. `sources` gives the dataset's column for each input of the first.
 */
export function chainsOf({ info, dataset }) {
  const operations = Object.entries(info.operations).map(([name, operation]) => ({
    ...operation,
    name,
    inputs: operation.inputs.filter((port) => !port.optional),
  }));
  const columnFor = (port) =>
    (dataset?.columns ?? []).find((column) =>
      isPicture(port) ? column.type === "image" : column.name === port.name,
    );
  const canFeed = (port) => columnFor(port) || !["tensor", "bytes"].includes(port.type);
  const firsts = operations.filter(({ inputs }) => inputs.every(canFeed));
  return (firsts.length ? firsts : operations).map((first) => {
    const isGiven = (port) =>
      first.outputs.some(({ name, type }) => name === port.name && type === port.type);
    const second = operations.find((each) => !firsts.includes(each) && each.inputs.every(isGiven));
    const steps = second ? [first, second] : [first];
    return {
      title: steps.map(({ name }) => name).join(" → "),
      steps,
      inputs: first.inputs,
      outputs: steps.flatMap(({ outputs }) => outputs),
      sources: new Map(first.inputs.map((port) => [port.name, columnFor(port)?.name])),
    };
  });
}

/** The chain that `shown.operation` names, or else the first. */
export function chainShown(chains, shown) {
  return chains.find(({ title }) => title === shown.operation) ?? chains[0];
}

/** A value for an input that no column gives: its example, or else zeros or a word. */
export function exampleOf({ type, example, shape }) {
  // A length of 0 stands for any length.
  const zeros = ([length, ...rest]) =>
    length === undefined ? 0 : Array.from({ length: length || 1 }, () => zeros(rest));
  if (type === "tensor") return zeros(shape);
  return example ?? (type === "text" ? "example" : null);
}

function columnsOf(ports, rows) {
  return Object.fromEntries(ports.map(({ name }) => [name, rows.map((row) => row.get(name))]));
}

/** For each row, `answers` maps each output port to its value. `reply` is that of the first step. */
export async function run({ steps }, ref, inputs, weights) {
  const answers = inputs.map(() => new Map());
  const replies = [];
  let rows = inputs;
  for (const step of steps) {
    const reply = await call("POST", route`models/${ref}/predict`, {
      operation: step.name,
      inputs: columnsOf(step.inputs, rows),
      // A compressed file names its own λ.
      weights: step.compressed_input ? undefined : weights,
    });
    replies.push(reply);
    rows = rowsOf(reply.outputs, inputs.length);
    for (const [index, row] of rows.entries()) {
      for (const port of step.outputs) answers[index].set(port, row.get(port.name));
    }
  }
  return { answers, reply: replies[0] };
}

export function isPicture(port) {
  return port.type === "image";
}
