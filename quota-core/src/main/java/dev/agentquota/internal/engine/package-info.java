/** Wires the components together. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.internal.engine;

import org.jspecify.annotations.NullMarked;
