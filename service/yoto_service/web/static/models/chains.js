// What can be run on sample rows, worked out from a model's operations and ports.

import { call, route, rowsOf } from "../lib/api.js";

/**
 * A chain is an operation that the rows can feed, and then one that needs its outputs if there is any, such as
 * `compress` and `decompress`. `sources` gives the dataset's column for each input of the first.
 */
export function chainsOf({ info, dataset }) {
  const operations = Object.entries(info.operations).map(([name, { inputs, outputs }]) => ({
    name,
    inputs: inputs.filter((port) => !port.optional),
    outputs,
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

/** A value for an input that no column gives: its example, or zeros. */
export function exampleOf({ type, example, shape }) {
  const zeros = ([length, ...rest]) => (length === undefined ? 0 : Array.from({ length }, () => zeros(rest)));
  return example ?? (type === "tensor" ? zeros(shape) : null);
}

function columnsOf(ports, rows) {
  return Object.fromEntries(ports.map(({ name }) => [name, rows.map((row) => row.get(name))]));
}

/** For each row of inputs, a map from each of the chain's output ports to its value. */
export async function run({ steps }, ref, inputs, weights) {
  const answers = inputs.map(() => new Map());
  let rows = inputs;
  for (const step of steps) {
    // Compressed data names its own λ.
    const hasOwnWeights = step.inputs.some((port) => port.type === "bytes");
    const body = {
      operation: step.name,
      inputs: columnsOf(step.inputs, rows),
      ...(hasOwnWeights || { weights }),
    };
    rows = rowsOf((await call("POST", route`models/${ref}/predict`, body)).outputs, inputs.length);
    rows.forEach((row, index) =>
      step.outputs.forEach((port) => answers[index].set(port, row.get(port.name))),
    );
  }
  return answers;
}

export function isPicture(port) {
  return port.type === "image";
}
