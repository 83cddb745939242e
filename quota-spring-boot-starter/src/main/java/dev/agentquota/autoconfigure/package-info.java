/** Builds the {@link dev.agentquota.Quotas} bean from {@code agent-quota.*}. */
@NullMarked
package dev.agentquota.autoconfigure;

import org.jspecify.annotations.NullMarked;
