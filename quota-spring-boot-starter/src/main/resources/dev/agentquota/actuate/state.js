export const POLL_INTERVAL_MS = 1000;

export const state = {
  setup: null,
  quotas: [],
  /** The selected quota, with its keys. */
  quota: null,
  /** The key shown in the dialog. */
  key: null,
  /** For each quota's name, its samples, oldest first. */
  history: new Map(),
};
