package dev.agentquota.internal.adapt;

import java.util.concurrent.TimeUnit;

/**
 * Smooths a noisy load into a pressure from 0 to 1. Pressure rises immediately and decays slowly. To avoid flapping, it
 * reaches 0 only after the load has stayed below the threshold, with hysteresis. Thread-safe.
 */
final class SheddingController {
    private static final long HOLD_MICROS = TimeUnit.SECONDS.toMicros(10);
    private static final double DECAY_MICROS = (double) TimeUnit.SECONDS.toMicros(20);
    private static final double HYSTERESIS = 0.05;
    private static final double MIN_PRESSURE = 1e-6;
    private static final double STEP_COUNT = 20;

    private volatile double pressure;
    private volatile double load;
    private long decayStartTime;
    private long lastAboveThresholdAt;

    /** Records a load sample. Shedding starts when {@code newLoad} exceeds {@code threshold}. */
    synchronized void recordLoad(double newLoad, double threshold, long now) {
        double targetPressure = newLoad > threshold ? Math.min(1, (newLoad - threshold) / (1 - threshold)) : 0;
        double decayedPressure = pressure - Math.max(0, now - decayStartTime) / DECAY_MICROS;
        if (targetPressure > 0) {
            lastAboveThresholdAt = now;
        }
        decayStartTime = targetPressure > 0 && targetPressure >= decayedPressure
                ? now + HOLD_MICROS
                : Math.max(decayStartTime, now);
        boolean staysActive = pressure > 0
                && (newLoad > threshold - Math.min(HYSTERESIS, threshold / 2)
                        || now - lastAboveThresholdAt < HOLD_MICROS);
        pressure = Math.max(Math.max(targetPressure, decayedPressure), staysActive ? MIN_PRESSURE : 0);
        load = newLoad;
    }

    synchronized void reset() {
        pressure = 0;
    }

    /** The load last observed. */
    double getLoad() {
        return load;
    }

    /** BACKGROUND calls are paused at any pressure above 0. */
    double getBackgroundFactor() {
        return pressure > 0 ? 0 : 1;
    }

    /** Decreases from 1 to 0.1 as the pressure rises from 0 to 0.5. */
    double getLowFactor() {
        return quantize(1 - 0.9 * Math.min(1, 2 * pressure));
    }

    /** Decreases from 1 to 0.5 as the pressure rises from 0.5 to 1. */
    double getNormalFactor() {
        return quantize(1 - Math.max(0, pressure - 0.5));
    }

    private static double quantize(double factor) {
        return Math.rint(factor * STEP_COUNT) / STEP_COUNT;
    }
}
