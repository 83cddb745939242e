package dev.agentquota.spi;

import dev.agentquota.QuotaListener;

/**
 * A wait listener that is notified once per call, however many quotas and alternatives it has. {@code onWait} receives
 * the call's first quota, and the listener that it returns receives the decision on the quota that blocked the call.
 */
@FunctionalInterface
public interface CallWaitListener extends QuotaListener.Waits {}
