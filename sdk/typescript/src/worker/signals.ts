const SIGNALS = ['SIGTERM', 'SIGINT'] as const;

/** Calls `stop` for SIGTERM and Ctrl-C, with `isRepeated` from the second on. It returns a function that undoes this. */
export function onStopSignals(stop: (signal: NodeJS.Signals, isRepeated: boolean) => void): () => void {
  let count = 0;
  const listener = (signal: NodeJS.Signals) => stop(signal, ++count > 1);
  // It goes first, so that it can still see a listener that was added with `once`.
  for (const signal of SIGNALS) process.prependListener(signal, listener);
  return () => {
    for (const signal of SIGNALS) process.off(signal, listener);
  };
}
