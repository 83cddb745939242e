package dev.agentquota.store.remote.pipeline;

import dev.agentquota.store.remote.cache.DenialCache;
import dev.agentquota.store.remote.cache.UsageCache;
import dev.agentquota.store.remote.cluster.PreemptionRequests;
import dev.agentquota.store.remote.cluster.WaiterRegistrations;

/** The state that a node derives from the store's replies, shared by all its pipelines. */
public record NodeCaches(
        UsageCache usage, DenialCache denials, WaiterRegistrations waiters, PreemptionRequests preemptions) {}
