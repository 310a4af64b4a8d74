// A job's server-sent events. They are read with fetch, because an EventSource cannot send a token.

import { request, route } from "../lib/api.js";
import { pause } from "../lib/work.js";

/** Each event's data, from the first, until the job has finished or `signal` aborts. It reconnects by itself. */
export async function* events(job, signal) {
  const headers = {};
  while (!signal.aborted) {
    try {
      const response = await request("GET", route`jobs/${job}/events`, undefined, { headers, signal });
      if (response.status === 204) return;
      for await (const fields of messages(response.body)) {
        if (!fields.has("data")) continue;
        headers["Last-Event-ID"] = fields.get("id");
        yield JSON.parse(fields.get("data"));
      }
    } catch (error) {
      if (error.status < 500) return;
    }
    await pause(1000);
  }
}

async function* messages(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read();
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) yield new Map(block.split("\n").map((line) => line.split(/: (.*)/s)));
  }
}
