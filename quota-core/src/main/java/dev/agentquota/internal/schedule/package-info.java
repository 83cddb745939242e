/**
 * Queues waiting calls and determines their dispatch order. Start at {@link
 * dev.agentquota.internal.schedule.FlowSelector}. Internal: it may change in any release.
 */
@NullMarked
package dev.agentquota.internal.schedule;

import org.jspecify.annotations.NullMarked;
