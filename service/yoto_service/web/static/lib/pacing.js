// Work that repeats.

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * A function that starts `work`, or runs it once more after the run in progress. Runs never overlap, so an old
 * reply cannot land on top of a newer one, and a drag sends no more calls than the server can answer.
 */
export function oneAtATime(work) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}

/** Run `work` every two seconds while the view is in sight. */
export function poll(signal, work) {
  const timer = setInterval(() => (signal.aborted ? clearInterval(timer) : document.hidden || work()), 2000);
}
