/** Usage records and totals on Redis, which nodes derive from a journal. */
@NullMarked
package dev.agentquota.store.redis.ledger;

import org.jspecify.annotations.NullMarked;
