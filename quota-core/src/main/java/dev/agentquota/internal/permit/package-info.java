/** The permits of admitted calls, from their creation until they are closed. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.internal.permit;

import org.jspecify.annotations.NullMarked;
