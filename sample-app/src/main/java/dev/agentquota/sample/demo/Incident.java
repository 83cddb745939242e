package dev.agentquota.sample.demo;

import java.util.Locale;

/** A failure scenario that the demo can simulate. */
enum Incident {
    /** A new agent calls the model from many threads. */
    RUNAWAY,
    /** The provider halves its limits without notice. */
    HALVED_LIMIT,
    /** The batch agent starts 200 more jobs at once. */
    BATCH_FLOOD,
    /** The research agent gets questions on which the model never stops searching. */
    LOOP,
    /** The provider returns 503 for its main model. */
    OUTAGE,
    /** The trial customer exhausts its budget, and buys credit after a delay. */
    SPENT_BUDGET,
    /** The batch agent floods the self-hosted model, which has no limit of its own. */
    GPU_FLOOD;

    String getLabel() {
        return name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
}
