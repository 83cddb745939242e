package dev.agentquota.spi;

/** The kind of state that a quota would lose on restart with a non-persistent store. */
public enum DurabilityRequirements {
    /** Only rate and concurrency limits, which recover quickly. */
    NONE,
    /** A request budget, or any budget that {@code key-settings} may supply. */
    REQUEST_BUDGET,
    /** A budget in a unit other than requests. */
    COST_BUDGET
}
