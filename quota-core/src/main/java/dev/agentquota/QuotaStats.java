package dev.agentquota;

import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** Live statistics of one quota on this node. Counters are cumulative since startup. No method blocks. */
public interface QuotaStats {

    long admitted(Priority priority);

    long refused(Priority priority, QuotaExceededException.Reason reason);

    /** Calls that shadow mode admitted, and that would otherwise have waited or been refused. */
    long shadowed(Priority priority, QuotaExceededException.Reason reason);

    /** Calls admitted beyond their key's own share. */
    long borrowed();

    /** Slots yielded at a checkpoint. */
    long yielded();

    /** The sum of final costs, by unit. */
    Map<String, Double> spent();

    /**
     * Like {@link #spent}, by model and then unit, for calls that name a model. Models after the first 50 count as
     * {@code other}.
     */
    Map<String, Map<String, Double>> spentByModel();

    /** The credit granted through this node, by unit. */
    Map<String, Double> creditGiven();

    /** The absolute sum of negative credits, by unit. */
    Map<String, Double> creditTaken();

    /** The alerts that this node has raised, by unit and then threshold. */
    Map<String, Map<Double, Long>> alerts();

    /** Open permits that hold a slot or an estimate. Calls that count only against a request rate are not tracked. */
    long inFlight();

    int waiting(Priority priority);

    /** The usage of each {@code total} limit, as last observed by this node. */
    List<QuotaSnapshot.Use> total();

    /** The delay in the server's queue, or null unless {@code total.concurrency} is {@code auto}. */
    QuotaSnapshot.@Nullable QueueDelay queueDelay();

    /** The use of the KV cache, or null unless {@code kv-cache} is set. */
    QuotaSnapshot.@Nullable KvCache kvCache();

    /** The active adaptations. */
    List<QuotaSnapshot.Adaptation> adaptations();
}
