/** The time source that uses the system clock. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.internal.time;

import org.jspecify.annotations.NullMarked;
