// Time limits for calls to a cloud, which may never answer.

const TICK_MS = 1000;

/**
 * Rejects with `message` if `call` takes longer than `ms`. It counts ticks, so that time in which
 * the process was suspended counts as one.
 */
export async function within<T>(
  ms: number,
  call: T,
  message = `No answer came in ${ms}ms`,
): Promise<Awaited<T>> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<never>((_, reject) => {
    let left = ms;
    timer = setInterval(() => {
      left -= TICK_MS;
      if (left <= 0) reject(new Error(message));
    }, TICK_MS);
  });
  return Promise.race([call, late]).finally(() => clearInterval(timer));
}
