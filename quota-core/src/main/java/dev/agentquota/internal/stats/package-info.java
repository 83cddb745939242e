/** This node's statistics on calls, and the notification of decision listeners. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.internal.stats;

import org.jspecify.annotations.NullMarked;
