/** Turns a request into a permit or a refusal. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.internal.admission;

import org.jspecify.annotations.NullMarked;
