package dev.agentquota.spi;

/**
 * What a run may still spend under one enforced {@code per-run} limit.
 *
 * @param unit the limit's unit, or its base unit if that is derived
 * @param amount the limit minus the settled spend. Holds are not subtracted, because a call waits for them.
 * @param estimate the estimate of the request that the remainder was read for, in {@code unit}
 */
public record RunRemainder(String quota, String unit, double amount, double estimate) {}
