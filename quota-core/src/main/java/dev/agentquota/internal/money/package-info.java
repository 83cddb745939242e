/** Billing: the ledger, credits, budget alerts and their events. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.internal.money;

import org.jspecify.annotations.NullMarked;
