/** Replays recorded traffic through real limiters on a virtual clock. */
@NullMarked
package dev.agentquota.replay;

import org.jspecify.annotations.NullMarked;
