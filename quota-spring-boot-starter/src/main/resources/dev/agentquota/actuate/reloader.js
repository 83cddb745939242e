/** Returns an object that reloads a resource at most every minDelayMs, and less often if that is slow for the store. */
export function createReloader({minDelayMs, onResult, onError}) {
  /** Replacing this object discards the response in flight. */
  let schedule = {reloadAt: 0};
  return {
    invalidate() {
      schedule = {reloadAt: 0};
    },
    async reloadIfDue(load) {
      const currentSchedule = schedule;
      const startedAt = performance.now();
      if (startedAt < currentSchedule.reloadAt) {
        return;
      }
      currentSchedule.reloadAt = Infinity;
      const result = await load().catch(error => error);
      const hasFailed = result instanceof Error;
      currentSchedule.reloadAt = performance.now() + Math.max(minDelayMs, hasFailed ? 0 : 20 * (performance.now() - startedAt));
      if (currentSchedule === schedule) {
        (hasFailed ? onError : onResult)(result);
      }
    },
  };
}
