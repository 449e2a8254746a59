// Steps: functions whose results are saved, so that later runs do not call them again.

import { AsyncLocalStorage } from 'node:async_hooks';
import { GiveBack, InsideStepError, messageOf, NotJsonError, RetryableError, StepError } from '../errors.js';
import { parse, stringify } from '../json.js';
import type { Run } from './run.js';

/** The cluster keeps this much of a failure's message. Cutting it here gives the first run the same message. */
const MAX_FAILURE_BYTES = 1024;

interface Step {
  run: Run;
  key: string;
  isRunning: boolean;
}

/** Follows a step's function through its awaits, since other steps may be running beside it. */
const currentStep = new AsyncLocalStorage<Step>();

/** The key of the step of `run` whose function is calling, if there is one. */
export function enclosingStep(run: Run): string | undefined {
  const step = currentStep.getStore();
  return step?.run === run && step.isRunning ? step.key : undefined;
}

export function refuseInsideStep(run: Run, what: string): void {
  const key = enclosingStep(run);
  if (key === undefined) return;
  throw new InsideStepError(`${what} cannot be used inside the step "${key}". Move it before or after the step`);
}

export function runStep(run: Run, key: string, action: () => unknown): Promise<unknown> {
  return run.whileStepRuns(async () => {
    const saved = await run.request({ type: 'step', key });
    if (saved.execute) return parse(await executeAndSave(run, key, action));
    if (typeof saved.value === 'string') return parse(saved.value);
    throw new StepError(saved.failure ?? '');
  });
}

async function executeAndSave(run: Run, key: string, action: () => unknown): Promise<string> {
  const step = { run, key, isRunning: true };
  let value: string;
  try {
    run.signal.throwIfAborted();
    value = stringify(await currentStep.run(step, action), `The result of the step "${key}"`);
  } catch (error) {
    const failure = shorten(messageOf(error));
    const retryable = error instanceof RetryableError;
    const isGivenBack = error instanceof GiveBack;
    // This sends nothing once the run is stopped, so an abort is never saved as the step's result.
    await run.request({ type: 'save', key, failure, retryable, give_back: isGivenBack });
    throw retryable || isGivenBack || isMisuse(error) ? error : new StepError(failure, { cause: error });
  } finally {
    step.isRunning = false;
  }
  await run.request({ type: 'save', key, value });
  return value;
}

function isMisuse(error: unknown): boolean {
  return error instanceof NotJsonError || error instanceof InsideStepError;
}

function shorten(message: string): string {
  const { read } = new TextEncoder().encodeInto(message, new Uint8Array(MAX_FAILURE_BYTES));
  return message.slice(0, read).toWellFormed();
}
