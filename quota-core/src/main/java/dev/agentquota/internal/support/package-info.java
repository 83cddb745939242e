/** Utilities shared by the engine's packages. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.internal.support;

import org.jspecify.annotations.NullMarked;
