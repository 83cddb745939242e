/** The Java API. Start at {@link dev.agentquota.Quotas}. */
@NullMarked
package dev.agentquota;

import org.jspecify.annotations.NullMarked;
