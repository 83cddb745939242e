package dev.agentquota.spi;

/**
 * A call's usage in one unit. The two amounts can differ: a provider does not bill a failed call, but counts its input
 * against rate limits.
 */
public record Settlement(String unit, double budgetAmount, double rateAmount) {}
