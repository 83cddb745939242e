package dev.agentquota;

/** A load metric that drives load shedding, selected by {@code shed.signal}. */
@FunctionalInterface
public interface LoadSignal {
    /**
     * Returns the current load, from 0 (idle) to 1 (saturated). Called for each decision, so it must be fast and must
     * not block.
     */
    double load();
}
