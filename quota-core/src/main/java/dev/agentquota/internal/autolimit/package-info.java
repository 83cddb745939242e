/** The adaptive limit of {@code total.concurrency: auto}. */
@NullMarked
package dev.agentquota.internal.autolimit;

import org.jspecify.annotations.NullMarked;
