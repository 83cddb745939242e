/** Agent run state: which runs have started, and their {@code per-run} limits. */
@NullMarked
package dev.agentquota.internal.runs;

import org.jspecify.annotations.NullMarked;
