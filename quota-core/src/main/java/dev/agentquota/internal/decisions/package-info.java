/** The log of each key's latest refusals and waits. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.internal.decisions;

import org.jspecify.annotations.NullMarked;
